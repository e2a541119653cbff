/* What the methods that work on one job share. */
#pragma once

#include "executor/job/job.h"
#include "executor/rpc/method.h"

/* The parameters of each such method start with `const char *id`. */
extern const struct field id_fields[];

/* True if the caller owns the job, is root, or may approve it and it awaits that. */
bool answer_may_see(const struct connection *connection, const struct job *job);

/* The same words whether the job is someone else's or nobody's. */
void answer_no_job(struct request *request, const char *id);

/* The job, if the caller owns it or is root. Otherwise fails the request, and gives NULL. */
struct job *answer_find_job(struct request *request, const char *id);

/* Answers with the job's status, or if `result` is negative with the error. */
void answer_status(struct request *request, struct job *job, int result, const struct error *error);

/* A request that is answered on some later event of a job. It lives in the request's arena. */
struct pending {
    struct request *request;
    struct job_listener listener;
    struct timer timer;
    void (*put)(struct pending *pending, struct buffer *out);
};

/* `size` is that of a struct that starts with struct pending. On NULL the request has failed. */
void *pending_new(struct request *request, size_t size, struct job *job,
                  void (*notify)(struct job_listener *listener, enum job_event event),
                  void (*put)(struct pending *pending, struct buffer *out));
/* Answers with an object of the members that `put` writes, as soon as the client can take it. */
void pending_answer(struct pending *pending);
/* Stops listening, for a request that is about to fail. */
void pending_release(struct pending *pending);
