/*
 * Reading a process's memory or its page tables waits for its mmap_lock, which a hung file system
 * can hold for ever. A forked child does that, and is abandoned if one job takes it too long.
 */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "executor/liveness/observer/observer.h"

static const int64_t patience_ms[ERRAND_TYPES] = {
    [ERRAND_DIAGNOSE] = 1500,
    [ERRAND_WEIGH] = 30000,
};

struct answer {
    int64_t result; /* negative if it failed */
    struct diagnosis_report report;
};

/* A child that hangs must not keep the daemon's channel open, or the eBPF programs attached. */
static void close_all_but(int first, int second)
{
    unsigned low = (unsigned)MIN(first, second), high = (unsigned)MAX(first, second);

    close_range(STDERR_FILENO + 1, low - 1, 0);
    close_range(low + 1, high - 1, 0);
    close_range(high + 1, ~0U, 0);
}

static _Noreturn void run_child(const struct observer *observer, enum errand_type type, int channel)
{
    const struct errand *errand = &observer->errands[type];

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close_all_but(channel, observer->cgroup_dir);
    for (size_t i = 0; i < errand->count; i++) {
        const struct subject *subject = observer_find(observer, errand->batch[i]);
        struct answer answer = {0};

        answer.result = type == ERRAND_DIAGNOSE ? subject_diagnose(subject, &answer.report)
                                                : guard_weigh(observer, subject);
        if (io_send(channel, &answer, sizeof answer, NULL, 0) < 0)
            break;
    }
    /* Children are reaped as they exit, so this one keeps its pid until the parent lets it go. */
    io_receive(channel, &(char){0}, 1, NULL, 0);
    _exit(0);
}

static int fork_child(struct observer *observer, enum errand_type type)
{
    struct errand *errand = &observer->errands[type];
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    CLEANUP_CLOSE int childs_end = pair[1];
    pid_t pid = fork();

    if (pid == 0)
        run_child(observer, type, childs_end);
    errand->channel = pair[0];
    errand->child = pid < 0 ? -1 : (int)syscall(SYS_pidfd_open, pid, 0);
    return errand->child < 0 ? -errno : 0;
}

void errand_stop(struct errand *errand)
{
    if (errand->child >= 0)
        syscall(SYS_pidfd_send_signal, errand->child, SIGKILL, NULL, 0);
    fd_close(&errand->child);
    fd_close(&errand->channel);
    free(errand->batch);
    *errand = (struct errand){.channel = -1, .child = -1, .deadline_ms = NEVER};
}

/* Leaves what the child had not reached to the next one. */
static void abandon(struct observer *observer, enum errand_type type)
{
    struct errand *errand = &observer->errands[type];

    for (size_t i = errand->done; i < errand->count; i++) {
        struct subject *subject = observer_find(observer, errand->batch[i]);

        if (subject)
            subject->errands[type] = true;
    }
    errand_stop(errand);
}

/* `answer` is NULL if none came. */
static void deliver(struct observer *observer, enum errand_type type, struct answer *answer)
{
    struct errand *errand = &observer->errands[type];
    struct subject *subject = observer_find(observer, errand->batch[errand->done++]);

    if (subject && type == ERRAND_DIAGNOSE)
        subject_diagnosed(observer, subject,
                          answer && answer->result >= 0 ? &answer->report : NULL);
    else if (subject)
        guard_weighed(subject, answer ? answer->result : -1);
    errand->deadline_ms = clock_now_ms() + patience_ms[type];
}

void errand_start(struct observer *observer, enum errand_type type)
{
    struct errand *errand = &observer->errands[type];
    size_t count = 0;

    if (errand->channel >= 0)
        return;
    FOR_EACH_SUBJECT (subject, observer) {
        count += subject->errands[type];
    }
    if (count == 0 || !(errand->batch = calloc(count, sizeof *errand->batch)))
        return;
    FOR_EACH_SUBJECT (subject, observer) {
        if (subject->errands[type])
            errand->batch[errand->count++] = subject->job.id;
        subject->errands[type] = false;
    }
    errand->deadline_ms = clock_now_ms() + patience_ms[type];
    if (fork_child(observer, type) == 0)
        return;
    /* On a machine that is out of processes, verdicts and limits must still be reached. */
    while (errand->done < errand->count)
        deliver(observer, type, NULL);
    errand_stop(errand);
}

void errand_continue(struct observer *observer, enum errand_type type)
{
    struct errand *errand = &observer->errands[type];
    struct answer answer;

    if (!errand->batch)
        return;
    for (bool answered = true; answered && errand->done < errand->count;) {
        ssize_t length = io_receive(errand->channel, &answer, sizeof answer, NULL, MSG_DONTWAIT);
        answered = length == (ssize_t)sizeof answer;

        if (length == -EAGAIN && clock_now_ms() < errand->deadline_ms)
            return;
        deliver(observer, type, answered ? &answer : NULL);
    }
    abandon(observer, type);
}
