/* The requests that make a job, look at one or steer it. */
#include <signal.h>
#include <sys/socket.h>

#include "executor/bounds.h"
#include "executor/monitor/life.h"
#include "executor/monitor/outcome.h"
#include "executor/monitor/registry.h"
#include "executor/monitor/request.h"
#include "lib/units.h"

/* A list reads a job's cgroup at most this often, and for at most this long in all. */
#define MEASURE_MS 100
#define MEASURING_US 20000

static int check_bounds(struct request *request)
{
    if (request->executor->stopping)
        return error_set(&request->error, ESHUTDOWN,
                         "the daemon is stopping, and takes no new jobs");
    if (request->account->unfinished_jobs >= MAX_UNFINISHED_JOBS)
        return error_set(&request->error, ENOBUFS,
                         "the queue is full: uid %u has %d unfinished jobs, which is the limit",
                         request->account->uid, MAX_UNFINISHED_JOBS);
    if (request->account->journal_bytes >= MAX_JOURNAL_BYTES)
        return error_set(&request->error, ENOBUFS,
                         "the queue is full: the records of uid %u take %s, which is the limit",
                         request->account->uid, units_size(MAX_JOURNAL_BYTES).text);
    return request_check_memory(request);
}

static int resolve(struct request *request, struct resolution *resolution, struct job_spec **spec)
{
    int result = request_complete_call(request, resolution);

    if (result == 0)
        result = policy_resolve(request->executor->policy, &resolution->context,
                                &request->params.call, spec, &request->error);
    if (result == 0 && resolution->named)
        result = named_admit(resolution->named, *spec, &request->error);
    if (result == 0 && resolution->named)
        result = named_take_variables(resolution->named, *spec, &request->error);
    if (result < 0) {
        job_spec_free(*spec);
        *spec = NULL;
    }
    return result;
}

static int admit(struct request *request, struct resolution *resolution, struct job_spec **spec)
{
    int result;

    if (request->params.message)
        return error_set(&request->error, EINVAL, "%s", request->params.message);
    result = check_bounds(request);
    request->executor->counters.jobs_refused += result < 0;
    return result < 0 ? result : resolve(request, resolution, spec);
}

/* A call that policy refuses makes a job too, so that it has a result and an audit line. */
int job_submit(struct request *request)
{
    struct resolution resolution = {0};
    struct job_spec *spec = NULL;
    int result = admit(request, &resolution, &spec);
    struct job *job;

    if (result < 0 && result != -EACCES && !request->params.in_batch)
        return result;
    job = job_new(request->caller, spec, &request->params.call);
    if (!spec)
        outcome_decide(job, result == -EACCES ? REASON_DENIED : REASON_FAILED_TO_START, "%s",
                       request->error.message);
    else if (resolution.named)
        job->record.sandbox = arena_string(&job->arena, named_facts(resolution.named).name);
    LIST_INSERT_HEAD(&request->caller->jobs, job, of_caller);
    job->has_caller = true;
    if (spec && request->params.call.detach)
        life_detach(job);
    job_send(job, EVENT_JOB, request->tag);
    life_begin(job, spec ? resolution.named : NULL);
    return 0;
}

/* Replies with the job's record, unless `result` is a failure. Its owner is told of it too. */
static int reply_with_record(struct request *request, int result)
{
    if (result < 0)
        return result;
    job_measure(request->job);
    if (request->job->account != request->account &&
        outbox_waiting(&request->job->account->link.outbox) < MIB)
        job_send(request->job, EVENT_REFRESHED, 0);
    job_pack(request->job, &request->reply);
    return 0;
}

int job_status(struct request *request)
{
    return reply_with_record(request, 0);
}

/* The session has its own finished jobs already. */
static void list_account(struct request *request, struct account *account, int64_t until_us)
{
    bool own = account == request->account, sees_all = request->account->uid == 0;
    struct job *job;

    TAILQ_FOREACH (job, &account->jobs, age) {
        bool due = job->watch && clock_now_ms() - job->refreshed_ms >= MEASURE_MS &&
                   clock_now_us() < until_us;

        if (due)
            job_measure(job);
        if (own        ? due
            : sees_all ? request->params.all || job->record.state != STATE_DONE
                       : job->record.state == STATE_PENDING_APPROVAL)
            job_pack(job, &request->reply);
    }
}

int job_list(struct request *request)
{
    bool sees_others = policy_may_approve(request->executor->policy, &request->caller->identity) ||
                       request->account->uid == 0;
    int64_t until_us = clock_now_us() + MEASURING_US;
    struct account *account;

    LIST_FOREACH (account, &request->executor->accounts, entry)
        if (account == request->account || sees_others)
            list_account(request, account, until_us);
    return 0;
}

int job_signal(struct request *request)
{
    int64_t signal = request->params.signal;

    if (signal < 1 || signal > SIGRTMAX)
        return error_set(&request->error, EINVAL, "signal: there is no such signal");
    return reply_with_record(request, life_signal(request->job, (int)signal, &request->error));
}

int job_extend(struct request *request)
{
    return reply_with_record(request,
                             life_extend(request->job, request->params.by_ms, &request->error));
}

int job_detach(struct request *request)
{
    life_detach(request->job);
    return reply_with_record(request, 0);
}

int job_allow_idle(struct request *request)
{
    life_allow_idle(request->job);
    return reply_with_record(request, 0);
}

int job_cancel(struct request *request)
{
    life_end(request->job, REASON_CANCELLED,
             arena_printf(&request->arena, "cancelled at the request of %s",
                          request->caller->identity.name));
    return reply_with_record(request, 0);
}

int job_approve(struct request *request)
{
    return reply_with_record(request,
                             life_approve(request->job, request->account->uid, &request->error));
}

int job_reject(struct request *request)
{
    return reply_with_record(request, life_reject(request->job, &request->caller->identity,
                                                  request->params.message, &request->error));
}

/* Root's session becomes a client of the owner's, so the job's bytes do not pass through here. */
int job_visit(struct request *request)
{
    struct account *owner = request->job->account;
    int pair[2];

    if (owner->link.outbox.enclosure_count >= MAX_CONNECTIONS ||
        request->executor->ensure_session(owner, &request->error) < 0)
        return error_set(&request->error, EALREADY, "the session of uid %u does not answer",
                         owner->uid);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
        return error_system(&request->error, errno, "cannot reach the session of uid %u",
                            owner->uid);
    link_send(&owner->link, (struct frame){.type = EVENT_CONNECTION, .connection = NO_CONNECTION},
              NULL, 0, &(struct passed_fds){{pair[0]}, 1});
    request->fds = (struct passed_fds){{pair[1]}, 1};
    return 0;
}

int job_progressed(struct request *request)
{
    life_progress(request->job, &request->params.progress);
    return 0;
}

int job_diagnose(struct request *request)
{
    const struct params *params = &request->params;

    if (request->job->watch)
        watch_ask(request->job->watch,
                  (struct question){(uint32_t)params->question, params->question_at_ms,
                                    params->quiet_since_ms, params->stacks});
    return 0;
}

int job_abort(struct request *request)
{
    error_set(&request->error, 0, "%s", request->params.message);
    life_end(request->job,
             request->job->phase < PHASE_WORKING ? REASON_FAILED_TO_START : REASON_CANCELLED,
             request->error.message);
    return 0;
}

int job_collected(struct request *request)
{
    registry_collect(request->job);
    return 0;
}

int job_forget(struct request *request)
{
    registry_release(request->job);
    return 0;
}
