#include "executor/observer/members.h"

#include <fcntl.h>
#include <stdio.h>
#include <time.h>

#include "executor/observer/diagnosis/procfs.h"
#include "lib/pids.h"

#define PROCESS_LIST_MAX_BYTES (32 * MIB)

/* Parents before their children. */
static int append_descendants(pid_t reaper, struct buffer *pids)
{
    CLEANUP_CLOSE int proc = open("/proc", O_PATH | O_CLOEXEC);
    int status = pids_add_children(proc, reaper, pids);

    pids_add_descendants(proc, pids);
    return status;
}

int members_pids(int cgroup_dir, const struct members *members, struct buffer *pids)
{
    CLEANUP_BUFFER struct buffer text = {0};
    char path[CGROUP_NAME_BYTES + sizeof "/cgroup.procs"];

    if (members->reaper)
        return append_descendants(members->reaper, pids);
    snprintf(path, sizeof path, "%s/cgroup.procs", members->cgroup_name);
    int status = io_read_file(cgroup_dir, path, PROCESS_LIST_MAX_BYTES, &text);

    if (status < 0)
        return status;
    pids_parse(buffer_string(&text), pids);
    return 0;
}

/* A process's CPU clock needs no permission and no lock, and counts its exited threads. */
static int64_t living_cpu_us(pid_t reaper)
{
    CLEANUP_BUFFER struct buffer pids = {0};
    int64_t sum_ns = 0;

    if (append_descendants(reaper, &pids) < 0)
        return -1;
    for (size_t i = 0; i < pids_count(&pids); i++) {
        struct timespec used;
        clockid_t clock;

        if (clock_getcpuclockid(pids_at(&pids, i), &clock) == 0 && clock_gettime(clock, &used) == 0)
            sum_ns += used.tv_sec * 1000000000 + used.tv_nsec;
    }
    return sum_ns / 1000;
}

int64_t members_cpu_us(int cgroup_dir, const struct members *members, int64_t *throttled_us)
{
    char path[CGROUP_NAME_BYTES + sizeof "/cpu.stat"], stat[512];

    if (members->reaper) {
        int64_t living_us = living_cpu_us(members->reaper);

        if (throttled_us)
            *throttled_us = 0;
        return living_us < 0 ? living_us : living_us + members->reaped_us;
    }
    snprintf(path, sizeof path, "%s/cpu.stat", members->cgroup_name);
    io_read_small(cgroup_dir, path, stat, sizeof stat);
    if (throttled_us)
        *throttled_us = io_keyed_number(stat, "throttled_usec");
    return io_keyed_number(stat, "usage_usec");
}

/* Parents first, so that a process that is reaped meanwhile is missed and not counted twice. */
struct reaped members_reaped(const struct members *members)
{
    CLEANUP_BUFFER struct buffer pids = {0};
    int64_t ticks = 0, faults = 0;

    if (!members->reaper)
        return (struct reaped){0};
    buffer_append(&pids, &members->reaper, sizeof(pid_t));
    append_descendants(members->reaper, &pids);
    for (size_t i = 0; i < pids_count(&pids); i++) {
        pid_t pid = pids_at(&pids, i);
        char stat[1024];

        if (proc_read(pid, stat, sizeof stat, "task/%d/stat", pid) <= 0)
            continue;
        ticks += io_stat_field(stat, STAT_CHILD_USER_TICKS) +
                 io_stat_field(stat, STAT_CHILD_SYSTEM_TICKS);
        faults +=
            io_stat_field(stat, proc_ignores_children(stat) ? STAT_FAULTS : STAT_CHILD_FAULTS);
    }
    return (struct reaped){ticks * 1000000 / sysconf(_SC_CLK_TCK), faults};
}
