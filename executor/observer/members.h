/*
 * A job's processes and their CPU time. They are those of its cgroup or, where it has none, the
 * descendants of its reaper, a subreaper or PID 1 that is not itself a part of the job. What that
 * forks to serve the job is counted with it: to go by names would let a job hide under them.
 *
 * Only members_reaped_us() takes a lock that the job can hold.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "lib/buffer.h"

#define CGROUP_NAME_BYTES 64

struct members {
    pid_t reaper; /* 0 if the job has a cgroup */
    char cgroup_name[CGROUP_NAME_BYTES];
    int64_t reaped_us; /* what members_reaped_us() last gave */
};

/* Fills an empty list (lib/pids.h). Below a reaper, a parent comes before its children. */
int members_pids(int cgroup_dir, const struct members *members, struct buffer *pids);
/*
 * Negative if the job is gone. `throttled_us` may be NULL. Below a reaper it is a lower bound,
 * which falls when a process is reaped, until `reaped_us` is brought up to date.
 */
int64_t members_cpu_us(int cgroup_dir, const struct members *members, int64_t *throttled_us);
/* The CPU time of those that have been waited for, or 0 if a cgroup counts it. */
int64_t members_reaped_us(const struct members *members);
