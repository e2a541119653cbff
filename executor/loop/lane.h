/*
 * Work that could sleep, or take long, is done by worker threads. It waits its turn in a lane, and
 * a lane takes only so many threads, so work that hangs holds up no other lane.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct loop;

/* Embedded in its owner, which must stay valid from lane_submit() until `done`. */
struct task {
    void (*done)(struct task *task, int result); /* from the loop, with what `work` returned */
    int (*work)(struct task *task);              /* on a thread: it must touch nothing shared */
    struct lane *lane;
    TAILQ_ENTRY(task) link;
    bool started;
    int result;
};

TAILQ_HEAD(tasks, task);

struct lane {
    struct loop *loop;
    struct tasks waiting;
    int width, running;
    int64_t closing;  /* descriptors that lane_close() has yet to close */
    int64_t moved_ms; /* when a task last started */
};

/* Up to `width` of its tasks run at once, and they start in order. */
void lane_init(struct lane *lane, struct loop *loop, int width);
void lane_submit(struct lane *lane, struct task *task);
/* True if the task had not started. It then never will, and `done` is not called. */
bool lane_withdraw(struct task *task);
/* True if every one of its threads has been held for seconds. */
bool lane_is_stuck(const struct lane *lane);

/* The last close of a pipe or a socket can wait for whoever shares it. Stop its watches first. */
void lane_close(struct lane *lane, int fd);
