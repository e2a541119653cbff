/*
 * The commands that a job runs, without eBPF. One that a sample finds is known by its arguments and
 * folder. One that comes and goes between samples leaves only its page faults, in its parent's
 * count, and may have been a step of a script or a turn of a loop.
 */
#pragma once

#include "executor/liveness/verdict.h"
#include "executor/observer/sampler.h"
#include "executor/observer/task_table.h"

#define STEP_MEMORY 512 /* hashes, two for a step */

/* One process. */
struct command {
    int32_t pid;
    bool closed;           /* its I/O counters and system calls cannot be read */
    bool ignores_children; /* so their faults never reach it */
    int64_t start_ticks, stack;
    int64_t faults, reaped_faults;
    uint32_t exact,
        wordy; /* hashes, the second without numbers; 0 unless it is new or has exec'd */
};

/* A zeroed struct has had no sample. */
struct commands {
    bool sampled;
    struct buffer last;  /* of struct command, ordered by pid */
    int64_t owed_faults; /* of processes that have exited, and were yet to be reaped */
    struct buffer steps; /* a ring of hashes */
    size_t step_count;
};

/* Appends a struct command for each process. The job can block this, so call it only in a probe. */
void commands_read(const struct commands *commands, struct task_list tasks, struct buffer *out);
/* Sets `step` and `unseen`. `now` is what commands_read() gave for the processes of `table`. */
void commands_update(struct commands *commands, const struct command *now,
                     const struct task_table *table, struct activity *activity);
void commands_free(struct commands *commands);
