/* The observer's state, shared by its files. It has one thread, and may block on the daemon. */
#pragma once

#include "executor/liveness/observer/flow.h"
#include "executor/liveness/observer/sampler.h"

#define NEVER INT64_MAX

enum errand_type {
    ERRAND_DIAGNOSE,
    ERRAND_WEIGH,
    ERRAND_TYPES,
};

struct footprint {
    int64_t tasks;
    int64_t most_bytes;    /* with shared pages counted once for each process */
    int64_t least_bytes;   /* of the largest process alone */
    int64_t weighed_bytes; /* with shared pages counted once; 0 if that is not known */
    int64_t peak_bytes;
};

struct subject {
    struct sampled_job job;
    int64_t sampled_ms, next_sample_ms;
    struct question question;   /* its `at_ms` is NEVER unless it has yet to be taken up */
    bool errands[ERRAND_TYPES]; /* wanted, and not yet started */

    /* As of the last sample. */
    struct census census;
    struct job_events events;
    struct terrain terrain;
    struct flow_memory flow;
    int64_t cpu_us, throttled_us;
    int64_t listed_ms, looked_ms;
    int64_t exec_ms, earlier_exec_ms; /* the last two samples that saw a program start */
    int64_t private_packets;
    int64_t io_bytes, net_bytes;
    unsigned runnable_streak;
    bool look_due; /* it has run since its descriptors were looked at */

    struct footprint footprint;
    int64_t next_weighing_ms, weighing_since_ms, next_cpu_check_ms;
    bool breached;
};

/* Reads that can hang are made by a child, for one batch of jobs after another. */
struct errand {
    int channel, child; /* -1 when idle */
    struct watch_id *batch;
    size_t count, done;
    int64_t deadline_ms;
};

/* Watches the machine's own totals, which cost little, to know when the jobs' need a look. */
struct guard {
    struct limits totals;
    int64_t cpus;
    int64_t next_ms;
    int64_t host_tasks, host_bytes;
    int64_t tasks_gained, bytes_gained; /* since every job was last measured */
};

struct observer {
    int cgroup_dir;
    struct sampler *sampler;
    struct subject **subjects; /* by slot */
    size_t slot_count;
    struct errand errands[ERRAND_TYPES];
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

struct subject *observer_find(const struct observer *observer, struct watch_id id);
void observer_report(struct observer *observer, const void *report, size_t bytes);

/* subject.c */
void subject_sample(struct observer *observer, struct subject *subject, int64_t now_ms);
/* From cpu.stat. `throttled_us` may be NULL. Negative if the cgroup is gone. */
int64_t subject_cpu_us(const struct observer *observer, const struct subject *subject,
                       int64_t *throttled_us);
int subject_diagnose(const struct subject *subject, struct diagnosis_report *report);
/* `report` is NULL if the diagnosis hung or failed. */
void subject_diagnosed(struct observer *observer, struct subject *subject,
                       struct diagnosis_report *report);

/* guard.c */
void guard_measure(struct subject *subject, struct task_list tasks);
/* True if the jobs may have grown past a limit since they were last measured. */
bool guard_is_alarmed(struct observer *observer, int64_t now_ms);
void guard_measure_all(struct observer *observer);
/* Reports the limits that are exceeded, and sets the time of the next check. */
void guard_enforce(struct observer *observer, int64_t now_ms);
int64_t guard_memory_bytes(const struct subject *subject);
int64_t guard_weigh(const struct observer *observer, const struct subject *subject);
/* `bytes` is negative if the weighing hung or failed. */
void guard_weighed(struct subject *subject, int64_t bytes);

/* errand.c */
void errand_start(struct observer *observer, enum errand_type type);
/* Takes the answers that have come, and gives up on one that is overdue. */
void errand_continue(struct observer *observer, enum errand_type type);
void errand_stop(struct errand *errand);
