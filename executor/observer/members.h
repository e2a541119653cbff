/*
 * A job's processes and their CPU time. They are those of its cgroup or, where it has none, the
 * descendants of its reaper, a subreaper or PID 1 that is not itself a part of the job. What that
 * forks to serve the job is counted with it: to go by names would let a job hide under them.
 *
 * Only members_reaped() takes a lock that the job can hold.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "lib/buffer.h"

#define CGROUP_NAME_BYTES 64

struct members {
    pid_t reaper; /* 0 if the job has a cgroup */
    char cgroup_name[CGROUP_NAME_BYTES];
    int64_t reaped_us; /* from the last members_reaped() */
};

/* Fills an empty list (lib/pids.h). Below a reaper, a parent comes before its children. */
int members_pids(int cgroup_dir, const struct members *members, struct buffer *pids);
/*
 * Negative if the job is gone. `throttled_us` may be NULL. Below a reaper it is a lower bound,
 * which falls when a process is reaped, until `reaped_us` is brought up to date.
 */
int64_t members_cpu_us(int cgroup_dir, const struct members *members, int64_t *throttled_us);

struct reaped {
    int64_t cpu_us;
    int64_t faults; /* a checksum that changes when a process comes and goes */
};

/* Of those that have been waited for. Zeroed if the job has a cgroup, which counts them. */
struct reaped members_reaped(const struct members *members);
