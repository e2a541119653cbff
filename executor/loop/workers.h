/*
 * The threads behind the lanes. One starts whenever a task would otherwise wait, and leaves when
 * idle. io_uring's own workers cannot make an ioctl(), and the last of them never leaves: it would
 * wake an idle monitor every five seconds.
 */
#pragma once

#include "executor/loop/loop.h"

struct workers;

/* NULL, with errno set, on failure. */
struct workers *workers_new(struct loop *loop);
void workers_submit(struct workers *workers, struct task *task);
/* True while a task has been submitted and not reported. */
bool workers_are_busy(const struct workers *workers);
void workers_stop_reporting(struct workers *workers);
void workers_free(struct workers *workers);
