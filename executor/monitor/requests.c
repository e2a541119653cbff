#include "executor/monitor/requests.h"

#include "executor/bounds.h"
#include "executor/monitor/life.h"
#include "executor/monitor/request.h"

/* Who may make a request. From SEES_JOB on, its `id` names a job. */
enum right {
    ANY_CALLER,
    ROOT,
    SEES_JOB,     /* its owner, root, or an approver while it waits for one */
    CONTROLS_JOB, /* its owner or root */
    APPROVES_JOB,
    VISITS_JOB, /* root */
    SERVES_JOB, /* its owner's session, for no client */
};

static const struct {
    request_handler *handle;
    enum right right;
} requests[REQUEST_TYPES] = {
    [REQUEST_SUBMIT] = {job_submit, ANY_CALLER},
    [REQUEST_STATUS] = {job_status, SEES_JOB},
    [REQUEST_LIST] = {job_list, ANY_CALLER},
    [REQUEST_SIGNAL] = {job_signal, CONTROLS_JOB},
    [REQUEST_EXTEND] = {job_extend, CONTROLS_JOB},
    [REQUEST_DETACH] = {job_detach, CONTROLS_JOB},
    [REQUEST_ALLOW_IDLE] = {job_allow_idle, CONTROLS_JOB},
    [REQUEST_CANCEL] = {job_cancel, CONTROLS_JOB},
    [REQUEST_APPROVE] = {job_approve, APPROVES_JOB},
    [REQUEST_REJECT] = {job_reject, APPROVES_JOB},
    [REQUEST_VISIT] = {job_visit, VISITS_JOB},
    [REQUEST_STACKS] = {job_stacks, CONTROLS_JOB},
    [REQUEST_SANDBOX_OPEN] = {sandbox_open_named, ANY_CALLER},
    [REQUEST_SANDBOX_CLOSE] = {sandbox_close_named, ANY_CALLER},
    [REQUEST_SANDBOX_LIST] = {sandbox_list_named, ANY_CALLER},
    [REQUEST_POLICY_LIST] = {answer_policy_list, ANY_CALLER},
    [REQUEST_POLICY_GET] = {answer_policy_get, ANY_CALLER},
    [REQUEST_POLICY_EXPLAIN] = {answer_policy_explain, ANY_CALLER},
    [REQUEST_POLICY_RELOAD] = {answer_policy_reload, ROOT},
    [REQUEST_GRANTS_LIST] = {answer_grants_list, ANY_CALLER},
    [REQUEST_GRANTS_ADD] = {answer_grants_add, ANY_CALLER},
    [REQUEST_GRANTS_REMOVE] = {answer_grants_remove, ANY_CALLER},
    [REQUEST_SETTINGS_GET] = {answer_settings_get, ANY_CALLER},
    [REQUEST_SETTINGS_SET] = {answer_settings_set, ROOT},
    [REQUEST_DAEMON_STATUS] = {answer_daemon_status, ANY_CALLER},
    [NOTICE_CLOSED] = {NULL, ANY_CALLER},
    [NOTICE_PROGRESS] = {job_progressed, SERVES_JOB},
    [NOTICE_DIAGNOSE] = {job_diagnose, SERVES_JOB},
    [NOTICE_ABORT] = {job_abort, SERVES_JOB},
    [NOTICE_COLLECTED] = {job_collected, SERVES_JOB},
    [NOTICE_FORGET] = {job_forget, SERVES_JOB},
};

static int authorize(struct request *request, enum right right)
{
    /* A plain user's daemon serves that user alone. */
    bool is_root = request->account->uid == 0, is_owner = request->account->uid == geteuid();
    bool approves = request->caller && (is_owner || policy_may_approve(request->executor->policy,
                                                                       &request->caller->identity));
    struct job *job = right >= SEES_JOB ? job_find(request->executor, request->params.id) : NULL;

    if (right == ROOT && !is_owner)
        return error_set(&request->error, EACCES, "that is for root, the daemon's owner, alone");
    if (right == APPROVES_JOB && !approves)
        return error_set(&request->error, EACCES,
                         "only root and the policy's `approvers` may approve or reject a job");
    if (right < SEES_JOB)
        return 0;
    if (job && (job->account == request->account ? right != VISITS_JOB
                : is_root                        ? right != SERVES_JOB
                          : (right == SEES_JOB || right == APPROVES_JOB) && approves &&
                                job->record.state == STATE_PENDING_APPROVAL))
        request->job = job;
    /* The same words whether the job is someone else's or nobody's. */
    return request->job ? 0 : refuse_job(request->params.id, &request->error);
}

static struct caller *find_caller(const struct account *account, uint32_t number)
{
    struct caller *caller;

    LIST_FOREACH (caller, &account->callers, entry)
        if (caller->number == number)
            break;
    return caller;
}

void requests_drop_caller(struct caller *caller)
{
    struct executor *executor = caller->account->executor;
    struct job *job;

    while ((job = LIST_FIRST(&caller->jobs))) {
        job_leave_caller(job);
        life_end(job, REASON_CANCELLED,
                 "cancelled because the connection that started it closed; use `detach` for a job "
                 "that should outlive it");
    }
    for (struct named *named = NULL; (named = named_next(executor, named));)
        if (named_facts(named).connection == caller->number)
            named_close(named, "cancelled because the connection that opened its sandbox closed");
    caller->account->connections--;
    executor->counters.connections--;
    LIST_REMOVE(caller, entry);
    arena_free(&caller->arena);
    free(caller);
}

static void serve(struct request *request, uint32_t type)
{
    int result = authorize(request, requests[type].right);

    if (result == 0)
        result = requests[type].handle(request);
    if (result == REPLY_LATER)
        link_send(&request->account->link,
                  (struct frame){.type = EVENT_DEFERRED, .tag = request->tag}, NULL, 0, NULL);
    else if (type < NOTICE_CLOSED)
        reply_send(request_defer(request), result, &request->reply, &request->fds, &request->error);
}

bool requests_take(struct link *link, const struct frame *frame, struct bytes body,
                   struct passed_fds *fds)
{
    struct account *account = CONTAINER_OF(link, struct account, link);
    struct request request = {
        .executor = account->executor,
        .account = account,
        .caller =
            frame->connection == NO_CONNECTION ? NULL : find_caller(account, frame->connection),
        .tag = frame->tag,
        .length = body.length,
    };
    bool sound = request_unpack(frame->type, body, &request.arena, &request.params) &&
                 (request.caller || frame->type == REQUEST_STATUS || frame->type > NOTICE_CLOSED);

    (void)fds;
    if (sound && frame->type == NOTICE_CLOSED)
        requests_drop_caller(request.caller);
    else if (sound)
        serve(&request, frame->type);
    buffer_free(&request.reply);
    arena_free(&request.arena);
    return sound;
}
