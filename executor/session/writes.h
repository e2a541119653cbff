/*
 * Reports each write to a pipe, in the order of the writes to all watched pipes. The kernel queues
 * a real-time signal from inside the writer's system call (O_ASYNC and F_SETSIG), so the order
 * holds however late the loop looks, and the writer never waits. The signal does not say how many
 * bytes were written. The close of the last write end is reported like a write.
 *
 * One-page pipes in packet mode would give sizes too, but a second write then fails with EAGAIN if
 * it does not block, and Node drops what it has queued when it exits.
 */
#pragma once

#include "executor/loop/loop.h"

struct write_count {
    int writes;
    int64_t since_ms;
};

/* A zeroed one is stopped. */
struct write_watch {
    struct writes *writes;
    int fd;
    void (*written)(struct write_watch *watch); /* must not start or stop a watch */
    bool missed; /* some writes were not reported; the owner clears this */
    bool paused;
    struct write_count own;
    struct timer resume;
};

/*
 * `fd` is a read end, which this makes non-blocking. It takes the pipe's lock, so call it before
 * the job can hold that.
 */
int write_watch_start(struct write_watch *watch, struct writes *writes, int fd,
                      void (*written)(struct write_watch *watch));
/* Call it before the descriptor is closed. */
void write_watch_stop(struct write_watch *watch);
/* Reports, from inside the call, every write so far to this pipe and to all others. */
void write_watch_flush(struct write_watch *watch);

/* Before any thread starts. NULL with errno on failure. */
struct writes *writes_new(struct loop *loop);
