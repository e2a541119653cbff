/* What is known of a job: the facts behind its status, its result and its audit line. */
#pragma once

#include "executor/liveness/liveness.h"
#include "executor/sandbox/sandbox.h"

enum job_state {
    STATE_PENDING_APPROVAL,
    STATE_QUEUED,
    STATE_RUNNING,
    STATE_STOPPING,
    STATE_DONE,
    STATE_COUNT,
};

enum reason {
    REASON_EXITED,
    REASON_SIGNALED,
    REASON_OOM_KILLED,
    REASON_CANCELLED,
    REASON_STALLED,
    REASON_TIMED_OUT,
    REASON_SANDBOX_CAP,
    REASON_CPU_LIMIT,
    REASON_DENIED,
    REASON_FAILED_TO_START,
    REASON_COUNT,
};

extern const char *const job_state_names[STATE_COUNT];
extern const char *const reason_names[REASON_COUNT];

#define JOB_ID_LENGTH 6
#define NO_EXIT_CODE (-1)
#define NO_APPROVER (-1)

struct job_record {
    char id[JOB_ID_LENGTH + 1];
    enum job_state state;
    uid_t uid;                   /* the caller's */
    pid_t caller_pid;            /* 0 if unknown */
    const struct job_spec *spec; /* NULL if the call was refused before it had one */
    const char *tool, *profile;
    const char *command;             /* shortened, for people to read */
    const char *workspace, *sandbox; /* either may be NULL */
    bool detached;
    int64_t approver;
    int64_t timeout_ms, extensions;
    bool timeout_near;
    int held_signal;        /* one that stops it, sent before its program had started */
    struct strings clamped; /* since the start; the spec has those from before */

    /* Zero until they happen. */
    int64_t submitted_ms, started_ms, ended_ms;

    /* Final once the state is `done`. */
    enum reason reason;
    int exit_code, signal;
    struct buffer message;
    struct diagnosis *diagnosis;
    struct leftover *leftovers;
    size_t leftover_count;
    struct launch_usage usage;
    const char *sampler, *enforced_by;
};

/* The value of `enforced_by`: "cgroup", or "sampler" without the memory or the pids controller. */
const char *record_enforcer(struct controllers controllers);

int64_t record_wall_ms(const struct job_record *record);

/* The members that a result and an audit line share: how it ended, its confinement, its usage. */
void record_put_outcome(struct buffer *out, const struct job_record *record);
void record_put_confinement(struct buffer *out, const struct job_record *record);
void record_put_usage(struct buffer *out, const struct job_record *record,
                      const struct launch_usage *usage);
