/*
 * With no cgroup, a job is whatever descends from one process. An init that is PID 1 serves as
 * that. Any other job gets a *reaper*: a subreaper that is its stub's parent.
 */
#pragma once

#include "executor/launcher/stub.h"

/* Sent when the main process has exited, and again with `last` if others outlived it. */
struct reaper_report {
    int wait_status;
    int64_t largest_rss_bytes, cpu_ms;
    bool last;
};

/*
 * Clones a reaper with these flags, and gives the socket on which it reports. Once that is shut
 * down or closed, it kills the job.
 */
pid_t reaper_start(struct init *init, const struct stub_setup *stub, uint64_t flags, int *socket);
