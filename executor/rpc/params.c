#include "executor/rpc/params.h"

#include <stdio.h>
#include <string.h>

#include "executor/job/named.h"
#include "executor/job/settings.h"
#include "executor/job/users.h"

#define JOB(name, type, member, ...) FIELD(name, type, struct job_params, member, __VA_ARGS__)

const char *const pipe_names[] = {
    [PIPE_STDIN] = "stdin", [PIPE_STDOUT] = "stdout", [PIPE_STDERR] = "stderr", NULL};

const struct field stream_fields[] = {
    JOB("stdin", FIELD_DATA, input, "Its input."),
    JOB("rows", FIELD_COUNT, rows, "The terminal's height; 24."),
    JOB("cols", FIELD_COUNT, cols, "The terminal's width; 80."),
    {0},
};

const struct field delivery_fields[] = {
    JOB("detach", FIELD_BOOL, call.detach, "Outlive the connection."),
    JOB("notify", FIELD_BOOL, notify, "Send job.state at every change before the end."),
    JOB("stream", FIELD_BOOL, stream, "Follow the job from its start, as job.attach does."),
    JOB("pipes", FIELD_CHOICES, pipes, "Streams to hand over as descriptors, with job.pipes.",
        .choices = pipe_names),
    {0},
};

void job_params_prepare(void *params)
{
    call_init(&((struct job_params *)params)->call);
}

static bool names_identity(const char *text, const struct identity *identity)
{
    char uid[sizeof("4294967295")];

    snprintf(uid, sizeof(uid), "%u", identity->uid);
    return strcmp(text, identity->name) == 0 || strcmp(text, uid) == 0;
}

/* The user database can be slow, so only root makes the loop wait for it. */
static int choose_user(struct request *request, struct job_params *params, struct error *error)
{
    const struct identity *caller = &request->caller->identity;
    struct identity *user = &params->run_as;

    *user = params->named && caller->uid == 0 ? named_facts(params->named).spec->user : *caller;
    if (!params->call.user)
        return 0;
    if (caller->uid == 0)
        return users_find(&request->arena, params->call.user, user, error);
    if (!names_identity(params->call.user, caller))
        return error_set(error, EACCES, "user: only root may run a job as another user");
    return 0;
}

int job_params_complete(struct request *request, struct job_params *params, struct error *error)
{
    const struct caller *caller = request->caller;
    struct call *call = &params->call;

    if (params->call.sandbox) {
        params->named = named_find(request->host, caller->identity.uid, params->call.sandbox);
        if (!params->named)
            return error_set(error, ENOENT,
                             "there is no sandbox \"%.100s\": it was never opened, or has closed",
                             params->call.sandbox);
        call_complete(call, named_facts(params->named).spec);
    }
    if (!call->workspace && (!call->cwd || call->cwd[0] != '/'))
        call->workspace = caller->folder;
    if (!call->workspace && !call->cwd)
        return error_set(error, EINVAL, "workspace: is required, as your folder is not known");
    params->context = (struct call_context){
        .caller = &caller->identity,
        .user = &params->run_as,
        .global_timeout_ms =
            settings_timeout(request->host->settings, request->host->policy).effective_ms,
        .umask = caller->umask,
    };
    return choose_user(request, params, error);
}

int terminal_size_check(int64_t rows, int64_t cols, struct error *error)
{
    bool rows_fit = rows >= 1 && rows <= USHRT_MAX, cols_fit = cols >= 1 && cols <= USHRT_MAX;

    if (rows_fit && cols_fit)
        return 0;
    return error_set(error, EINVAL, "%s: must be from 1 to %d", rows_fit ? "cols" : "rows",
                     USHRT_MAX);
}
