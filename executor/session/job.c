#include "executor/session/job.h"

#include "lib/alloc.h"

struct job *job_unpack(struct session *session, struct bytes *in)
{
    struct job *job = xcalloc(1, sizeof(*job));

    if (!record_unpack(&job->record, in, &job->arena))
        abort();
    record_rehome(&job->record, &job->arena);
    job->session = session;
    job->references = 1;
    job->input.sink = -1;
    TAILQ_INIT(&job->listeners);
    for (int i = 0; i < STREAM_COUNT; i++) {
        job->streams[i].job = job;
        capture_init(&job->streams[i].capture, 0);
        job->streams[i].capture.total = (uint64_t)job->record.output_bytes[i];
    }
    job->input.ended = job->input.closed =
        job_is_done(job) || !(job->record.stdin_open || job->record.pty);
    return job;
}

void job_add(struct job *job)
{
    id_table_add(&job->session->jobs_by_id, &job->record);
    TAILQ_INSERT_TAIL(&job->session->jobs, job, age);
}

void job_remove(struct job *job)
{
    id_table_remove(&job->session->jobs_by_id, &job->record);
    TAILQ_REMOVE(&job->session->jobs, job, age);
    job_release(job);
}

struct job *session_find_job(const struct session *session, const char *id)
{
    struct job_record *record = id_table_find(&session->jobs_by_id, id);

    return record ? CONTAINER_OF(record, struct job, record) : NULL;
}

void job_hold(struct job *job)
{
    job->references++;
}

void job_release(struct job *job)
{
    if (--job->references > 0)
        return;
    for (int i = 0; i < STREAM_COUNT; i++) {
        capture_free(&job->streams[i].capture);
        buffer_free(&job->streams[i].held);
    }
    order_free(&job->order);
    buffer_free(&job->input.pending);
    arena_free(&job->arena);
    free(job);
}

void job_listen(struct job *job, struct job_listener *listener,
                void (*notify)(struct job_listener *listener, enum job_event event))
{
    listener->notify = notify;
    listener->job = job;
    TAILQ_INSERT_TAIL(&job->listeners, listener, link);
    job_hold(job);
}

void job_unlisten(struct job_listener *listener)
{
    struct job *job = listener->job;

    if (!job)
        return;
    listener->job = NULL;
    TAILQ_REMOVE(&job->listeners, listener, link);
    job_release(job);
}

void job_notify(struct job *job, enum job_event event)
{
    for (struct job_listener *listener = TAILQ_FIRST(&job->listeners), *next; listener;
         listener = next) {
        next = TAILQ_NEXT(listener, link);
        if (listener->notify)
            listener->notify(listener, event);
    }
}

bool job_is_done(const struct job *job)
{
    return job->record.state == STATE_DONE;
}

void job_tell_monitor(const struct job *job, enum request_type type, struct params params)
{
    params.id = job->record.id;
    session_send(job->session, type, NO_CONNECTION, &params, NULL);
}
