/*
 * Watches jobs for progress, and says what a quiet one waits for. docs/liveness.md has the rules.
 *
 * The verdict is reached in the daemon. Sampling and diagnosis can block, so they run in the
 * observer, a helper process that starts once a job has lived a while. No event is delivered from
 * inside a call, and an owner may end its watch from inside any event.
 */
#pragma once

#include <sys/types.h>

#include "executor/loop/loop.h"
#include "policy/spec.h"

struct monitor;
struct watch;

/* `sandglassd` with this as its only argument runs observer_main(). */
#define OBSERVER_ARGUMENT "--observer"
int observer_main(void);

enum sampler_choice {
    SAMPLER_AUTO,
    SAMPLER_EBPF,
    SAMPLER_PROC
};

/* `cgroup_dir` is the borrowed folder that holds the jobs' cgroups. SAMPLER_EBPF loads the programs
 * once to be sure, which takes some 50 ms and every capability that the observer has. */
int monitor_new(struct loop *loop, int cgroup_dir, enum sampler_choice choice,
                struct monitor **result, struct error *error);
void monitor_free(struct monitor *monitor);
/* "ebpf" or "proc". */
const char *monitor_sampler(const struct monitor *monitor);
/* Limits on all jobs together, for sampling to enforce. Of the caller that uses most, the largest
 * job gets the event. */
void monitor_set_totals(struct monitor *monitor, const struct limits *totals);

#define DIAGNOSIS_MAX_PROCESSES 16

struct diagnosis_process {
    int32_t pid;    /* as the job sees it */
    int32_t parent; /* the listed process that waits for this one, or 0 */
    char command[64];
    char waits_for[192];
};

struct diagnosis {
    char kind[16];
    char summary[512];
    size_t process_count;
    struct diagnosis_process processes[DIAGNOSIS_MAX_PROCESSES];
};

enum limit_kind {
    LIMIT_MEMORY,
    LIMIT_PIDS,
    LIMIT_CPU_TIME
};

struct limit_breach {
    enum limit_kind kind;
    bool total; /* the limit on all jobs together */
    int64_t limit, seen;
    int64_t own; /* for a total: the job's peak of memory, or its tasks */
};

struct watch_events {
    /* The job has been quiet for a while, or what it waits for has changed kind. */
    void (*quiet)(void *owner);
    /* Progress after `quiet`. */
    void (*resumed)(void *owner);
    /* A whole window without progress: once for each quiet spell, and with a diagnosis. */
    void (*stalled)(void *owner);
    /* Once, except that memory or processes can follow CPU time. */
    void (*over_limit)(void *owner, const struct limit_breach *breach);
    /* True if watch_output() has had all that the job has printed. It must change nothing. */
    bool (*is_caught_up)(void *owner);
};

struct watch_config {
    uid_t caller; /* one caller's jobs never hold up the watching of another's */
    uint64_t cgroup_id;
    const char *cgroup_name;
    enum liveness liveness;
    int64_t stall_ms;
    int64_t period_ms;    /* if above zero, progress must be known to well within this time */
    struct limits limits; /* memory, pids and CPU time, where sampling is to enforce them */
    uint64_t stdin_inode; /* of the pipe that is its stdin, or 0 */
    bool alone;           /* it is known that no other job will ever run in its sandbox */
    bool terminal;
    bool interactive; /* a wait for input makes it quiet at once, since the owner can answer */
};

int watch_start(struct monitor *monitor, const struct watch_config *config,
                const struct watch_events *events, void *owner, struct watch **result);
void watch_end(struct watch *watch);

/* Every byte of output, in order: stream 0 is stdout and 1 is stderr. Cheap on a flood. */
void watch_output(struct watch *watch, int stream, const char *data, size_t length);
/* The job was sent input, which answers whatever it waited for. */
void watch_input(struct watch *watch);
/* While our own client is not reading the job's output, the job is not stalling. */
void watch_set_blocked(struct watch *watch, bool blocked);

/* The figures are as of the last sample. The pointers last until the loop's next turn. */
struct watch_status {
    int64_t quiet_ms;
    const struct diagnosis *diagnosis; /* NULL unless the job is quiet */
    const char *suspect;               /* NULL, or why its progress may not be real */
    int64_t io_bytes, net_bytes, memory_bytes, memory_peak, tasks;
};

struct watch_status watch_status(const struct watch *watch);
/* The most tasks that the pids controller has counted in the job's cgroup, or -1. */
int64_t watch_tasks_peak(const struct watch *watch);
