/*
 * Has the observer sample jobs, and passes its samples and diagnoses on to their sessions, which
 * reach the verdicts. The observer starts once a job has lived a while. No event is delivered from
 * inside a call, and an owner may end its watch from inside one.
 */
#pragma once

#include "executor/protocol/link.h"
#include "executor/protocol/messages.h"

struct watches;
struct watch;

/*
 * `cgroup_dir` is the borrowed folder that holds the jobs' cgroups, or -1. SAMPLER_EBPF loads the
 * programs once to be sure, which takes some 50 ms and every capability that the observer has.
 */
int watches_new(struct loop *loop, int cgroup_dir, struct sampling sampling,
                struct watches **result, struct error *error);
void watches_free(struct watches *watches);
/* "ebpf" or "proc". */
const char *watches_sampler(const struct watches *watches);
/*
 * Limits on all jobs together, for sampling to enforce. Of the caller that uses most, the largest
 * job gets the event.
 */
void watches_set_totals(struct watches *watches, const struct limits *totals);

struct watch_owner {
    const struct job_record *record;
    struct link *session;
    /* Once, except that memory or processes can follow CPU time. */
    void (*over_limit)(struct watch_owner *owner, const struct limit_breach *breach);
    /* Before anyone sees the diagnosis. */
    void (*reword)(struct watch_owner *owner, struct diagnosis *diagnosis);
    const void *named; /* the named sandbox that it runs in, or NULL */
};

/* Fills in the times and the ledger of `terms`. */
struct watch *watch_start(struct watches *watches, struct watch_terms terms,
                          struct watch_owner *owner);
void watch_end(struct watch *watch);
/*
 * The job has used the proxy. `bytes` of its own have reached a server, which is progress; with 0
 * it has only looked a name up or tried to connect, which is not.
 */
void watch_relayed(struct watch *watch, int64_t bytes);
/* Asks for a diagnosis. Only one question is passed on for each sample. */
void watch_ask(struct watch *watch, struct question question);
/* Whether to read its system calls. Only one change is passed on for each sample. */
void watch_look(struct watch *watch, bool wanted);

struct stacks_waiter {
    /* It must leave the list. `stacks` is NULL if the watch has ended. */
    void (*answered)(struct stacks_waiter *waiter, const char *stacks);
    LIST_ENTRY(stacks_waiter) entry;
};

/* Has the job's stacks read. */
void watch_read_stacks(struct watch *watch, struct stacks_waiter *waiter);

struct watch_status {
    struct gauges gauges;              /* of the last sample */
    const struct diagnosis *diagnosis; /* the last, or NULL */
    int64_t observed_to_ms;            /* time after this is not known to have been quiet */
    const char *trouble;               /* NULL, or why it is not being watched */
};

struct watch_status watch_status(const struct watch *watch);
/* The most tasks that the pids controller has counted in the job's cgroup, or -1. */
int64_t watch_tasks_peak(const struct watch *watch);
