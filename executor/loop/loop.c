#include "executor/loop/loop.h"

#include <liburing.h>
#include <string.h>

#include "executor/loop/internal.h"
#include "executor/loop/timers.h"
#include "executor/loop/workers.h"
#include "lib/alloc.h"
#include "lib/io.h"

#define SUBMISSION_ENTRIES 256
#define COMPLETION_ENTRIES 4096
/* So that a long batch of completions does not make a deadline late. */
#define COMPLETIONS_BETWEEN_TIMERS 16
#define RETRY_PAUSE_US 1000
/* Enough that a hung disk and a slow kill leave others to work. */
#define OWN_LANE_WIDTH 4
#define STRAY_LANE_WIDTH 16
/* Set in the user data of a transfer, to tell it from a poll. */
#define TRANSFER_BIT 1

/*
 * A poll in flight. It outlives a stopped watch until its completion arrives, which is what lets
 * owners free a watch at once.
 */
struct operation {
    struct fd_watch *watch; /* NULL once the watch has let go */
    TAILQ_ENTRY(operation) stopped;
    struct tasks followers; /* wait for this poll, and for all that were stopped before it */
    struct operation *next_free;
    struct operation *next_made;
};

TAILQ_HEAD(operations, operation);

struct loop {
    struct io_uring ring;
    struct workers *workers;
    struct lane own_lane, stray_lane;
    struct timers timers;
    uint64_t round; /* of running timers */
    int64_t round_ms;
    struct operation *free_operations, *made_operations;
    struct operations stopped; /* polls that were stopped, and are still in flight */
    struct fd_watch *current;  /* whose callback is running, until that stops it */
};

/* The ring's operations pass no seccomp filter, so the ring needs an allow-list of its own. */
static int restrict_ring(struct io_uring *ring)
{
    static const uint8_t allowed[] = {IORING_OP_POLL_ADD, IORING_OP_ASYNC_CANCEL, IORING_OP_READ,
                                      IORING_OP_WRITE, IORING_OP_SEND};
    struct io_uring_restriction rules[ARRAY_LENGTH(allowed) + 1] = {
        {.opcode = IORING_RESTRICTION_SQE_FLAGS_ALLOWED, .sqe_flags = IOSQE_ASYNC},
    };
    int result;

    for (size_t i = 0; i < ARRAY_LENGTH(allowed); i++)
        rules[i + 1] = (struct io_uring_restriction){.opcode = IORING_RESTRICTION_SQE_OP,
                                                     .sqe_op = allowed[i]};
    /* Debian 12's liburing declares functions for these two, but does not export them. */
    result =
        io_uring_register(ring->ring_fd, IORING_REGISTER_RESTRICTIONS, rules, ARRAY_LENGTH(rules));
    return result < 0 ? result
                      : io_uring_register(ring->ring_fd, IORING_REGISTER_ENABLE_RINGS, NULL, 0);
}

int loop_new(struct loop **out, struct error *error)
{
    struct io_uring_params params = {
        .flags = IORING_SETUP_CQSIZE | IORING_SETUP_SUBMIT_ALL | IORING_SETUP_SINGLE_ISSUER |
                 IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_R_DISABLED,
        .cq_entries = COMPLETION_ENTRIES,
    };
    struct loop *loop = xcalloc(1, sizeof(*loop));
    int result = io_uring_queue_init_params(SUBMISSION_ENTRIES, &loop->ring, &params);

    if (result < 0) {
        free(loop);
        return error_set(error, result,
                         "cannot use io_uring: %s; it needs Linux 6.1 or later, "
                         "`sysctl kernel.io_uring_disabled=0`, and in a container a seccomp "
                         "profile that allows it",
                         strerror(-result));
    }
    io_uring_ring_dontfork(&loop->ring);
    TAILQ_INIT(&loop->stopped);
    lane_init(&loop->own_lane, loop, OWN_LANE_WIDTH);
    lane_init(&loop->stray_lane, loop, STRAY_LANE_WIDTH);
    result = restrict_ring(&loop->ring);
    if (result == 0 && !(loop->workers = workers_new(loop)))
        result = -errno;
    if (result < 0) {
        loop_free(loop);
        return error_system(error, result, "cannot make the event loop");
    }
    *out = loop;
    return 0;
}

void loop_free(struct loop *loop)
{
    if (!loop)
        return;
    workers_free(loop->workers);
    io_uring_queue_exit(&loop->ring);
    while (loop->made_operations) {
        struct operation *operation = loop->made_operations;

        loop->made_operations = operation->next_made;
        free(operation);
    }
    free(loop);
}

