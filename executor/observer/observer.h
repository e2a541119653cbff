/*
 * The observer's state, shared by its files. It has one thread, which may block on the daemon and
 * never on a job: a read that a job can block runs in a probe (probe.h).
 */
#pragma once

#include "executor/observer/commands.h"
#include "executor/observer/flow.h"
#include "executor/observer/folders.h"
#include "executor/observer/look.h"
#include "executor/observer/probe.h"
#include "executor/observer/sampler.h"
#include "lib/alloc.h"

#define NEVER INT64_MAX
#define PROBE_TIMEOUT_MS 1500 /* for the probes that a verdict waits for */
#define TRAFFIC_MEMORY 4
#define PSS_PAUSE_MIN_MS 100 /* between walks of a job's page tables */

struct footprint {
    int64_t tasks;
    /* Sums over its processes, which count a page once for each that maps it. */
    int64_t private_bytes, swapped_bytes, shared_bytes;
    int64_t least_bytes;  /* the private pages of the largest process alone */
    int64_t stored_bytes; /* in temporary files, memfds and System V segments, mapped or not */
    int64_t pss_bytes;    /* all that, with each page counted once; 0 if unknown */
    int64_t peak_bytes;
};

/* The sample in progress. The job gets no other while this one waits for a probe. */
struct draft {
    bool open;
    bool asked;            /* a diagnosis is to follow it */
    bool may_have_written; /* a file changed in a way that a write would explain */
    int64_t net_bytes;
    struct activity activity;
    struct task_changes change;
};

/* A job that is being watched. */
struct watched_job {
    struct sampled_job sampled;
    int64_t sampled_ms, next_sample_ms;
    struct question question; /* its `at_ms` is NEVER unless it has yet to be taken up */
    struct probe_requests probes;
    bool stacks_asked; /* they are read after a sample, which is taken at once */
    struct draft draft;

    /* As of the last sample. */
    struct task_table tasks;
    struct job_events events;
    struct commands commands;
    struct flow_memory flow;
    struct look look;
    int64_t cpu_us, throttled_us;
    int64_t cpu_reading_us;        /* as members_cpu_us() gave it */
    int64_t lost_us, shortfall_us; /* what has dropped out of that, for good and perhaps not */
    int64_t listed_ms;
    int64_t exec_ms, earlier_exec_ms; /* the last two samples that saw a program start */
    int64_t io_bytes, net_bytes;
    unsigned runnable_streak;

    /* As of its last descriptor snapshots. */
    struct mount_classes mounts;
    struct packet_counts packets;
    int64_t snapshot_ms;
    int64_t traffic_bytes[TRAFFIC_MEMORY]; /* a ring of the last small amounts */
    unsigned traffic_count;
    int64_t searched_ms; /* its folders */
    enum folder_finding folders;
    bool relayed;      /* since the last snapshot, so those packets may have gone nowhere */
    bool snapshot_due; /* it has run since */
    bool snapshot_failed;

    /* For sampled_limits.c. */
    struct footprint footprint;
    struct ledger ledger;
    int64_t pss_cpu_us, pss_shmem; /* its CPU time and the machine's shared memory, then */
    bool stores_due;               /* `stored_bytes` matters to a limit, and may have changed */
    int64_t next_pss_ms, pss_since_ms, next_cpu_check_ms;
    bool doomed; /* it has been reported for memory or processes, and is being killed */
};

/* How much more the machine can grow before some limit may have been passed. */
struct headroom {
    int64_t tasks, bytes; /* NEVER if there is no limit */
};

/* The machine's totals, which are cheap to read, say when the jobs must be measured. */
struct sampled_limits {
    struct limits totals;
    bool total_spares_swap;
    bool total_is_near; /* stores that have not been measured could take the jobs past it */
    int64_t cpus;
    int64_t next_ms;
    /* As of the last sampled_limits_enforce(). */
    struct headroom headroom;
    int64_t possible_bytes;
    int64_t enforce_ms; /* when that is due again, even if no job has changed */
    int64_t host_tasks, host_bytes;
    int64_t tasks_gained, bytes_gained; /* since every job was last measured */
};

