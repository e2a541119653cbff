#include "executor/observer/probe.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "executor/observer/observer.h"

#define READ_BYTES (256 * KIB) /* from one child in one turn */
/* Each turn of the loop visits every job, so the answers of a long batch are left to gather. */
#define LONG_BATCH 16
#define GATHER_MS 20

static const struct probe_calls *const calls[PROBE_TYPES] = {
    [PROBE_LIST] = &list_probe,
    [PROBE_SNAPSHOT] = &snapshot_probe,
    [PROBE_DIAGNOSIS] = &diagnosis_probe,
    [PROBE_STACKS] = &stacks_probe,
    [PROBE_PSS] = &pss_probe,
};

/* One child. For each job of its batch it sends an int64_t, a length or an error, then the data. */
struct probe {
    struct probe *next;
    enum probe_type type;
    uid_t caller;
    int channel, child;
    struct buffer inbox;
    int64_t deadline_ms;
    size_t count, done;
    struct watch_id batch[];
};

void probe_requests_init(struct probe_requests *requests)
{
    for (int type = 0; type < PROBE_TYPES; type++) {
        requests->wanted[type] = false;
        requests->stuck[type] = -1;
    }
}

void probe_requests_free(struct probe_requests *requests)
{
    for (int type = 0; type < PROBE_TYPES; type++)
        fd_close(&requests->stuck[type]);
}

/* A child that hangs must not keep the daemon's channel open, or the eBPF programs attached. */
static void close_all_but(int first, int second)
{
    unsigned low = (unsigned)MIN(first, second), high = (unsigned)MAX(first, second);

    close_range(STDERR_FILENO + 1, low - 1, 0);
    close_range(low + 1, high - 1, 0);
    close_range(high + 1, ~0U, 0);
}

static int serve(const struct observer *observer, const struct probe *probe, size_t index,
                 int channel)
{
    CLEANUP_BUFFER struct buffer frame = {0};
    int64_t head = 0;

    buffer_append(&frame, &head, sizeof head);
    head = calls[probe->type]->run(observer, observer_find(observer, probe->batch[index]), &frame);
    if (head < 0)
        buffer_truncate(&frame, sizeof head);
    else
        head = (int64_t)(frame.length - sizeof head);
    memcpy(frame.data, &head, sizeof head);
    return io_write_all(channel, frame.data, frame.length);
}

static _Noreturn void run_child(const struct observer *observer, const struct probe *probe,
                                int channel)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close_all_but(channel, observer->cgroup_dir < 0 ? channel : observer->cgroup_dir);
    for (size_t i = 0; i < probe->count && serve(observer, probe, i, channel) == 0;)
        i++;
    /*
     * SIGCHLD is ignored, so exiting frees our pid. Stay until the parent has called pidfd_open().
     */
    shutdown(channel, SHUT_WR);
    io_receive(channel, &(char){0}, 1, NULL, 0);
    _exit(0);
}

static int fork_child(const struct observer *observer, struct probe *probe)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    CLEANUP_CLOSE int childs_end = pair[1];
    pid_t pid = fork();

    if (pid == 0)
        run_child(observer, probe, childs_end);
    probe->channel = pair[0];
    probe->child = pid < 0 ? -1 : (int)syscall(SYS_pidfd_open, pid, 0);
    return probe->child < 0 ? -errno : 0;
}

static void kill_child(const struct probe *probe)
{
    if (probe->child >= 0)
        syscall(SYS_pidfd_send_signal, probe->child, SIGKILL, NULL, 0);
}

static void probe_free(struct probe *probe)
{
    kill_child(probe);
    fd_close(&probe->child);
    fd_close(&probe->channel);
    buffer_free(&probe->inbox);
    free(probe);
}

static void deliver(struct observer *observer, struct probe *probe, struct probe_answer answer)
{
    struct watched_job *job = observer_find(observer, probe->batch[probe->done++]);

    if (job)
        calls[probe->type]->done(observer, job, answer);
    probe->deadline_ms = clock_now_ms() + calls[probe->type]->timeout_ms;
}

/* Fails the job that the child had reached, and leaves those after it to the next child. */
static void abandon(struct observer *observer, struct probe *probe, int status)
{
    struct watched_job *job = observer_find(observer, probe->batch[probe->done]);

    kill_child(probe);
    if (job && status == -ETIMEDOUT) {
        fd_close(&job->probes.stuck[probe->type]);
        job->probes.stuck[probe->type] = fd_take(&probe->child);
    }
    deliver(observer, probe, (struct probe_answer){.status = status});
    while (probe->done < probe->count)
        if ((job = observer_find(observer, probe->batch[probe->done++])))
            job->probes.wanted[probe->type] = true;
}

