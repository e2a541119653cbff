/* From a request's parameters to a job under way. */
#pragma once

#include "executor/job/job.h"
#include "executor/rpc/params.h"

/*
 * Makes the job; `max_output_bytes` is as in job_setup. A call that policy refuses makes a job too,
 * so that it has a result and an audit line.
 */
int submit_job(struct request *request, struct job_params *params, int64_t max_output_bytes,
               struct job **job, struct error *error);
/* Makes a job that ends at once, with the message in `error`. */
int submit_refused(struct request *request, const struct job_params *params, enum reason reason,
                   struct job **job, struct error *error);
/* Ties the job to its connection and sets it going. `to_answer` is as in follow_options. */
int submit_begin(struct request *request, const struct job_params *params, struct job *job,
                 struct request *to_answer, struct error *error);
