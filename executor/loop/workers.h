/*
 * Threads for the loop's few system calls that can sleep. They start on demand and leave when idle.
 * io_uring's own workers would do, but the last of them never leaves, and wakes every five seconds.
 */
#pragma once

#include "executor/loop/loop.h"

enum work_kind {
    WORK_WRITE,
    WORK_FSYNC,
    WORK_RMDIR
};

struct work_order {
    struct task *task;
    enum work_kind kind;
    int fd;
    const void *data; /* bytes to write, or a name with its NUL */
    size_t length;
};

struct workers;

/* NULL, with errno set, on failure. */
struct workers *workers_new(struct loop *loop);
void workers_stop_reporting(struct workers *workers);
/* Work that is under way finishes unreported. */
void workers_free(struct workers *workers);
void workers_submit(struct workers *workers, const struct work_order *order);