static void deliver_whole_answers(struct observer *observer, struct probe *probe)
{
    size_t used = 0;

    for (int64_t head; probe->done < probe->count && probe->inbox.length - used >= sizeof head;) {
        memcpy(&head, probe->inbox.data + used, sizeof head);
        struct probe_answer answer = {(int)MIN(head, 0), probe->inbox.data + used + sizeof head,
                                      (size_t)MAX(head, 0)};

        if (probe->inbox.length - used - sizeof head < answer.length)
            break;
        used += sizeof head + answer.length;
        deliver(observer, probe, answer);
    }
    buffer_drop_front(&probe->inbox, used);
}

static void take_answers(struct observer *observer, struct probe *probe)
{
    char *room = buffer_reserve(&probe->inbox, READ_BYTES);
    ssize_t length = io_receive(probe->channel, room, READ_BYTES, NULL, MSG_DONTWAIT);

    if (length > 0) {
        buffer_commit(&probe->inbox, (size_t)length);
        deliver_whole_answers(observer, probe);
    } else if (length != -EAGAIN) {
        abandon(observer, probe, -EPIPE);
    } else if (probe->deadline_ms <= clock_now_ms()) {
        abandon(observer, probe, -ETIMEDOUT);
    }
}

void probes_continue(struct observer *observer)
{
    for (struct probe **link = &observer->probes, *probe; (probe = *link);) {
        take_answers(observer, probe);
        if (probe->done < probe->count) {
            link = &probe->next;
        } else {
            *link = probe->next;
            probe_free(probe);
        }
    }
}

static bool is_running(const struct observer *observer, enum probe_type type, uid_t caller)
{
    for (const struct probe *probe = observer->probes; probe; probe = probe->next)
        if (probe->type == type && probe->caller == caller)
            return true;
    return false;
}

static void start(struct observer *observer, enum probe_type type, uid_t caller)
{
    struct probe *probe = xcalloc(1, sizeof *probe + observer->job_count * sizeof *probe->batch);

    *probe = (struct probe){.type = type, .caller = caller, .channel = -1, .child = -1};
    FOR_EACH_WATCHED_JOB (job, observer) {
        if (job->probes.wanted[type] && job->sampled.terms.caller == caller) {
            probe->batch[probe->count++] = job->sampled.id;
            job->probes.wanted[type] = false;
        }
    }
    int status = fork_child(observer, probe);

    if (status == 0) {
        probe->deadline_ms = clock_now_ms() + calls[type]->timeout_ms;
        probe->next = observer->probes;
        observer->probes = probe;
        return;
    }
    /* Even if fork() fails, each job gets an answer, so that verdicts and limits still apply. */
    while (probe->done < probe->count)
        deliver(observer, probe, (struct probe_answer){.status = status});
    probe_free(probe);
}

/* A child in uninterruptible sleep survives SIGKILL. Another would block on the same lock. */
static void refuse_if_stuck(struct observer *observer, struct watched_job *job,
                            enum probe_type type)
{
    int *stuck = &job->probes.stuck[type];

    if (*stuck >= 0 && poll(&(struct pollfd){.fd = *stuck, .events = POLLIN}, 1, 0) > 0)
        fd_close(stuck);
    if (*stuck < 0)
        return;
    job->probes.wanted[type] = false;
    calls[type]->done(observer, job, (struct probe_answer){.status = -ETIMEDOUT});
}

bool probes_start(struct observer *observer)
{
    bool any = false;

    for (int type = 0; type < PROBE_TYPES; type++) {
        FOR_EACH_WATCHED_JOB (job, observer) {
            any |= job->probes.wanted[type];
            if (job->probes.wanted[type])
                refuse_if_stuck(observer, job, type);
        }
        FOR_EACH_WATCHED_JOB (job, observer) {
            if (job->probes.wanted[type] && !is_running(observer, type, job->sampled.terms.caller))
                start(observer, type, job->sampled.terms.caller);
        }
    }
    return any;
}

int64_t probes_awaited(const struct observer *observer, struct buffer *polled)
{
    int64_t first_ms = NEVER;

    for (const struct probe *probe = observer->probes; probe; probe = probe->next) {
        struct pollfd entry = {.fd = probe->channel, .events = POLLIN};

        if (probe->count - probe->done > LONG_BATCH)
            first_ms = MIN(first_ms, clock_now_ms() + GATHER_MS);
        else
            buffer_append(polled, &entry, sizeof entry);
        first_ms = MIN(first_ms, probe->deadline_ms);
    }
    return first_ms;
}

void probes_stop(struct observer *observer)
{
    for (struct probe *probe; (probe = observer->probes);) {
        observer->probes = probe->next;
        probe_free(probe);
    }
}
