/*
 * A job, from its admission to its one result.
 *
 *     pending_approval -> queued -> running -> stopping -> done
 *
 * A job is reference-counted. The host keeps it until some time after it is done; whoever needs it
 * past the loop's present turn holds it, or listens to it, which holds it too.
 */
#pragma once

#include "executor/job/account.h"
#include "executor/job/capture.h"
#include "executor/job/order.h"
#include "lib/io.h"

struct job;
struct named;

/* What a job needs beyond its spec. */
struct job_setup {
    struct named *named; /* the sandbox to run in, or NULL */
    bool detach;
    bool pipe_stdin, pipe_output[STREAM_COUNT]; /* to hand over with JOB_STARTED */
    unsigned short rows, cols;
    int64_t max_output_bytes; /* if above zero and below the spec's, replaces it */
};

/*
 * Makes a job that waits for job_begin(), and takes over the spec even on failure. Fails with
 * -ENOBUFS at one of the caller's bounds, and -ESHUTDOWN if the daemon is stopping.
 */
int job_new(struct host *host, const struct caller *caller, struct job_spec *spec,
            const struct job_setup *setup, struct job **out, struct error *error);
/* For a call that cannot run: a job that job_begin() will end at once. NULL without memory. */
struct job *job_new_refused(struct host *host, const struct caller *caller, const struct call *call,
                            enum reason reason, const char *message);
/* Has job_begin() end the job at once, as `failed_to_start`. */
void job_abort(struct job *job, const char *why);
/* Call it in the same turn, after adding listeners: events can come from inside it. */
void job_begin(struct job *job);

/* By id, whoever owns it; NULL if there is none. */
struct job *job_find(struct host *host, const char *id);
/* Walks all jobs, oldest first, starting from NULL. */
struct job *job_next(struct host *host, struct job *job);

void job_hold(struct job *job);
void job_release(struct job *job);

enum job_event {
    JOB_STARTED, /* its program was told to run; a listener may call job_take_pipes() */
    JOB_CHANGED, /* its state or its diagnosis, short of the end */
    JOB_QUIET,   /* follows the JOB_CHANGED of a new diagnosis or a reported stall */
    JOB_OUTPUT,
    JOB_INPUT_TAKEN,
    JOB_DONE,
};

/* From inside `notify`, a listener may stop listening, but must not stop another. */
struct job_listener {
    void (*notify)(struct job_listener *listener, enum job_event event);
    struct job *job;
    TAILQ_ENTRY(job_listener) link;
};

void job_listen(struct job *job, struct job_listener *listener,
                void (*notify)(struct job_listener *listener, enum job_event event));
void job_unlisten(struct job_listener *listener);

const struct job_record *job_record(const struct job *job);
/* It no longer changes once the job is done, so a worker may then read it. */
const struct capture *job_output(const struct job *job, int stream);
/* The order of its output, of which the same holds, and a cursor for reading it from `offsets`. */
const struct order *job_order(const struct job *job);
struct order_cursor job_order_cursor(const struct job *job, const uint64_t offsets[STREAM_COUNT]);
/* What is known of a job that is under way; the last usage and no diagnosis once it is done. */
struct job_progress {
    struct watch_status watch;
    struct launch_usage usage;
    bool stalled; /* for a whole window, and not killed for it */
};
struct job_progress job_progress(const struct job *job);

/* Moves the pipes that the setup asked for into `fds`: stdin, stdout, stderr, in that order. */
void job_take_pipes(struct job *job, struct passed_fds *fds);
/* True once for each quiet spell. */
bool job_take_quiet_news(struct job *job);
/* Someone has had the result, so the job need not be kept at all costs. */
void job_collect(struct job *job);

/* `why` becomes the result's message. Harmless on a job that is stopping or done. */
void job_cancel(struct job *job, const char *why);
void job_detach(struct job *job);

/* These fail with -EALREADY when the job's state does not allow them. */
int job_approve(struct job *job, uid_t approver, struct error *error);
int job_reject(struct job *job, const struct identity *approver, const char *why,
               struct error *error);
int job_extend(struct job *job, int64_t by_ms, struct error *error);
int job_signal(struct job *job, int signal, struct error *error);
int job_resize(struct job *job, unsigned short rows, unsigned short cols, struct error *error);
/* *mark is what job_input_reached() takes, to tell when these bytes have gone in. */
int job_write(struct job *job, const char *data, size_t length, bool end, uint64_t *mark,
              struct error *error);
/* 1 if the job has taken its input up to `mark`, 0 if not yet, -EPIPE if it never will. */
int job_input_reached(const struct job *job, uint64_t mark);