struct observer {
    int cgroup_dir; /* -1 if jobs have no cgroups */
    struct sampler *sampler;
    struct watched_job **jobs; /* by slot */
    size_t slot_count, job_count;
    struct probe *probes; /* those that are running */
    struct sampled_limits limits;
    int64_t next_pass_ms;
    /* Most wake-ups only look at the machine's totals, and then no job is visited. */
    bool jobs_changed;
    int64_t first_due_ms;
    int64_t count_local_until_ms;
    struct look_budget look_budget;
    size_t open_looks;
    int64_t look_until_ms;
    bool reading_calls;
    struct buffer outbox;
    int send_status;
};

#define FOR_EACH_WATCHED_JOB(job, observer)                                                        \
    for (struct watched_job **slot_ = (observer)->jobs, *(job);                                    \
         slot_ < (observer)->jobs + (observer)->slot_count; slot_++)                               \
        if (((job) = *slot_))

/* observer.c */
struct watched_job *observer_find(const struct observer *observer, struct watch_id id);
void observer_report(struct observer *observer, const void *report, size_t bytes);

/* watched_job.c */
/* Begins a sample, which is reported once the probes that it needs have answered. */
void watched_job_sample(struct observer *observer, struct watched_job *job, int64_t now_ms);
/* Completes and reports it. `fresh_snapshots`: they were taken for this sample. */
void watched_job_judge(struct observer *observer, struct watched_job *job, bool fresh_snapshots);
/* True if it has used no CPU since its last sample. */
bool watched_job_is_still(const struct observer *observer, const struct watched_job *job);
/* The age by which a program has read its libraries and opened what it means to keep. */
int64_t watched_job_settle_ms(const struct watched_job *job);

/* looks.c */
void looks_set(struct observer *observer, struct watched_job *job, bool wanted);
/* Adds what its look has gathered to the sample in progress. */
void looks_sample(struct observer *observer, struct watched_job *job, bool files_changed);
/* Starts or stops the reading of system calls, as the jobs need and the budget allows. */
void looks_pace(struct observer *observer, int64_t now_ms);

/* snapshot_probe.c */
/* True if new descriptor snapshots could differ from the last. */
bool snapshot_is_stale(const struct watched_job *job);
/* True if the sample in progress shows a job that is plainly alive, or has just ended. */
bool snapshot_is_needless(const struct watched_job *job);
/* True if the sample in progress needs new ones. */
bool snapshot_is_needed(const struct observer *observer, const struct watched_job *job);

/* sampled_limits.c */
void sampled_limits_set_totals(struct sampled_limits *limits, const struct limits *totals);
void footprint_measure(const struct observer *observer, struct watched_job *job,
                       struct task_list tasks);
void footprint_note_peak(const struct observer *observer, struct watched_job *job);
/* True if the jobs may have grown past a limit since they were last measured. */
bool sampled_limits_at_risk(struct observer *observer, int64_t now_ms);
void sampled_limits_measure_all(struct observer *observer);
/* Reports the limits that are exceeded. */
void sampled_limits_enforce(struct observer *observer, int64_t now_ms);
/* Sets the time of the next check. */
void sampled_limits_pace(struct sampled_limits *limits, int64_t now_ms);
/* True if with that much stored, the job or all jobs together may be past a limit on memory. */
bool sampled_limits_in_doubt(const struct observer *observer, const struct watched_job *job,
                             int64_t stored_bytes);
/* A job's memory: an upper bound, the best estimate, and the lower bound that limits act on. */
int64_t footprint_possible_bytes(const struct watched_job *job);
int64_t footprint_memory_bytes(const struct watched_job *job);
int64_t footprint_proven_bytes(const struct watched_job *job);
