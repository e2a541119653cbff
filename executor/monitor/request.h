/* One request of a session's, as its handler sees it. Each requests_*.c file has some handlers. */
#pragma once

#include "executor/monitor/job.h"

struct request {
    struct executor *executor;
    struct account *account;
    struct caller *caller; /* NULL only for REQUEST_STATUS and notices */
    struct job *job;       /* what `id` names, once the caller's right to it has been checked */
    uint32_t tag;
    size_t length; /* of the message */
    struct params params;
    struct arena arena;
    struct buffer reply;
    struct passed_fds fds; /* to go with the reply */
    struct error error;
};

/* A handler returns 0 with `reply` filled in, a negative errno with `error`, or this. */
#define REPLY_LATER 1
typedef int request_handler(struct request *request);

/* Where a later reply goes. It is dropped if that session has ended by then. */
struct reply_address {
    struct account *account;
    uint64_t session;
    uint32_t tag;
};

struct reply_address request_defer(const struct request *request);
/* `result`, `body` and `error` are as a handler's. `fds` may be NULL. */
void reply_send(struct reply_address to, int result, const struct buffer *body,
                struct passed_fds *fds, const struct error *error);

/* What a call is resolved against. */
struct resolution {
    struct named *named; /* what its `sandbox` names */
    struct identity user;
    struct call_context context;
    struct error saved_fault;
};

/*
 * Fills in what the call left to its caller's circumstances, such as the workspace. Fails with
 * -EACCES, -EINVAL, or -ENOENT for a sandbox that is not open.
 */
int request_complete_call(struct request *request, struct resolution *resolution);
/* Fails with -ENOBUFS if the monitor holds too much for this caller, or is short of memory. */
int request_check_memory(struct request *request);

request_handler job_submit, job_status, job_list, job_signal, job_extend, job_detach,
    job_allow_idle, job_cancel, job_approve, job_reject, job_visit, job_stacks;
request_handler job_progressed, job_diagnose, job_abort, job_collected, job_forget;
request_handler sandbox_open_named, sandbox_close_named, sandbox_list_named;
request_handler answer_policy_list, answer_policy_get, answer_policy_explain, answer_policy_reload;
request_handler answer_grants_list, answer_grants_add, answer_grants_remove;
request_handler answer_settings_get, answer_settings_set, answer_daemon_status;
