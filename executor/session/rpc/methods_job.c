/* The methods that look at a job or steer it, for which the monitor has the last word. */
#include "executor/session/rpc/encode.h"
#include "executor/session/rpc/visit.h"
#include "executor/session/updates.h"
#include "lib/signals.h"

/* Brings the session's own job up to date, or gives another caller's. It is held either way. */
static struct job *take_record(struct session *session, struct bytes *reply)
{
    struct job *news = job_unpack(session, reply),
               *job = session_find_job(session, news->record.id);

    if (!job)
        return news;
    job_hold(job);
    update_record(job, news, false);
    return job;
}

static void put_status(struct request *request, struct buffer *out)
{
    encode_status(out, request->listener.job, true);
}

static void status_replied(struct request *request, struct bytes reply, struct passed_fds *fds)
{
    struct session *session = request->session;
    struct job *job = take_record(session, &reply);
    bool is_foreign = job->record.uid != session->setup.caller_uid;
    struct error error;

    (void)fds;
    job_listen(job, &request->listener, NULL);
    if (!is_foreign && !session_find_job(session, job->record.id))
        request_fail_with(request, refuse_job(job->record.id, &error), &error);
    /* What an approver decides on never comes from the session that wants the approval. */
    else if (is_foreign && request->method->asks == REQUEST_STATUS &&
             session->setup.caller_uid == 0 && job->record.state >= STATE_RUNNING)
        visit_job(request);
    else
        request_answer(request, put_status);
    job_release(job);
}

static void steer(struct request *request)
{
    request_ask(request, request->method->asks, &request->params.common, status_replied);
}

static void status(struct request *request)
{
    struct job *job = session_find_job(request->session, request->params.common.id);

    if (job && job_is_done(job)) {
        encode_status(request_begin(request), job, true);
        request_end(request);
        return;
    }
    request_keep_line(request);
    steer(request);
}

static void cancel(struct request *request)
{
    transfer_abandon(session_find_job(request->session, request->params.common.id));
    steer(request);
}

static void send_signal(struct request *request)
{
    request->params.common.signal = signal_parse(request->params.signal);
    if (request->params.common.signal < 0)
        request_fail(request, RPC_INVALID_PARAMS, "signal: \"%.100s\" is no signal; try \"SIGINT\"",
                     request->params.signal);
    else
        steer(request);
}

static int compare_ages(const void *a, const void *b)
{
    int64_t first = (*(struct job *const *)a)->record.serial;
    int64_t second = (*(struct job *const *)b)->record.serial;

    return (first > second) - (first < second);
}

/* The request's state is a buffer of the jobs that it holds. */
static void release_listed(struct request *request)
{
    struct buffer *held = request->state;

    for (size_t i = 0; i < held->length / sizeof(struct job *); i++)
        job_release(((struct job **)held->data)[i]);
    buffer_free(held);
}

static void put_list(struct request *request, struct buffer *out)
{
    struct buffer *held = request->state;
    struct job *job, **jobs;
    size_t count;

    TAILQ_FOREACH (job, &request->session->jobs, age) {
        if (job_is_done(job) && !request->params.common.all)
            continue;
        job_hold(job);
        buffer_append(held, &job, sizeof(struct job *));
    }
    jobs = (struct job **)held->data;
    count = held->length / sizeof(struct job *);
    if (count)
        qsort(jobs, count, sizeof(struct job *), compare_ages);
    json_put_array(out, "jobs");
    for (size_t i = 0; i < count; i++) {
        json_put_object(out, NULL);
        encode_status(out, jobs[i], false);
        json_end_object(out);
    }
    json_end_array(out);
}

static void list_replied(struct request *request, struct bytes reply, struct passed_fds *fds)
{
    (void)fds;
    request->state = arena_alloc(&request->arena, 1, sizeof(struct buffer));
    request->release = release_listed;
    while (reply.length) {
        struct job *job = take_record(request->session, &reply);

        if (job->record.uid == request->session->setup.caller_uid)
            job_release(job);
        else
            buffer_append(request->state, &job, sizeof(struct job *));
    }
    request_answer(request, put_list);
}

static void list(struct request *request)
{
    request_ask(request, REQUEST_LIST, &request->params.common, list_replied);
}

static const struct field signal_fields[] = {
    METHOD_FIELD("signal", FIELD_WORD, signal, "A name, such as SIGINT, or a number.",
                 .required = true),
    {0},
};

const struct method job_methods[] = {
    {"job.status", "A job's state, progress and diagnosis.", status, "Status",
     .asks = REQUEST_STATUS},
    {"job.stacks", "Where in their code a job's processes are.", request_forward, "Stacks",
     .asks = REQUEST_STACKS},
    {"job.list", "The caller's jobs, oldest first.", list, "Jobs", .asks = REQUEST_LIST},
    {"job.signal", "Signals every process of a job.", send_signal, "Status", REQUEST_SIGNAL,
     .fields = {id_fields, signal_fields}},
    {"job.extend", "Gives a job more time, within its tool's bound.", steer, "Status",
     .asks = REQUEST_EXTEND},
    {"job.detach", "Lets a job outlive its connection.", steer, "Status", .asks = REQUEST_DETACH},
    {"job.allow_idle", "From now on only reports a job's stalls.", steer, "Status",
     .asks = REQUEST_ALLOW_IDLE},
    {"job.cancel", "Starts to stop a job.", cancel, "Status", .asks = REQUEST_CANCEL},
    {"job.approve", "Lets a job that awaits approval run.", steer, "Status",
     .asks = REQUEST_APPROVE},
    {"job.reject", "Denies a job that awaits approval.", steer, "Status", .asks = REQUEST_REJECT},
    {0},
};
