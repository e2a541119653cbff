/* The methods that look at a job or steer it, and answer at once. */
#include "executor/rpc/answer.h"
#include "executor/rpc/encode_list.h"
#include "executor/rpc/params.h"
#include "lib/signals.h"

struct steering {
    const char *id;
    const char *signal, *message;
    int64_t by_ms, rows, cols;
    bool all;
};

#define STEER(name, type, member, ...) FIELD(name, type, struct steering, member, __VA_ARGS__)

static void status(struct request *request, void *params)
{
    const char *id = ((struct steering *)params)->id;
    struct job *job = job_find(request->host, id);

    if (job && answer_may_see(request->tie.connection, job))
        answer_status(request, job, 0, NULL);
    else
        answer_no_job(request, id);
}

static void list(struct request *request, void *params)
{
    struct buffer *out = request_begin(request);

    json_put_array(out, "jobs");
    if (request_recipient(request))
        encode_list(request_recipient(request), ((struct steering *)params)->all);
    json_end_array(out);
    request_end(request);
}

/* Finds the job, acts on it, and answers with its status. */
static void steer(struct request *request, const struct steering *params,
                  int (*act)(struct job *job, const struct steering *params, struct error *error))
{
    struct job *job = answer_find_job(request, params->id);
    struct error error;

    if (job)
        answer_status(request, job, act(job, params, &error), &error);
}

static int resize_job(struct job *job, const struct steering *params, struct error *error)
{
    int result = terminal_size_check(params->rows, params->cols, error);

    if (result < 0)
        return result;
    return job_resize(job, (unsigned short)params->rows, (unsigned short)params->cols, error);
}

static void resize(struct request *request, void *params)
{
    steer(request, params, resize_job);
}

static int signal_job(struct job *job, const struct steering *params, struct error *error)
{
    int number = signal_parse(params->signal);

    if (number < 0)
        return error_set(error, EINVAL, "signal: \"%.100s\" is no signal; try \"SIGINT\"",
                         params->signal);
    return job_signal(job, number, error);
}

static void send_signal(struct request *request, void *params)
{
    steer(request, params, signal_job);
}

static int extend_job(struct job *job, const struct steering *params, struct error *error)
{
    return job_extend(job, params->by_ms, error);
}

static void extend(struct request *request, void *params)
{
    steer(request, params, extend_job);
}

static void detach(struct request *request, void *params)
{
    struct job *job = answer_find_job(request, ((struct steering *)params)->id);

    if (!job)
        return;
    job_detach(job);
    answer_status(request, job, 0, NULL);
}

static void cancel(struct request *request, void *params)
{
    struct job *job = answer_find_job(request, ((struct steering *)params)->id);
    struct error why;

    if (!job)
        return;
    error_set(&why, 0, "cancelled at the request of %s", request->caller->identity.name);
    job_cancel(job, why.message);
    answer_status(request, job, 0, NULL);
}

static struct job *find_to_settle(struct request *request, const char *id)
{
    struct job *job = job_find(request->host, id);

    if (!policy_may_approve(request->host->policy, &request->caller->identity))
        request_fail(request, RPC_FORBIDDEN,
                     "only root and the policy's `approvers` may approve or reject a job");
    else if (!job || !answer_may_see(request->tie.connection, job))
        answer_no_job(request, id);
    else
        return job;
    return NULL;
}

static void approve(struct request *request, void *params)
{
    struct job *job = find_to_settle(request, ((struct steering *)params)->id);
    struct error error;

    if (job)
        answer_status(request, job, job_approve(job, request->caller->identity.uid, &error),
                      &error);
}

static void reject(struct request *request, void *decoded)
{
    const struct steering *params = decoded;
    struct job *job = find_to_settle(request, params->id);
    struct error error;

    if (job)
        answer_status(request, job,
                      job_reject(job, &request->caller->identity, params->message, &error), &error);
}

static const struct field list_fields[] = {
    STEER("all", FIELD_BOOL, all, "Include the finished jobs that are still kept."),
    {0},
};

static const struct field resize_fields[] = {
    STEER("rows", FIELD_COUNT, rows, "The terminal's height.", .required = true),
    STEER("cols", FIELD_COUNT, cols, "The terminal's width.", .required = true),
    {0},
};

static const struct field signal_fields[] = {
    STEER("signal", FIELD_WORD, signal, "A name, such as SIGINT, or a number.", .required = true),
    {0},
};

static const struct field extend_fields[] = {
    STEER("by", FIELD_DURATION, by_ms, "How much later the timeout should be.", .required = true),
    {0},
};

static const struct field reject_fields[] = {
    STEER("message", FIELD_STRING, message, "Why, for the job's result."),
    {0},
};

#define STEERING(...) .fields = {__VA_ARGS__}, .params_size = sizeof(struct steering)

const struct method job_methods[] = {
    {"job.status", "A job's state, progress and diagnosis.", status, "Status", STEERING(id_fields)},
    {"job.list", "The caller's jobs, oldest first.", list, "Jobs", STEERING(list_fields)},
    {"job.resize", "Sets the size of a job's terminal.", resize, "Status",
     STEERING(id_fields, resize_fields)},
    {"job.signal", "Signals every process of a job.", send_signal, "Status",
     STEERING(id_fields, signal_fields)},
    {"job.extend", "Gives a job more time, within its tool's bound.", extend, "Status",
     STEERING(id_fields, extend_fields)},
    {"job.detach", "Lets a job outlive its connection.", detach, "Status", STEERING(id_fields)},
    {"job.cancel", "Starts to stop a job.", cancel, "Status", STEERING(id_fields)},
    {"job.approve", "Lets a job that awaits approval run.", approve, "Status", STEERING(id_fields)},
    {"job.reject", "Denies a job that awaits approval.", reject, "Status",
     STEERING(id_fields, reject_fields)},
    {0},
};
