/* The parameters of the methods that describe a job or a sandbox. */
#pragma once

#include "executor/rpc/method.h"

enum pipe_name {
    PIPE_STDIN,
    PIPE_STDOUT,
    PIPE_STDERR,
    PIPE_COUNT
};
extern const char *const pipe_names[];

struct job_params {
    struct call call;
    struct bytes input;
    int64_t rows, cols;

    bool notify, stream;
    int64_t pipes;

    json_t *items;

    const char *name;
    int64_t idle_timeout_ms, uid;
    bool reuse, ephemeral;

    /* Set by job_params_complete(). */
    struct named *named; /* what `sandbox` names */
    struct identity run_as;
    struct call_context context;
};

extern const struct field stream_fields[];
extern const struct field delivery_fields[]; /* how one job reports back */

/* For a method's `prepare`. */
void job_params_prepare(void *params);

/*
 * Fills in what the caller left to its circumstances, such as the workspace, and the context that
 * policy needs. Fails with -EACCES, -EINVAL, or -ENOENT for a sandbox that is not open.
 */
int job_params_complete(struct request *request, struct job_params *params, struct error *error);

int terminal_size_check(int64_t rows, int64_t cols, struct error *error);