/* Submitting only fails while the kernel is short of memory, and that passes. */
static struct io_uring_sqe *next_entry(struct loop *loop)
{
    struct io_uring_sqe *entry;

    while (!(entry = io_uring_get_sqe(&loop->ring)))
        if (io_uring_submit(&loop->ring) <= 0)
            usleep(RETRY_PAUSE_US);
    return entry;
}

static struct io_uring_sqe *launch_transfer(struct io_uring_sqe *entry, struct transfer *transfer)
{
    transfer->busy = true;
    io_uring_sqe_set_data(entry, (char *)transfer + TRANSFER_BIT);
    return entry;
}

void loop_read(struct loop *loop, struct transfer *transfer, int pipe, void *data, size_t length)
{
    struct io_uring_sqe *entry = next_entry(loop);

    io_uring_prep_read(entry, pipe, data, (unsigned)length, (uint64_t)-1);
    launch_transfer(entry, transfer)->flags |= IOSQE_ASYNC;
}

void loop_write_at(struct loop *loop, struct transfer *transfer, int file, uint64_t offset,
                   const void *data, size_t length)
{
    struct io_uring_sqe *entry = next_entry(loop);

    io_uring_prep_write(entry, file, data, (unsigned)length, offset);
    launch_transfer(entry, transfer);
}

void loop_send(struct loop *loop, struct transfer *transfer, int socket, const void *data,
               size_t length)
{
    struct io_uring_sqe *entry = next_entry(loop);

    io_uring_prep_send(entry, socket, data, length, MSG_NOSIGNAL);
    launch_transfer(entry, transfer);
}

void loop_cancel(struct loop *loop, struct transfer *transfer)
{
    struct io_uring_sqe *entry = next_entry(loop);

    io_uring_prep_cancel(entry, (char *)transfer + TRANSFER_BIT, 0);
    io_uring_sqe_set_data(entry, NULL);
}

static struct operation *operation_take(struct loop *loop)
{
    struct operation *operation = loop->free_operations;

    if (operation) {
        loop->free_operations = operation->next_free;
        return operation;
    }
    operation = xcalloc(1, sizeof(*operation));
    TAILQ_INIT(&operation->followers);
    operation->next_made = loop->made_operations;
    loop->made_operations = operation;
    return operation;
}

static void poll_start(struct fd_watch *watch)
{
    struct io_uring_sqe *entry = next_entry(watch->loop);

    watch->poll = operation_take(watch->loop);
    watch->poll->watch = watch;
    io_uring_prep_poll_add(entry, watch->fd, watch->events);
    io_uring_sqe_set_data(entry, watch->poll);
}

/*
 * A poll holds its file open, so a peer sees a close only after this is submitted: by the end of
 * the turn. The operation's address cannot be reused before then, as the ring keeps its order.
 *
 * IORING_OP_POLL_REMOVE would not do. It fails on a poll that has just been woken, and if that
 * then finds nothing to report it waits on, for as long as the peer likes.
 */
static void poll_cancel(struct fd_watch *watch)
{
    struct io_uring_sqe *entry = next_entry(watch->loop);

    io_uring_prep_cancel(entry, watch->poll, 0);
    io_uring_sqe_set_data(entry, NULL);
    TAILQ_INSERT_TAIL(&watch->loop->stopped, watch->poll, stopped);
    watch->poll->watch = NULL;
    watch->poll = NULL;
}

void loop_submit_after_polls(struct lane *lane, struct task *task)
{
    struct operation *last = TAILQ_LAST(&lane->loop->stopped, operations);

    task->lane = lane;
    if (last)
        TAILQ_INSERT_TAIL(&last->followers, task, link);
    else
        lane_submit(lane, task);
}

static void stopped_poll_complete(struct loop *loop, struct operation *operation)
{
    struct operation *earlier = TAILQ_PREV(operation, operations, stopped);
    struct task *task;

    TAILQ_REMOVE(&loop->stopped, operation, stopped);
    if (earlier)
        TAILQ_CONCAT(&earlier->followers, &operation->followers, link);
    while ((task = TAILQ_FIRST(&operation->followers))) {
        TAILQ_REMOVE(&operation->followers, task, link);
        lane_submit(task->lane, task);
    }
}

void fd_watch_init(struct fd_watch *watch, struct loop *loop, int fd,
                   void (*ready)(struct fd_watch *watch, unsigned revents))
{
    *watch = (struct fd_watch){.loop = loop, .fd = fd, .ready = ready};
}

void fd_watch_set(struct fd_watch *watch, unsigned events)
{
    if (events == watch->events)
        return;
    if (watch->poll)
        poll_cancel(watch);
    if (watch->loop->current == watch)
        watch->loop->current = NULL;
    watch->events = events;
    if (events)
        poll_start(watch);
}

