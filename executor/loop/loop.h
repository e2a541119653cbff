/*
 * A process's one io_uring: descriptor readiness, transfers and timers. Lanes take the calls that
 * could block and that the ring does not make.
 *
 * Watches and timers are embedded in their owners, which callbacks find with CONTAINER_OF. Either
 * can be stopped, and its owner freed, at any time, even from its own callback. Starting one
 * cannot fail. With nothing armed the loop sleeps without waking.
 */
#pragma once

#include <poll.h>
#include <stdbool.h>

#include "executor/loop/lane.h"
#include "lib/error.h"

int loop_new(struct loop **out, struct error *error);
void loop_free(struct loop *loop);

/* Waits for something to happen, and runs its callbacks. Fails only if the ring is broken. */
int loop_turn(struct loop *loop);

/* Level-triggered, as poll() is. Errors and hang-ups are reported with any non-zero `events`. */
struct fd_watch {
    struct loop *loop;
    int fd;
    void (*ready)(struct fd_watch *watch, unsigned revents);
    unsigned events;
    struct operation *poll;
};

void fd_watch_init(struct fd_watch *watch, struct loop *loop, int fd,
                   void (*ready)(struct fd_watch *watch, unsigned revents));
/* Sets the poll() events to wait for; 0 stops the watch. */
void fd_watch_set(struct fd_watch *watch, unsigned events);
/* Stops the watch, closes its descriptor if that is open, and sets `fd` to -1. */
void fd_watch_close(struct fd_watch *watch);

/* Fires once, at a time on clock_now_ms(). A time already past fires on the loop's next turn. */
struct timer {
    struct loop *loop;
    void (*expired)(struct timer *timer);
    int64_t due_ms;
    bool armed;
    uint64_t round;
    struct timer *child, *next, *previous; /* its place in a pairing heap */
};

void timer_init(struct timer *timer, struct loop *loop, void (*expired)(struct timer *timer));
void timer_set(struct timer *timer, int64_t due_ms);
/* Harmless on a timer that is not armed, or is only zeroed. */
void timer_stop(struct timer *timer);

/*
 * Bytes that the ring moves. `done` gets their number or a negative errno, from the loop. Until
 * then the transfer, the memory and the descriptors must stay valid.
 */
struct transfer {
    void (*done)(struct transfer *transfer, int result);
    bool busy;
};

/* On a kernel thread: even with O_NONBLOCK, read() waits for a lock that the writer can hold. */
void loop_read(struct loop *loop, struct transfer *transfer, int pipe, void *data, size_t length);
void loop_write_at(struct loop *loop, struct transfer *transfer, int file, uint64_t offset,
                   const void *data, size_t length);
void loop_send(struct loop *loop, struct transfer *transfer, int socket, const void *data,
               size_t length);
/* Hastens `done`, if the transfer only waits for readiness. */
void loop_cancel(struct loop *loop, struct transfer *transfer);

/*
 * System calls on the monitor's own files, made in a lane of their own. The task needs only `done`,
 * which gets the call's result or a negative errno. `data` must stay valid until then.
 */
void loop_write(struct loop *loop, struct task *task, int fd, const void *data, size_t length);
void loop_fsync(struct loop *loop, struct task *task, int fd);
void loop_rmdir(struct loop *loop, struct task *task, int dir, const char *name);
/* In the same lane, for a wait that is shorter than a timer's millisecond. */
void loop_sleep(struct loop *loop, struct task *task, unsigned microseconds);

/* For calls on pipes and sockets that another process shares, and can keep locked. */
struct lane *loop_stray_lane(struct loop *loop);

/* True while any lane has a task. The loop and the lanes may be freed only once none has. */
bool loop_has_tasks(const struct loop *loop);
/* For the very end: no `done` is called from now on. */
void loop_forget_tasks(struct loop *loop);
