/* The methods for named sandboxes. */
#include "executor/job/named.h"
#include "executor/rpc/params.h"

static void put_sandbox(struct buffer *out, const struct named *named)
{
    struct named_facts facts = named_facts(named);

    json_put_string(out, "name", facts.name);
    json_put_string(out, "profile", facts.spec->profile);
    json_put_string(out, "workspace", facts.spec->confinement.workspace);
    json_put_int(out, "uid", facts.uid);
    json_put_int(out, "jobs", facts.jobs);
    json_put_int(out, "age_ms", facts.age_ms);
    json_put_int(out, "idle_ms", facts.idle_ms);
    json_put_int(out, "idle_timeout_ms", facts.idle_timeout_ms);
}

static void answer_sandbox(struct request *request, const struct named *named)
{
    put_sandbox(request_begin(request), named);
    request_end(request);
}

/* A request that waits for a sandbox to be built, or to end. */
struct waiter {
    struct named_listener listener;
    struct request *request;
    bool for_end;
};

static void waiter_event(struct named_listener *listener, bool ended)
{
    struct waiter *waiter = CONTAINER_OF(listener, struct waiter, listener);
    struct named *named = listener->named;

    if (waiter->for_end && !ended)
        return;
    named_unlisten(listener);
    if (ended && !waiter->for_end)
        request_fail(waiter->request, RPC_WRONG_STATE, "cannot open the sandbox: %s",
                     named_facts(named).ending);
    else
        answer_sandbox(waiter->request, named);
}

static void waiter_abandon(struct request *request)
{
    named_unlisten(request->state);
}

static void answer_later(struct request *request, struct named *named, bool for_end)
{
    struct waiter *waiter = arena_alloc(&request->arena, 1, sizeof(*waiter));

    if (!waiter) {
        request_fail(request, RPC_INTERNAL_ERROR, "out of memory");
        return;
    }
    waiter->request = request;
    waiter->for_end = for_end;
    request->state = &waiter->listener;
    request->abandon = waiter_abandon;
    named_listen(named, &waiter->listener, waiter_event);
}

/* Closes an `ephemeral` sandbox with the connection that opened it. */
struct lease {
    struct named_listener listener;
    struct tie tie;
};

static void lease_free(struct lease *lease)
{
    named_unlisten(&lease->listener);
    connection_untie(&lease->tie);
    free(lease);
}

static void lease_event(struct named_listener *listener, bool ended)
{
    if (ended)
        lease_free(CONTAINER_OF(listener, struct lease, listener));
}

static void lease_cut(struct tie *tie)
{
    struct lease *lease = CONTAINER_OF(tie, struct lease, tie);

    named_close(lease->listener.named,
                "cancelled because the connection that opened its sandbox closed");
    lease_free(lease);
}

static int lease_start(struct connection *connection, struct named *named, struct error *error)
{
    struct lease *lease = malloc(sizeof(*lease));

    if (!lease) {
        named_close(named, "out of memory");
        return error_system(error, ENOMEM, "cannot open the sandbox");
    }
    *lease = (struct lease){.tie.cut = lease_cut};
    connection_tie(connection, &lease->tie);
    named_listen(named, &lease->listener, lease_event);
    return 0;
}

static int resolve(struct request *request, struct job_params *params, struct job_spec **spec,
                   struct error *error)
{
    int result = job_params_complete(request, params, error);

    if (result < 0)
        return result;
    return policy_resolve_sandbox(request->host->policy, &params->context, &params->call, spec,
                                  error);
}

static int open_new(struct request *request, struct job_params *params, struct named **named,
                    struct error *error)
{
    struct host *host = request->host;
    int64_t idle_ms = policy_daemon(host->policy)->sandbox_idle_ms;
    struct job_spec *spec = NULL;
    int result = resolve(request, params, &spec, error);

