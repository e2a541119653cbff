/*
 * The observer's state, shared by its files. It has one thread, which may block on the daemon and
 * never on a job: whatever a job could hold up is an errand.
 */
#pragma once

#include "executor/observer/errand.h"
#include "executor/observer/flow.h"
#include "executor/observer/sampler.h"
#include "lib/alloc.h"

#define NEVER INT64_MAX
#define READ_PATIENCE_MS 1500     /* for the errands that a verdict waits for */
#define WEIGHING_PAUSE_MIN_MS 100 /* between walks of a job's page tables */

struct footprint {
    int64_t tasks;
    /* Sums over its processes, which count a page once for each that maps it. */
    int64_t private_bytes, swapped_bytes, shared_bytes;
    int64_t least_bytes;   /* the private pages of the largest process alone */
    int64_t stored_bytes;  /* in temporary files, memfds and System V segments, mapped or not */
    int64_t weighed_bytes; /* all that, with each page counted once; 0 if that is not known */
    int64_t peak_bytes;
};

/* The sample that is being taken. The job gets no other while this one waits for an errand. */
struct draft {
    bool open;
    bool asked;            /* a diagnosis is to follow it */
    bool may_have_written; /* a file changed in a way that a write would explain */
    struct activity activity;
    struct census_change change;
};

/* A job that is being watched. */
struct subject {
    struct sampled_job job;
    int64_t sampled_ms, next_sample_ms;
    struct question question; /* its `at_ms` is NEVER unless it has yet to be taken up */
    struct errand_requests errands;
    struct draft draft;

    /* As of the last sample. */
    struct census census;
    struct job_events events;
    struct flow_memory flow;
    int64_t cpu_us, throttled_us;
    int64_t listed_ms;
    int64_t exec_ms, earlier_exec_ms; /* the last two samples that saw a program start */
    int64_t io_bytes, net_bytes;
    unsigned runnable_streak;

    /* As of the last look at its descriptors. */
    struct terrain terrain;
    int64_t looked_ms, private_packets;
    bool look_due; /* it has run since */
    bool look_failed;

    /* The guard's. */
    struct footprint footprint;
    struct ledger ledger;
    int64_t weighed_cpu_us, weighed_shmem; /* its CPU time and the machine's shared memory, then */
    bool stores_due;                       /* its stores matter to a limit, and may have changed */
    int64_t next_weighing_ms, weighing_since_ms, next_cpu_check_ms;
    bool doomed; /* it has been reported for memory or processes, and is being killed */
};

/* Watches the machine's own totals, which cost little, to know when the jobs' need a look. */
struct guard {
    struct limits totals;
    bool total_spares_swap;
    bool total_is_near; /* stores that have not been measured could take the jobs past it */
    int64_t cpus;
    int64_t next_ms;
    int64_t host_tasks, host_bytes;
    int64_t tasks_gained, bytes_gained; /* since every job was last measured */
};

struct observer {
    int cgroup_dir;
    struct sampler *sampler;
    struct subject **subjects; /* by slot */
    size_t slot_count, subject_count;
    struct errand *errands; /* those that are out */
    struct guard guard;
    int64_t next_pass_ms;
    int64_t count_local_until_ms;
    struct buffer outbox;
    int send_status;
};

#define FOR_EACH_SUBJECT(subject, observer)                                                        \
    for (struct subject **slot_ = (observer)->subjects, *(subject);                                \
         slot_ < (observer)->subjects + (observer)->slot_count; slot_++)                           \
        if (((subject) = *slot_))

/* observer.c */
struct subject *observer_find(const struct observer *observer, struct watch_id id);
void observer_report(struct observer *observer, const void *report, size_t bytes);

/* subject.c */
/* Begins a sample, which is reported once the errands that it needs are over. */
void subject_sample(struct observer *observer, struct subject *subject, int64_t now_ms);
/* Completes it. `looked` says whether the processes' holdings are of this sample. */
void subject_judge(struct observer *observer, struct subject *subject, bool looked);
/* The age by which a program has read its libraries and opened what it means to keep. */
int64_t subject_settle_ms(const struct subject *subject);

/* look.c */
/* True if a look could show something that the last did not. */
bool look_is_stale(const struct subject *subject);
/* True if the sample that is being taken needs one. */
bool look_is_needed(const struct subject *subject);

/* guard.c */
void guard_set_totals(struct guard *guard, const struct limits *totals);
void guard_measure(const struct observer *observer, struct subject *subject,
                   struct task_list tasks);
void guard_note_peak(const struct observer *observer, struct subject *subject);
/* True if the jobs may have grown past a limit since they were last measured. */
bool guard_is_alarmed(struct observer *observer, int64_t now_ms);
void guard_measure_all(struct observer *observer);
/* Reports the limits that are exceeded, and sets the time of the next check. */
void guard_enforce(struct observer *observer, int64_t now_ms);
/* True if with that much stored, the job or all jobs together may be past a limit on memory. */
bool guard_is_in_doubt(const struct observer *observer, const struct subject *subject,
                       int64_t stored_bytes);
/* The most that the job can use, the best estimate, and what it certainly uses, which alone kills.
 */
int64_t guard_possible_bytes(const struct subject *subject);
int64_t guard_memory_bytes(const struct subject *subject);
int64_t guard_proven_bytes(const struct subject *subject);
