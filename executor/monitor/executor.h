/* The parts of the monitor. monitor_main.c makes and ends them. */
#pragma once

#include <sys/queue.h>

#include "executor/protocol/messages.h"
#include "executor/sandbox/sandbox.h"
#include "policy/policy.h"

struct executor_options {
    const char *policy_file; /* NULL for the system's */
    const char *state_dir;
    const char *prefix; /* as in struct call_context */
    struct sampling sampling;
    bool lasting; /* it serves a socket, so results are to outlive it */
};

struct executor_counters {
    int64_t jobs_accepted, jobs_refused;
    int64_t jobs_finished[REASON_COUNT];
    int64_t jobs_in_state[STATE_COUNT];
    int64_t jobs_unrecorded; /* done, but their sessions have yet to count their output */
    uint64_t output_bytes;
    int64_t policy_reloads, policy_reloads_failed;
    int64_t connections;
};

struct account;

struct executor {
    struct loop *loop;
    struct executor_options options;
    struct policy *policy;
    struct settings *settings;
    struct saved_grants *saved_grants;
    struct sandboxes *sandboxes;
    struct watches *watches;
    struct store *store;
    struct journal *journal;
    struct audit *audit;
    struct queue *queue;
    int (*ensure_session)(struct account *account, struct error *error);
    struct id_table jobs;
    uint32_t next_id_number, last_connection;
    int64_t last_serial;
    LIST_HEAD(, account) accounts;
    TAILQ_HEAD(, named) named;
    struct executor_counters counters;
    struct slots slots;
    int64_t started_ms;
    bool stopping;
};

/* Puts executor->policy into force. */
int executor_apply_policy(struct executor *executor, struct error *error);
/* Loads the policy again, all or nothing. On failure, `report` lists the mistakes. */
int executor_reload(struct executor *executor, struct buffer *report);
