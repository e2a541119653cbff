/* What the files of this folder share. */
#pragma once

#include "executor/loop/loop.h"

struct workers *loop_workers(struct loop *loop);
/* The lane for the daemon's own files and cgroups. */
struct lane *loop_own_lane(struct loop *loop);
/* Submits the task once the ring has let go of the file of every watch that was stopped so far. */
void loop_submit_after_polls(struct lane *lane, struct task *task);

/* lane.c: a worker has finished the task. */
void lane_finish(struct task *task);
