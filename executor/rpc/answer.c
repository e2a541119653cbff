#include "executor/rpc/answer.h"

#include "executor/rpc/encode.h"

const struct field id_fields[] = {
    {.name = "id", .type = FIELD_STRING, .help = "The job.", .required = true},
    {0},
};

static bool may_control(const struct caller *caller, const struct job *job)
{
    return caller->identity.uid == 0 || caller->identity.uid == job_record(job)->uid;
}

bool answer_may_see(const struct connection *connection, const struct job *job)
{
    const struct caller *caller = connection_caller(connection);

    return may_control(caller, job) ||
           (job_record(job)->state == STATE_PENDING_APPROVAL &&
            policy_may_approve(connection_host(connection)->policy, &caller->identity));
}

void answer_no_job(struct request *request, const char *id)
{
    request_fail(request, RPC_NOT_FOUND,
                 "there is no job \"%.100s\" of yours; a finished job is kept for 5 minutes", id);
}

struct job *answer_find_job(struct request *request, const char *id)
{
    struct job *job = job_find(request->host, id);

    if (job && may_control(request->caller, job))
        return job;
    answer_no_job(request, id);
    return NULL;
}

void answer_status(struct request *request, struct job *job, int result, const struct error *error)
{
    if (result < 0) {
        request_fail_with(request, result, error);
        return;
    }
    encode_status(request_begin(request), request_recipient(request), job);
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

    pending->put(pending, request_begin(request));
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
