/*
 * Work that could sleep, or take long, is done by worker threads. It waits its turn in a lane, and
 * a lane takes only so many threads, so work that hangs holds up no other lane.
 */
#pragma once

#include <sys/queue.h>

#include "lib/io.h"

struct loop;

/* Embedded in its owner, which must stay valid from lane_submit() until `done`. */
struct task {
    void (*done)(struct task *task, int result); /* from the loop, with what `work` returned */
    int (*work)(struct task *task);              /* on a thread: it must touch nothing shared */
    bool can_wait; /* a moment, so that waking a thread for it delays nothing else */
    struct lane *lane;
    TAILQ_ENTRY(task) link;
    int result;
};

TAILQ_HEAD(tasks, task);

struct lane {
    struct loop *loop;
    struct tasks waiting;
    int width, running;
    int64_t closing; /* calls of lane_close() that have not finished */
};

/* Up to `width` of its tasks run at once, and they start in order. */
void lane_init(struct lane *lane, struct loop *loop, int width);
void lane_submit(struct lane *lane, struct task *task);

/* The last close of a pipe or a socket can wait for whoever shares it. Stop its watches first. */
void lane_close(struct lane *lane, int fd);
void lane_close_all(struct lane *lane, struct passed_fds *fds);