void fd_watch_close(struct fd_watch *watch)
{
    fd_watch_set(watch, 0);
    fd_close(&watch->fd);
}

void timer_init(struct timer *timer, struct loop *loop, void (*expired)(struct timer *timer))
{
    *timer = (struct timer){.loop = loop, .expired = expired};
}

void timer_set(struct timer *timer, int64_t due_ms)
{
    /* A due timer stays as it is, or another that sets it in every round would starve it. */
    if (timer->armed && MAX(due_ms, timer->due_ms) <= timer->loop->round_ms)
        return;
    timer_stop(timer);
    timer->due_ms = MAX(due_ms, timer->loop->round_ms);
    timer->round = timer->loop->round;
    timer->armed = true;
    timers_insert(&timer->loop->timers, timer);
}

void timer_stop(struct timer *timer)
{
    if (timer->armed)
        timers_remove(&timer->loop->timers, timer);
    timer->armed = false;
}

struct workers *loop_workers(struct loop *loop)
{
    return loop->workers;
}

struct lane *loop_own_lane(struct loop *loop)
{
    return &loop->own_lane;
}

struct lane *loop_stray_lane(struct loop *loop)
{
    return &loop->stray_lane;
}

bool loop_has_tasks(const struct loop *loop)
{
    struct operation *operation;

    TAILQ_FOREACH (operation, &loop->stopped, stopped)
        if (!TAILQ_EMPTY(&operation->followers))
            return true;
    return workers_are_busy(loop->workers);
}

void loop_forget_tasks(struct loop *loop)
{
    workers_stop_reporting(loop->workers);
}

static void poll_complete(struct loop *loop, struct operation *operation, int result)
{
    struct fd_watch *watch = operation->watch;

    operation->next_free = loop->free_operations;
    loop->free_operations = operation;
    if (!watch) {
        stopped_poll_complete(loop, operation);
        return;
    }
    watch->poll = NULL;
    loop->current = watch;
    if (result != -ECANCELED)
        watch->ready(watch, result < 0 ? POLLERR : (unsigned)result);
    if (loop->current)
        poll_start(watch);
    loop->current = NULL;
}

static void complete(struct loop *loop, char *tag, int result)
{
    if ((uintptr_t)tag & TRANSFER_BIT) {
        struct transfer *transfer = (struct transfer *)(tag - TRANSFER_BIT);

        transfer->busy = false;
        transfer->done(transfer, result);
    } else if (tag) {
        poll_complete(loop, (struct operation *)tag, result);
    }
}

/* A timer that is set while these run waits for the next turn, so that descriptors get theirs. */
static void run_timers(struct loop *loop)
{
    struct timer *timer;

    if (!loop->timers.soonest)
        return;
    loop->round++;
    loop->round_ms = clock_now_ms();
    while ((timer = loop->timers.soonest) && timer->due_ms <= loop->round_ms &&
           timer->round != loop->round) {
        timer_stop(timer);
        timer->expired(timer);
    }
}

static int submit_and_wait(struct loop *loop)
{
    struct timer *soonest = loop->timers.soonest;
    struct __kernel_timespec wait;
    struct io_uring_cqe *completion;
    int64_t now_ms;

    if (!soonest)
        return io_uring_submit_and_wait(&loop->ring, 1);
    now_ms = clock_now_ms();
    if (soonest->due_ms <= now_ms)
        return io_uring_submit_and_get_events(&loop->ring);
    wait.tv_sec = MIN((soonest->due_ms - now_ms) / 1000, INT_MAX);
    wait.tv_nsec = (soonest->due_ms - now_ms) % 1000 * 1000000;
    return io_uring_submit_and_wait_timeout(&loop->ring, &completion, 1, &wait, NULL);
}

int loop_turn(struct loop *loop)
{
    int result = submit_and_wait(loop);
    struct io_uring_cqe *completion;

    if (result < 0 && result != -ETIME && result != -EINTR && result != -EAGAIN &&
        result != -EBUSY && result != -ENOMEM)
        return result;
    for (unsigned left = io_uring_cq_ready(&loop->ring); left > 0; left--) {
        char *tag;

        if (io_uring_peek_cqe(&loop->ring, &completion) < 0)
            break;
        tag = io_uring_cqe_get_data(completion);
        result = completion->res;
        io_uring_cqe_seen(&loop->ring, completion);
        complete(loop, tag, result);
        if (left % COMPLETIONS_BETWEEN_TIMERS == 0)
            run_timers(loop);
    }
    run_timers(loop);
    return 0;
}
