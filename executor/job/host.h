/* Everything that the daemon needs to run jobs, from its start to its stop. */
#pragma once

#include <sys/queue.h>

#include "executor/job/record.h"
#include "executor/liveness/liveness.h"
#include "policy/policy.h"

struct host_options {
    const char *policy_file; /* NULL for the system's */
    const char *state_dir;
    enum sampler_choice sampler;
};

struct host_counters {
    int64_t jobs_accepted, jobs_refused;
    int64_t jobs_finished[REASON_COUNT];
    int64_t jobs_in_state[STATE_COUNT];
    int64_t output_bytes;
    int64_t policy_reloads, policy_reloads_failed;
};

struct host {
    struct loop *loop;
    struct host_options options;
    struct policy *policy;
    struct settings *settings;
    struct sandboxes *sandboxes;
    struct monitor *monitor;
    struct audit *audit;
    struct queue *queue;
    struct registry *registry;
    LIST_HEAD(, account) accounts;
    TAILQ_HEAD(, named) named;
    struct host_counters counters;
    struct slots slots;
    int64_t started_ms;
    bool stopping;
};

/* On failure, `report` says why in one or more lines, and *out is still to be stopped. */
int host_open(struct loop *loop, const struct host_options *options, struct host **out,
              struct buffer *report);

/* Loads the policy again, all or nothing. On failure, `report` lists the mistakes. */
int host_reload(struct host *host, struct buffer *report);

/* Refuses new jobs, cancels every job and closes every named sandbox. */
void host_stop(struct host *host);
/* True while a job or a named sandbox has not ended. */
bool host_is_busy(const struct host *host);
/* Once it is no longer busy, and before host_free(): lets the launcher and the observer go. */
void host_dismiss_helpers(struct host *host);
void host_free(struct host *host);
