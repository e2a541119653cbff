/* The methods that start one job. */
#include "executor/rpc/answer.h"
#include "executor/rpc/submit.h"

static void run(struct request *request, void *params)
{
    struct error error;
    struct job *job = NULL;
    int result = submit_job(request, params, 0, &job, &error);

    if (result == 0)
        result = submit_begin(request, params, job, request, &error);
    if (result < 0)
        request_fail_with(request, result, &error);
}

static void start(struct request *request, void *params)
{
    struct error error;
    struct job *job = NULL;
    int result = submit_job(request, params, 0, &job, &error);

    if (result == 0)
        result = submit_begin(request, params, job, NULL, &error);
    answer_status(request, job, result, &error);
}

const struct method run_methods[] = {
    {"job.run", "Runs a job, and answers with its result.", run, "Result",
     .fields = {job_fields, stream_fields, confinement_fields, delivery_fields},
     sizeof(struct job_params), .prepare = job_params_prepare},
    {"job.start", "Starts a job, and answers at once.", start, "Status",
     .fields = {job_fields, stream_fields, confinement_fields, delivery_fields},
     sizeof(struct job_params), .prepare = job_params_prepare},
    {0},
};
