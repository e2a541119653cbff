#include "executor/observer/errand.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "executor/observer/observer.h"

#define READ_BYTES (256 * KIB) /* from one child in one turn */

static const struct errand_calls *const calls[ERRAND_TYPES] = {
    [ERRAND_LIST] = &list_errand,
    [ERRAND_LOOK] = &look_errand,
    [ERRAND_DIAGNOSE] = &diagnose_errand,
    [ERRAND_WEIGH] = &weigh_errand,
};

/* One child. For each job of its batch it sends an int64_t, a length or an error, then the data. */
struct errand {
    struct errand *next;
    enum errand_type type;
    uid_t caller;
    int channel, child;
    struct buffer inbox;
    int64_t deadline_ms;
    size_t count, done;
    struct watch_id batch[];
};

void errand_requests_init(struct errand_requests *requests)
{
    for (int type = 0; type < ERRAND_TYPES; type++) {
        requests->wanted[type] = false;
        requests->stuck[type] = -1;
    }
}

void errand_requests_free(struct errand_requests *requests)
{
    for (int type = 0; type < ERRAND_TYPES; type++)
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

static int serve(const struct observer *observer, const struct errand *errand, size_t index,
                 int channel)
{
    CLEANUP_BUFFER struct buffer frame = {0};
    int64_t head = 0;

    buffer_append(&frame, &head, sizeof head);
    head =
        calls[errand->type]->run(observer, observer_find(observer, errand->batch[index]), &frame);
    if (head < 0)
        buffer_truncate(&frame, sizeof head);
    else
        head = (int64_t)(frame.length - sizeof head);
    memcpy(frame.data, &head, sizeof head);
    return io_write_all(channel, frame.data, frame.length);
}

static _Noreturn void run_child(const struct observer *observer, const struct errand *errand,
                                int channel)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close_all_but(channel, observer->cgroup_dir);
    for (size_t i = 0; i < errand->count && serve(observer, errand, i, channel) == 0;)
        i++;
    /* Children are reaped as they exit, so this one keeps its pid until the parent lets it go. */
    shutdown(channel, SHUT_WR);
    io_receive(channel, &(char){0}, 1, NULL, 0);
    _exit(0);
}

static int fork_child(const struct observer *observer, struct errand *errand)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    CLEANUP_CLOSE int childs_end = pair[1];
    pid_t pid = fork();

    if (pid == 0)
        run_child(observer, errand, childs_end);
    errand->channel = pair[0];
    errand->child = pid < 0 ? -1 : (int)syscall(SYS_pidfd_open, pid, 0);
    return errand->child < 0 ? -errno : 0;
}

static void kill_child(const struct errand *errand)
{
    if (errand->child >= 0)
        syscall(SYS_pidfd_send_signal, errand->child, SIGKILL, NULL, 0);
}

static void errand_free(struct errand *errand)
{
    kill_child(errand);
    fd_close(&errand->child);
    fd_close(&errand->channel);
    buffer_free(&errand->inbox);
    free(errand);
}

static void deliver(struct observer *observer, struct errand *errand, struct errand_answer answer)
{
    struct subject *subject = observer_find(observer, errand->batch[errand->done++]);

    if (subject)
        calls[errand->type]->done(observer, subject, answer);
    errand->deadline_ms = clock_now_ms() + calls[errand->type]->patience_ms;
}

/* Fails the job that the child had reached, and leaves those after it to the next child. */
static void abandon(struct observer *observer, struct errand *errand, int status)
{
    struct subject *subject = observer_find(observer, errand->batch[errand->done]);

    kill_child(errand);
    if (subject && status == -ETIMEDOUT) {
        fd_close(&subject->errands.stuck[errand->type]);
        subject->errands.stuck[errand->type] = fd_take(&errand->child);
    }
    deliver(observer, errand, (struct errand_answer){.status = status});
    while (errand->done < errand->count)
        if ((subject = observer_find(observer, errand->batch[errand->done++])))
            subject->errands.wanted[errand->type] = true;
}

