/*
 * What the monitor knows of a job: the facts behind its status, its result and its audit line. The
 * job's session has a copy, and the journal stores it. It holds nothing of the job's output.
 */
#pragma once

#include "executor/liveness/diagnosis.h"
#include "policy/spec.h"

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

enum {
    STREAM_STDOUT,
    STREAM_STDERR,
    STREAM_COUNT
};

extern const char *const job_state_names[], *const reason_names[], *const stream_names[];

#define JOB_ID_LENGTH 6
#define JOB_ID_BYTES 8
#define ID_TABLE_TREES                                                                             \
    1021 /* every sample of every job is a lookup, so each tree is kept shallow */

/* What does not apply is NULL or zero, or FIELD_UNSET where that is said. */
struct job_record {
    const char *id; /* first, as the key of a struct id_table */
    int64_t state;
    int64_t uid, caller_pid;
    const char *tool, *profile, *user;
    const char *rule;    /* what admitted the call, or why policy refused it */
    const char *command; /* shortened, for people to read */
    const char *workspace, *sandbox;
    const char *grants;                      /* as options, shortened */
    int64_t sandbox_mode, network, approver; /* or FIELD_UNSET */
    bool detached, pty;

    int64_t timeout_ms, extensions, stall_ms, cap_ms;
    int64_t memory_bytes, pids, cpu_millis, cpu_time_ms, max_output_bytes, max_result_chars;
    struct strings clamped;
    const char *sampler, *enforced_by, *killed_by, *guards;
    bool rootless;

    int64_t submitted_ms, started_ms, ended_ms; /* of one boot: only their differences last */
    int64_t ended_at_ms;                        /* since the epoch */
    int64_t cpu_ms, memory_peak, oom_kills;
    const char *changes; /* a JSON object */
    const char *blocked; /* a JSON array */
    int64_t blocked_omitted;
    const char *published, *destinations; /* JSON arrays */
    int64_t destinations_omitted;
    int64_t output_bytes[STREAM_COUNT]; /* as the session last reported */

    /* Final once the state is `done`. */
    int64_t reason, signal;
    int64_t exit_code; /* or FIELD_UNSET */
    const char *message;
    const char *leftovers; /* a JSON array */
    struct diagnosis_text {
        const char *kind, *summary;
        const char *processes; /* a JSON array */
        const char *stacks;
    } diagnosis;
    const char *suspect; /* while it runs, or if a timeout or the cap ended it */
    bool audited, collected;

    /* The rest is not stored. */
    int64_t serial; /* orders jobs by age */
    bool stdin_open, merge_output, timeout_near, stalled;
    int64_t max_spool_bytes, liveness, on_stall;
    int64_t period_ms; /* if above zero, progress must be known to well within this time */
    int64_t quiet_ms, io_bytes, net_bytes, memory_now, tasks;
    int64_t main_status; /* FIELD_UNSET, until only its kept leftovers are running */
    bool unwatched;      /* and `suspect` says why */
};

/* What the journal stores, by the names that it has there. */
extern const struct field *const stored_record_tables[];

void record_pack(const struct job_record *record, struct buffer *out);
/* Takes one from the front of `in`, whose bytes its strings then point into. */
bool record_unpack(struct job_record *record, struct bytes *in, struct arena *arena);
/* Moves its strings into a new arena, and frees what `arena` held. */
void record_rehome(struct job_record *record, struct arena *arena);

/* The strings go into `arena`. A NULL diagnosis gives NULL strings. */
struct diagnosis_text record_diagnosis(const struct diagnosis *diagnosis, struct arena *arena);
/* The sentence for an enum suspicion, and then `summary` if there is one; or NULL. */
const char *record_suspect(int64_t suspicion, const char *summary, struct arena *arena);
int64_t record_wall_ms(const struct job_record *record);

/* The members that a result and an audit line share: how it ended, its confinement, its usage. */
void record_put_outcome(struct buffer *out, const struct job_record *record);
void record_put_confinement(struct buffer *out, const struct job_record *record);
void record_put_usage(struct buffer *out, const struct job_record *record);

/* Finds records by id. A zeroed struct is empty. */
struct id_table {
    void *trees[ID_TABLE_TREES];
};

void id_table_add(struct id_table *table, struct job_record *record);
struct job_record *id_table_find(const struct id_table *table, const char *id);
void id_table_remove(struct id_table *table, const struct job_record *record);
