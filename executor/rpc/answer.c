#include "executor/rpc/answer.h"

#include "executor/rpc/encode.h"

const struct field id_fields[] = {
    {.name = "id", .type = FIELD_STRING, .help = "The job.", .required = true},
    {0},
};

static bool may_control(const struct request *request, const struct job *job)
{
    uid_t uid = request->caller->identity.uid;

    return uid == 0 || uid == job_record(job)->uid;
}

bool answer_may_see(const struct request *request, const struct job *job)
{
    return may_control(request, job) ||
           (job_record(job)->state == STATE_PENDING_APPROVAL &&
            policy_may_approve(request->host->policy, &request->caller->identity));
}

void answer_no_job(struct request *request, const char *id)
{
    request_fail(request, RPC_NOT_FOUND,
                 "there is no job \"%.100s\" of yours; a finished job is kept for 5 minutes", id);
}

struct job *answer_find_job(struct request *request, const char *id)
{
    struct job *job = job_find(request->host, id);

    if (job && may_control(request, job))
        return job;
    answer_no_job(request, id);
    return NULL;
}

void answer_status(struct request *request, struct job *job, int result, const struct error *error)
{
    struct buffer *out;

    if (result < 0) {
        request_fail_with(request, result, error);
        return;
    }
    out = request_begin(request);
    json_put_object(out, NULL);
    encode_status(out, job, true);
    json_end_object(out);
    request_end(request);
}

void pending_release(struct pending *pending)
{
    timer_stop(&pending->timer);
    job_unlisten(&pending->listener);
}

static void abandon(struct request *request)
{
    pending_release(request->state);
}

static void write_answer(struct tie *tie)
{
    struct request *request = CONTAINER_OF(tie, struct request, tie);
    struct pending *pending = request->state;
    struct buffer *out = request_begin(request);

    json_put_object(out, NULL);
    pending->put(pending, out);
    json_end_object(out);
    pending_release(pending);
    request_end(request);
}

void *pending_new(struct request *request, size_t size, struct job *job,
                  void (*notify)(struct job_listener *listener, enum job_event event),
                  void (*put)(struct pending *pending, struct buffer *out))
{
    struct pending *pending = arena_alloc(&request->arena, 1, size);

    if (!pending) {
        request_fail(request, RPC_INTERNAL_ERROR, "out of memory");
        return NULL;
    }
    pending->request = request;
    pending->put = put;
    request->state = pending;
    request->abandon = abandon;
    request->tie.write = write_answer;
    job_listen(job, &pending->listener, notify);
    return pending;
}

void pending_answer(struct pending *pending)
{
    connection_when_writable(&pending->request->tie);
}
