#include "executor/monitor/request.h"

#include <stdio.h>
#include <string.h>

#include "executor/bounds.h"
#include "executor/monitor/saved_grants.h"
#include "executor/monitor/settings.h"
#include "executor/monitor/users.h"
#include "policy/path.h"

/* What must be free for a new job, besides copies of its call: room for those that run. */
#define HEADROOM_BYTES MIB
#define CALL_COPIES 8

struct reply_address request_defer(const struct request *request)
{
    request->account->deferred_replies++;
    return (struct reply_address){request->account, request->account->sessions_started,
                                  request->tag};
}

void reply_send(struct reply_address to, int result, const struct buffer *body,
                struct passed_fds *fds, const struct error *error)
{
    CLEANUP_BUFFER struct buffer refusal = {0};

    to.account->deferred_replies--;
    if (to.session != to.account->sessions_started)
        return;
    if (result < 0) {
        buffer_append(&refusal, &(struct refusal){refusal_code(result)}, sizeof(struct refusal));
        /* A handler puts a message that may be long into the body. */
        buffer_append_string(&refusal, body->length ? body->data : error->message);
        buffer_append_byte(&refusal, '\0');
        body = &refusal;
    }
    link_send(&to.account->link,
              (struct frame){.type = result < 0 ? EVENT_REFUSAL : EVENT_REPLY, .tag = to.tag},
              body->data, body->length, fds);
}

/* The monitor waits out a failed allocation, so it starts no work that could cause one. */
int request_check_memory(struct request *request)
{
    void *volatile room = malloc(HEADROOM_BYTES + CALL_COPIES * request->length);
    bool has_room = room;

    free(room);
    if (!has_room)
        return error_set(&request->error, ENOBUFS, "the daemon is out of memory");
    if (request->account->held_bytes >= MAX_CALLER_MEMORY_BYTES)
        return refuse_for_memory(request->account->uid, &request->error);
    return 0;
}

static bool names_identity(const char *text, const struct identity *identity)
{
    char uid[sizeof("4294967295")];

    snprintf(uid, sizeof(uid), "%u", identity->uid);
    return strcmp(text, identity->name) == 0 || strcmp(text, uid) == 0;
}

/* The user database can be slow, so only root makes the loop wait for it. */
static int choose_user(struct request *request, struct resolution *resolution)
{
    const struct identity *caller = &request->caller->identity;
    struct identity *user = &resolution->user;

    *user =
        resolution->named && caller->uid == 0 ? named_facts(resolution->named).spec->user : *caller;
    if (!request->params.call.user)
        return 0;
    if (caller->uid == 0)
        return users_find(&request->arena, request->params.call.user, user, &request->error);
    if (!names_identity(request->params.call.user, caller))
        return error_set(&request->error, EACCES, "user: only root may run a job as another user");
    return 0;
}

static void find_saved_grants(struct request *request, struct resolution *resolution)
{
    const struct call *call = &request->params.call;
    const char *workspace = call->grants_of ?: call->workspace ?: call->cwd;
    const struct grants_file *file;

    if (!*workspace)
        return;
    if (saved_grants_read(request->executor->saved_grants, request->account->uid, &file,
                          &resolution->saved_fault) < 0)
        resolution->context.saved_fault = resolution->saved_fault.message;
    resolution->context.saved = grants_file_find(file, path_under(&request->arena, workspace, ""));
}

int request_complete_call(struct request *request, struct resolution *resolution)
{
    const struct caller *caller = request->caller;
    struct call *call = &request->params.call;

    if (request->params.call.sandbox) {
        resolution->named =
            named_find(request->executor, caller->identity.uid, request->params.call.sandbox);
        if (!resolution->named)
            return error_set(&request->error, ENOENT,
                             "there is no sandbox \"%.100s\": it was never opened, or has closed",
                             request->params.call.sandbox);
        call_complete(call, named_facts(resolution->named).spec);
    }
    if (!call->workspace && (!call->cwd || call->cwd[0] != '/'))
        call->workspace = caller->folder;
    if (!call->workspace && !call->cwd)
        return error_set(&request->error, EINVAL,
                         "workspace: is required, as your folder is not known");
    resolution->context = (struct call_context){
        .caller = &caller->identity,
        .user = &resolution->user,
        .global_timeout_ms =
            settings_timeout(request->executor->settings, request->executor->policy).effective_ms,
        .umask = caller->umask,
        .state_dir = request->executor->options.state_dir,
        .state_owner = geteuid(),
        .prefix = request->executor->options.prefix,
        .sandbox = resolution->named ? named_facts(resolution->named).spec : NULL,
    };
    find_saved_grants(request, resolution);
    return choose_user(request, resolution);
}
