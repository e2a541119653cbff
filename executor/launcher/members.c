#include "executor/launcher/members.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>

#include "executor/sandbox/process_names.h"
#include "lib/io.h"
#include "lib/pids.h"

/* From the kernel's PF_ flags, which /proc/PID/stat shows. */
#define TASK_EXITING 0x4
#define TASK_FORKED_NO_EXEC 0x40

#define MAX_LIST_BYTES (64 * MIB)

static ssize_t read_proc(int proc, pid_t pid, const char *file, char *text, size_t capacity)
{
    char path[48];

    snprintf(path, sizeof(path), "%d/%s", pid, file);
    return io_read_small(proc, path, text, capacity);
}

static bool is_helper(int proc, pid_t pid)
{
    char name[32];

    return read_proc(proc, pid, "comm", name, sizeof(name)) > 0 &&
           strncmp(name, PROCESS_PREFIX, strlen(PROCESS_PREFIX)) == 0;
}

int members_read(const struct membership *members, struct buffer *pids)
{
    CLEANUP_BUFFER struct buffer found = {0};
    int result = 0;

    if (members->cgroup >= 0) {
        result = io_read_file(members->cgroup, "cgroup.procs", MAX_LIST_BYTES, &found);
        pids_parse(buffer_string(&found), pids);
    } else if (members->reaper) {
        /* A name proves nothing, but only an unconfined job's init has helpers beside orphans. */
        bool has_helpers = members->adopted && members->reaper != 1;

        result = pids_add_children(members->proc, members->reaper, &found);
        for (size_t i = 0; i < pids_count(&found); i++)
            if (!has_helpers || !is_helper(members->proc, pids_at(&found, i)))
                buffer_append(pids, &(pid_t){pids_at(&found, i)}, sizeof(pid_t));
        pids_add_descendants(members->proc, pids);
    }
    return result;
}

/* Without a cgroup, the pid may be of a PID namespace below ours. */
static int signal_member(const struct membership *members, pid_t pid, int signal)
{
    char name[16];

    if (members->cgroup >= 0)
        return checked(kill(pid, signal));
    snprintf(name, sizeof(name), "%d", pid);
    CLEANUP_CLOSE int process = openat(members->proc, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    return process < 0 ? (errno == ENOENT ? -ESRCH : -errno)
                       : checked(pidfd_send_signal(process, signal, NULL, 0));
}

void members_signal(const struct membership *members, int signal)
{
    CLEANUP_BUFFER struct buffer pids = {0};

    members_read(members, &pids);
    for (size_t i = 0; i < pids_count(&pids); i++)
        signal_member(members, pids_at(&pids, i), signal);
}

bool members_remain(const struct membership *members)
{
    CLEANUP_BUFFER struct buffer pids = {0};
    int result = members_read(members, &pids);

    for (size_t i = 0; i < pids_count(&pids); i++)
        if (signal_member(members, pids_at(&pids, i), 0) != -ESRCH)
            return true;
    return result < 0 && result != -ENOENT && result != -ENODEV && result != -ESRCH;
}

/* A process that is gone counts as exiting. */
static unsigned long read_flags(int proc, pid_t pid)
{
    enum {
        FLAGS_FIELD = 9
    };
    char text[256];
    int64_t flags = read_proc(proc, pid, "stat", text, sizeof(text)) > 0
                        ? io_stat_field(text, FLAGS_FIELD)
                        : -1;

    return flags < 0 ? TASK_EXITING : (unsigned long)flags;
}

bool members_awaits_exec(int proc, pid_t pid)
{
    return read_flags(proc, pid) & TASK_FORKED_NO_EXEC;
}

/* 0 if it has gone. */
static pid_t pid_in_job(int proc, pid_t pid)
{
    CLEANUP_BUFFER struct buffer status = {0};
    char path[48];

    snprintf(path, sizeof(path), "%d/status", pid);
    io_read_file(proc, path, MAX_LIST_BYTES, &status);
    return (pid_t)io_last_keyed_number(buffer_string(&status), "NSpid");
}

static void describe(int proc, pid_t pid, struct leftover *leftover)
{
    char *command = leftover->command;
    ssize_t length = read_proc(proc, pid, "cmdline", command, sizeof(leftover->command));

    if (length <= 0)
        length = read_proc(proc, pid, "comm", command, sizeof(leftover->command));
    while (length > 0 && (command[length - 1] == '\0' || command[length - 1] == '\n'))
        command[--length] = '\0';
    for (ssize_t i = 0; i < length; i++)
        if (command[i] == '\0')
            command[i] = ' ';
}

uint32_t members_list(const struct membership *members, struct leftover *leftovers,
                      uint32_t capacity)
{
    CLEANUP_BUFFER struct buffer pids = {0};
    uint32_t count = 0;

    members_read(members, &pids);
    for (size_t i = 0; count < capacity && i < pids_count(&pids); i++) {
        pid_t pid = pids_at(&pids, i);

        if (!(read_flags(members->proc, pid) & TASK_EXITING) &&
            (leftovers[count].pid = pid_in_job(members->proc, pid)) > 0)
            describe(members->proc, pid, &leftovers[count++]);
    }
    return count;
}
