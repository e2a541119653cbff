#include "executor/launcher/members.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

#include "lib/io.h"

/* From the kernel's PF_ flags, which /proc/PID/stat shows. */
#define TASK_EXITING 0x4
#define TASK_FORKED_NO_EXEC 0x40

#define MAX_LIST_BYTES (64 * MIB)

/* Returns a cursor for next_pid(). */
static const char *read_pids(int cgroup, struct buffer *text)
{
    io_read_file(cgroup, "cgroup.procs", MAX_LIST_BYTES, text);
    return buffer_string(text);
}

/* 0 at the end. A process outside our namespace is listed as 0, which kill() must never get. */
static pid_t next_pid(const char **cursor)
{
    for (;;) {
        char *end;
        long pid = strtol(*cursor, &end, 10);

        if (end == *cursor || *end != '\n')
            return 0;
        *cursor = end;
        if (pid > 0)
            return (pid_t)pid;
    }
}

void members_signal(int cgroup, int signal)
{
    CLEANUP_BUFFER struct buffer text = {0};
    const char *cursor = read_pids(cgroup, &text);

    for (pid_t pid; (pid = next_pid(&cursor));)
        kill(pid, signal);
}

bool members_remain(int cgroup)
{
    CLEANUP_BUFFER struct buffer text = {0};
    int result = io_read_file(cgroup, "cgroup.procs", MAX_LIST_BYTES, &text);
    const char *cursor = buffer_string(&text);

    for (pid_t pid; (pid = next_pid(&cursor));)
        if (kill(pid, 0) == 0 || errno != ESRCH)
            return true;
    return result < 0 && result != -ENOENT && result != -ENODEV;
}

static ssize_t read_proc(int proc, pid_t pid, const char *file, char *text, size_t capacity)
{
    char path[48];

    snprintf(path, sizeof(path), "%d/%s", pid, file);
    return io_read_small(proc, path, text, capacity);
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

uint32_t members_list(int proc, int cgroup, struct leftover *leftovers, uint32_t capacity)
{
    CLEANUP_BUFFER struct buffer text = {0};
    const char *cursor = read_pids(cgroup, &text);
    uint32_t count = 0;

    for (pid_t pid; count < capacity && (pid = next_pid(&cursor));)
        if (!(read_flags(proc, pid) & TASK_EXITING) &&
            (leftovers[count].pid = pid_in_job(proc, pid)) > 0)
            describe(proc, pid, &leftovers[count++]);
    return count;
}