static void deliver_whole_answers(struct observer *observer, struct errand *errand)
{
    size_t used = 0;

    for (int64_t head;
         errand->done < errand->count && errand->inbox.length - used >= sizeof head;) {
        memcpy(&head, errand->inbox.data + used, sizeof head);
        struct errand_answer answer = {(int)MIN(head, 0), errand->inbox.data + used + sizeof head,
                                       (size_t)MAX(head, 0)};

        if (errand->inbox.length - used - sizeof head < answer.length)
            break;
        used += sizeof head + answer.length;
        deliver(observer, errand, answer);
    }
    buffer_drop_front(&errand->inbox, used);
}

static void take_answers(struct observer *observer, struct errand *errand)
{
    char *room = buffer_reserve(&errand->inbox, READ_BYTES);
    ssize_t length = io_receive(errand->channel, room, READ_BYTES, NULL, MSG_DONTWAIT);

    if (length > 0) {
        buffer_commit(&errand->inbox, (size_t)length);
        deliver_whole_answers(observer, errand);
    } else if (length != -EAGAIN) {
        abandon(observer, errand, -EPIPE);
    } else if (errand->deadline_ms <= clock_now_ms()) {
        abandon(observer, errand, -ETIMEDOUT);
    }
}

void errands_continue(struct observer *observer)
{
    for (struct errand **link = &observer->errands, *errand; (errand = *link);) {
        take_answers(observer, errand);
        if (errand->done < errand->count) {
            link = &errand->next;
        } else {
            *link = errand->next;
            errand_free(errand);
        }
    }
}

static bool is_out(const struct observer *observer, enum errand_type type, uid_t caller)
{
    for (const struct errand *errand = observer->errands; errand; errand = errand->next)
        if (errand->type == type && errand->caller == caller)
            return true;
    return false;
}

static void start(struct observer *observer, enum errand_type type, uid_t caller)
{
    struct errand *errand =
        xcalloc(1, sizeof *errand + observer->subject_count * sizeof *errand->batch);

    *errand = (struct errand){.type = type, .caller = caller, .channel = -1, .child = -1};
    FOR_EACH_SUBJECT (subject, observer) {
        if (subject->errands.wanted[type] && subject->job.terms.caller == caller) {
            errand->batch[errand->count++] = subject->job.id;
            subject->errands.wanted[type] = false;
        }
    }
    int status = fork_child(observer, errand);

    if (status == 0) {
        errand->deadline_ms = clock_now_ms() + calls[type]->patience_ms;
        errand->next = observer->errands;
        observer->errands = errand;
        return;
    }
    /* On a machine that is out of processes, verdicts and limits must still be reached. */
    while (errand->done < errand->count)
        deliver(observer, errand, (struct errand_answer){.status = status});
    errand_free(errand);
}

/* Some waits outlast SIGKILL. While one does, another child would only join it. */
static void refuse_if_stuck(struct observer *observer, struct subject *subject,
                            enum errand_type type)
{
    int *stuck = &subject->errands.stuck[type];

    if (*stuck >= 0 && poll(&(struct pollfd){.fd = *stuck, .events = POLLIN}, 1, 0) > 0)
        fd_close(stuck);
    if (*stuck < 0)
        return;
    subject->errands.wanted[type] = false;
    calls[type]->done(observer, subject, (struct errand_answer){.status = -ETIMEDOUT});
}

void errands_start(struct observer *observer)
{
    for (int type = 0; type < ERRAND_TYPES; type++) {
        FOR_EACH_SUBJECT (subject, observer) {
            if (subject->errands.wanted[type])
                refuse_if_stuck(observer, subject, type);
        }
        FOR_EACH_SUBJECT (subject, observer) {
            if (subject->errands.wanted[type] && !is_out(observer, type, subject->job.terms.caller))
                start(observer, type, subject->job.terms.caller);
        }
    }
}

int64_t errands_awaited(const struct observer *observer, struct buffer *polled)
{
    int64_t first_ms = NEVER;

    for (const struct errand *errand = observer->errands; errand; errand = errand->next) {
        struct pollfd entry = {.fd = errand->channel, .events = POLLIN};

        buffer_append(polled, &entry, sizeof entry);
        first_ms = MIN(first_ms, errand->deadline_ms);
    }
    return first_ms;
}

void errands_stop(struct observer *observer)
{
    for (struct errand *errand; (errand = observer->errands);) {
        observer->errands = errand->next;
        errand_free(errand);
    }
}
