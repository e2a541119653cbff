/* What the files of this folder share. */
#pragma once

#include "executor/loop/loop.h"

struct workers *loop_workers(struct loop *loop);
struct writes *loop_writes(struct loop *loop);
/* The lane for the daemon's own files and cgroups. */
struct lane *loop_own_lane(struct loop *loop);
uint64_t loop_turn_number(const struct loop *loop);
/* Submits the task once the ring has let go of the file of every watch that was stopped so far. */
void loop_submit_after_polls(struct lane *lane, struct task *task);

/* Never fails: waiting out a shortage of memory is better than a job that is never killed. */
void *loop_allocate(size_t bytes);

/* lane.c: a worker has finished the task. */
void lane_finish(struct task *task);
