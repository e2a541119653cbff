/* Puts the end of a job's wait chain into words. */
#include "executor/observer/diagnosis/diagnosis.h"

#include <stdio.h>
#include <string.h>

#include "executor/observer/diagnosis/family.h"
#include "lib/text.h"

#define COMMAND_LINE_BYTES 100

static const char *const kind_names[] = {
    [WAIT_NOTHING] = "idle",    [WAIT_IDLE] = "idle",           [WAIT_FUTEX] = "lock",
    [WAIT_CHILD] = "idle",      [WAIT_SLEEP] = "sleep",         [WAIT_RUNNING] = "polling",
    [WAIT_POLLING] = "polling", [WAIT_LISTENING] = "listening", [WAIT_PIPE] = "pipe",
    [WAIT_NETWORK] = "network", [WAIT_INPUT] = "input",         [WAIT_LOCK] = "lock",
    [WAIT_DISK] = "disk",       [WAIT_STOPPED] = "stopped",     [WAIT_ALARM] = "sleep",
};

/* Names and paths are the job's to choose, so they are made safe to print. */
static void store(char *to, size_t capacity, const char *text)
{
    CLEANUP_BUFFER struct buffer safe = {0};

    text_append_printable(&safe, text, strlen(text));
    const char *data = buffer_string(&safe);

    snprintf(to, capacity, "%.*s", (int)utf8_whole_length(data, MIN(safe.length, capacity - 1)),
             data);
}

static void put_name(struct buffer *out, const struct member *member)
{
    buffer_printf(out, "%s (pid %d)", member->name, member->shown_pid);
}

static void put_command_line(struct buffer *out, const struct member *member)
{
    char line[COMMAND_LINE_BYTES];
    ssize_t length = proc_read(member->pid, line, sizeof line, "cmdline");

    if (length <= 0) {
        buffer_append_string(out, member->name);
        return;
    }
    for (ssize_t i = 0; i + 1 < length; i++)
        if (line[i] == '\0' || line[i] == '\n')
            line[i] = ' ';
    buffer_append(out, line, utf8_whole_length(line, strlen(line)));
    if (line[length - 1] != '\0')
        buffer_append_string(out, "...");
}

static void put_repeated(struct buffer *out, const struct family *family,
                         const struct member *member)
{
    const struct member *child = NULL;

    for (size_t i = 0; i < family->count; i++)
        if (family->members[i].waiter == member)
            child = &family->members[i];
    if (family->job->programs[0]) {
        buffer_printf(out, ", running %s over and over", family->job->programs);
        return;
    }
    buffer_append_string(out, child ? ", running `" : ", in `");
    put_command_line(out, child ? child : member);
    buffer_append_string(out, child ? "` over and over" : "`");
}

static void put_wait(struct buffer *out, const struct member *member)
{
    const struct wait *wait = &member->wait;

    buffer_append_string(out, wait->text);
    if (!member->searched)
        return;
    buffer_append_string(out, wait->kind == WAIT_LOCK ? ", held "
                              : wait->writing         ? ", whose read end is held "
                                                      : ", whose write end is held ");
    if (!member->opposite) {
        buffer_append_string(out, "outside the job");
    } else if (member->opposite == member) {
        buffer_append_string(out, "by the same process");
    } else {
        buffer_append_string(out, "by ");
        put_name(out, member->opposite);
    }
}

static void summarize(const struct family *family, const struct member *cause,
                      struct diagnosis *diagnosis)
{
    CLEANUP_BUFFER struct buffer text = {0};
    const struct member *waiter = cause->waiter;

    put_name(&text, cause);
    buffer_append_string(&text, " waits for ");
    put_wait(&text, cause);
    if (cause->wait.kind == WAIT_POLLING)
        put_repeated(&text, family, cause);
    while (waiter && waiter->wait.kind != WAIT_PIPE)
        waiter = waiter->waiter;
    if (waiter && cause->wait.kind != WAIT_PIPE) {
        buffer_append_string(&text, ", while ");
        put_name(&text, waiter);
        buffer_append_string(&text, " waits on a pipe for its output");
    }
    if (cause->wait.kind == WAIT_LISTENING)
        buffer_append_string(&text, ": a server never finishes, so start it with --detach");
    store(diagnosis->kind, sizeof diagnosis->kind, kind_names[cause->wait.kind]);
    store(diagnosis->summary, sizeof diagnosis->summary, buffer_string(&text));
}

/* Lists a member after those that wait for it, keeping `reserved` places for the ones to follow. */
static void list(const struct member *member, size_t reserved, struct diagnosis *diagnosis)
{
    CLEANUP_BUFFER struct buffer text = {0};

    for (size_t i = 0; i < diagnosis->process_count; i++)
        if (diagnosis->processes[i].pid == member->shown_pid)
            return;
    size_t room = DIAGNOSIS_MAX_PROCESSES - diagnosis->process_count;

    if (room <= reserved)
        return;
    bool waiter_fits = member->waiter && room > reserved + 1;

    if (waiter_fits)
        list(member->waiter, reserved + 1, diagnosis);

    struct diagnosis_process *entry = &diagnosis->processes[diagnosis->process_count++];

    entry->pid = member->shown_pid;
    entry->parent = waiter_fits ? member->waiter->shown_pid : 0;
    store(entry->command, sizeof entry->command, member->name);
    put_wait(&text, member);
    store(entry->waits_for, sizeof entry->waits_for, buffer_string(&text));
}

int diagnose(const struct job_history *job, struct diagnosis *diagnosis, struct prospect *prospect)
{
    struct family family;

    family_read(job, &family, prospect);
    const struct member *cause = family_find_cause(&family);

    if (cause) {
        prospect->awaits_input = cause->wait.kind == WAIT_INPUT;
        summarize(&family, cause, diagnosis);
        list(cause, 0, diagnosis);
        if (cause->opposite)
            list(cause->opposite, 0, diagnosis);
        for (size_t i = 0; i < family.count; i++)
            list(&family.members[i], 0, diagnosis);
    }
    free(family.members);
    return cause ? 0 : -ESRCH;
}

void diagnose_blindly(bool in_disk_wait, struct diagnosis *diagnosis)
{
    *diagnosis = (struct diagnosis){0};
    store(diagnosis->kind, sizeof diagnosis->kind,
          kind_names[in_disk_wait ? WAIT_DISK : WAIT_IDLE]);
    store(diagnosis->summary, sizeof diagnosis->summary,
          in_disk_wait
              ? "a process waits for I/O that cannot be interrupted, and cannot be inspected"
              : "the job does nothing, and its processes could not be inspected");
}