    if (result < 0)
        return result;
    if (params->idle_timeout_ms > 0)
        idle_ms = MIN(params->idle_timeout_ms, idle_ms);
    result =
        named_open(host, request->caller, params->name, &params->call, spec, idle_ms, named, error);
    if (result == 0 && params->ephemeral)
        result = lease_start(request->tie.connection, *named, error);
    return result;
}

/* A sandbox keeps its workspace, which the answer names. It must not be looser than was asked. */
static int check_reuse(struct request *request, struct job_params *params, struct error *error)
{
    struct job_spec *spec = NULL;
    int result;

    params->call.sandbox = params->name;
    params->call.workspace = NULL;
    result = resolve(request, params, &spec, error);
    if (result < 0)
        return result;
    result = named_admit(params->named, spec, error);
    job_spec_free(spec);
    if (result == 0)
        named_touch(params->named);
    return result;
}

static void open_sandbox(struct request *request, void *decoded)
{
    struct job_params *params = decoded;
    struct named *named = named_find(request->host, request->caller->identity.uid, params->name);
    struct error error;
    int result;

    if (!named)
        result = open_new(request, params, &named, &error);
    else if (params->reuse)
        result = check_reuse(request, params, &error);
    else
        result = error_set(&error, EALREADY, "the sandbox %s is open already; pass `reuse`",
                           params->name);
    if (result < 0)
        request_fail_with(request, result, &error);
    else if (named_box(named))
        answer_sandbox(request, named);
    else
        answer_later(request, named, false);
}

static void close_sandbox(struct request *request, void *decoded)
{
    const struct job_params *params = decoded;
    uid_t own = request->caller->identity.uid;
    int64_t uid = params->uid == CALL_UNSET ? own : params->uid;
    struct named *named = uid == own || (own == 0 && uid == (uid_t)uid)
                              ? named_find(request->host, (uid_t)uid, params->name)
                              : NULL;

    if (!named) {
        request_fail(request, RPC_NOT_FOUND, "there is no sandbox \"%.100s\" of yours",
                     params->name);
        return;
    }
    named_close(named, "cancelled because its sandbox was closed");
    answer_later(request, named, true);
}

static void list_sandboxes(struct request *request, void *params)
{
    uid_t own = request->caller->identity.uid;
    struct buffer *out = request_begin(request);

    (void)params;
    json_put_array(out, "sandboxes");
    for (struct named *named = NULL; (named = named_next(request->host, named));) {
        if (own != 0 && named_facts(named).uid != own)
            continue;
        json_put_object(out, NULL);
        put_sandbox(out, named);
        json_end_object(out);
    }
    json_end_array(out);
    request_end(request);
}

static const struct field name_fields[] = {
    FIELD("name", FIELD_STRING, struct job_params, name, "The sandbox.", .required = true),
    {0},
};

static const struct field open_fields[] = {
    FIELD("idle_timeout", FIELD_DURATION, struct job_params, idle_timeout_ms,
          "Close it after this long without a job, if that is sooner than the policy does."),
    FIELD("reuse", FIELD_BOOL, struct job_params, reuse, "Accept one that is open already."),
    FIELD("ephemeral", FIELD_BOOL, struct job_params, ephemeral,
          "Close it when this connection closes."),
    {0},
};

static const struct field close_fields[] = {
    FIELD("uid", FIELD_COUNT, struct job_params, uid, "For root callers: whose it is."),
    {0},
};

const struct method sandbox_methods[] = {
    {"sandbox.open", "Opens a sandbox that jobs can share.", open_sandbox, "Sandbox",
     .fields = {name_fields, confinement_fields, open_fields},
     .params_size = sizeof(struct job_params), .prepare = job_params_prepare},
    {"sandbox.close", "Cancels a named sandbox's jobs, and ends it.", close_sandbox, "Sandbox",
     .fields = {name_fields, close_fields}, .params_size = sizeof(struct job_params)},
    {"sandbox.list", "The caller's named sandboxes; for root, all.", list_sandboxes,
     .result = "Sandboxes"},
    {0},
};
