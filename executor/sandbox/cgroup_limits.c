#include "executor/sandbox/cgroup_limits.h"

#include <inttypes.h>
#include <stdio.h>

#include "lib/io.h"

/* The kernel's own bounds. */
#define PIDS_MAX (4 * MIB)
#define CPU_MILLIS_MAX 100000000

#define CPU_PERIOD_US 100000
#define USER_FORMAT "user.%u"

void cgroup_name_for_user(uid_t uid, char name[LAUNCH_CGROUP_NAME_BYTES])
{
    snprintf(name, LAUNCH_CGROUP_NAME_BYTES, USER_FORMAT, uid);
}

void cgroup_name_for_stub(uid_t uid, uint64_t stub, char name[LAUNCH_CGROUP_NAME_BYTES])
{
    snprintf(name, LAUNCH_CGROUP_NAME_BYTES, USER_FORMAT "/job.%" PRIu64, uid, stub);
}

int cgroup_limits_select(struct controllers controllers, const struct limits *limits,
                         struct limits *selected, struct error *error)
{
    *selected = (struct limits){
        .memory_bytes = controllers.memory ? limits->memory_bytes : 0,
        .pids = controllers.pids ? MIN(limits->pids, PIDS_MAX) : 0,
        .cpu_millis = MIN(limits->cpu_millis, CPU_MILLIS_MAX),
    };
    if (limits->cpu_millis > 0 && !controllers.cpu)
        return error_set(error, EOPNOTSUPP,
                         "the `cpus` limit cannot be enforced: the daemon's cgroup has no cpu "
                         "controller (see `sandglass doctor`); leave it out, or use `cpu_time`");
    return 0;
}

bool cgroup_total_spares_swap(int64_t total_bytes)
{
    return total_bytes > sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 2;
}

static int write_limit(int dir, const char *file, const char *text, struct error *error)
{
    int result = io_write_small(dir, file, text);

    return result < 0 ? error_system(error, -result, "cannot set %s to %s", file, text) : 0;
}

static int write_count(int dir, const char *file, int64_t count, struct error *error)
{
    char text[32] = "max";

    if (count > 0)
        snprintf(text, sizeof(text), "%" PRId64, count);
    return write_limit(dir, file, text, error);
}

static int write_memory(int dir, int64_t bytes, bool is_total, struct error *error)
{
    bool may_swap = bytes == 0 || (is_total && cgroup_total_spares_swap(bytes));
    int result = write_count(dir, "memory.max", bytes, error);

    if (result < 0)
        return result;
    /* Without this a job at its limit would carry on in swap. A kernel without swap has no file. */
    result = write_limit(dir, "memory.swap.max", may_swap ? "max" : "0", error);
    return result == -ENOENT ? 0 : result;
}

static int write_cpu(int dir, int64_t millis, struct error *error)
{
    char text[48] = "max";

    if (millis > 0)
        snprintf(text, sizeof(text), "%" PRId64 " %d", millis * CPU_PERIOD_US / 1000,
                 CPU_PERIOD_US);
    return write_limit(dir, "cpu.max", text, error);
}

int cgroup_limits_write(int dir, const struct limits *selected, struct controllers lift,
                        struct error *error)
{
    int result = 0;

    if (selected->memory_bytes > 0 || lift.memory)
        result = write_memory(dir, selected->memory_bytes, lift.memory, error);
    if (result == 0 && (selected->pids > 0 || lift.pids))
        result = write_count(dir, "pids.max", selected->pids, error);
    if (result == 0 && (selected->cpu_millis > 0 || lift.cpu))
        result = write_cpu(dir, selected->cpu_millis, error);
    return result;
}
