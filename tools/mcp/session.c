#include "tools/mcp/session.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "lib/codes.h"
#include "lib/options.h"
#include "lib/text.h"

#define MIN_RESULT_CHARS 64
/* A sandbox can idle out, or the policy be reloaded, between its opening and the job's start. */
#define MAX_START_ATTEMPTS 8

static int client_fail(struct mcp_session *session, int code, struct error *error)
{
    return error_set(error, -code, "%s", sandglass_error(session->client));
}

static char *params_take(json_t *params)
{
    char *text = json_dumps(params, JSON_COMPACT);

    json_decref(params);
    return text;
}

void mcp_session_disconnect(struct mcp_session *session)
{
    sandglass_free(session->client);
    session->client = NULL;
}

static int session_connect(struct mcp_session *session, struct error *error)
{
    const struct mcp_options *options = session->options;
    int result;

    session->client = sandglass_new();
    if (!session->client)
        return error_set(error, ENOMEM, "out of memory");
    result = options->policy
                 ? sandglass_connect_private(session->client, options->policy)
                 : sandglass_connect(session->client, options->socket, SANDGLASS_ALLOW_PRIVATE);
    if (result < 0) {
        client_fail(session, result, error);
        mcp_session_disconnect(session);
    }
    return result;
}

int mcp_session_call(struct mcp_session *session, const char *method, json_t *params,
                     struct sandglass_message **answer, struct error *error)
{
    CLEANUP_FREE char *text = params_take(params);
    int result = session->client ? 0 : session_connect(session, error);

    if (result < 0)
        return result;
    result = sandglass_call(session->client, method, text, answer);
    return result < 0 ? client_fail(session, result, error) : 0;
}

int64_t mcp_session_send(struct mcp_session *session, const char *method, json_t *params,
                         struct error *error)
{
    CLEANUP_FREE char *text = params_take(params);
    int64_t id = sandglass_send(session->client, method, text);

    return id < 0 ? client_fail(session, (int)id, error) : id;
}

/* An ephemeral sandbox ends with our connection, so that even SIGKILL leaves nothing behind. */
static int sandbox_open(struct mcp_session *session, const char *name, struct error *error)
{
    json_t *params = json_pack("{s:s, s:b, s:b}", "name", name, "ephemeral", true, "reuse", true);

    json_object_update(params, session->options->sandbox_pins);
    return mcp_session_call(session, "sandbox.open", params, NULL, error);
}

static bool refused_with(const struct mcp_session *session, int result, enum rpc_code code)
{
    return result == -EREMOTE && sandglass_error_code(session->client) == code;
}

static void describe_setting(struct mcp_session *session, const json_t *job, const json_t *tools)
{
    const char *workspace = member_string(job, "workspace");
    bool read_only = strcmp(member_string(job, "sandbox_mode"), "read_only") == 0;
    struct buffer *text = &session->setting;

    buffer_free(text);
    session->setting_changed = true;
    session->online = strcmp(member_string(job, "network"), "host") == 0;
    buffer_append_string(text, "Commands start in the workspace, ");
    text_append_printable(text, workspace, strlen(workspace));
    buffer_append_string(text, read_only ? ", which is read-only." : ".");
    if (*session->sandbox)
        buffer_append_string(text, " They run in one sandbox, whose private /tmp and HOME last "
                                   "between calls; the rest of the system is read-only or hidden.");
    buffer_append_string(text, session->online ? " The network is available."
                                               : " There is no network, but commands can reach "
                                                 "each other on 127.0.0.1.");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);

        buffer_printf(text, "%s%s", i ? ", " : " Named tools: ", member_string(tool, "name"));
        if (*member_string(tool, "description"))
            buffer_printf(text, " (%s)", member_string(tool, "description"));
    }
}

/* Takes over `params`, and gives the member `key` of the answer. */
static int session_ask(struct mcp_session *session, const char *method, json_t *params,
                       const char *key, json_t **value, struct error *error)
{
    CLEANUP_MESSAGE struct sandglass_message *answer = NULL;
    int result = mcp_session_call(session, method, params, &answer, error);

    if (result < 0)
        return result;
    *value = answer_parse(answer, key);
    return *value ? 0 : error_set(error, EPROTO, "cannot read the daemon's answer to %s", method);
}

/* Calls policy.explain with our options, so that a bad one fails now and not in every job. */
static int session_explain(struct mcp_session *session, const json_t *tools, json_t **job,
                           struct error *error)
{
    json_t *params = json_copy(session->options->job_pins);

    /* Name a tool that the profile allows: the default, `shell`, may not be one. */
    json_object_set(params, "tool", json_object_get(json_array_get(tools, 0), "name"));
    return session_ask(session, "policy.explain", params, "job", job, error);
}

#define KEY(type, member, name, ...) name,

static bool confines_alike(const json_t *a, const json_t *b)
{
    static const char *const keys[] = {"read_only_paths", "writable_paths",
                                       "devices", /* no call can set these */
                                       CONFINEMENT_OPTIONS(KEY, KEY, KEY)};

    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++) {
        const json_t *first = json_object_get(a, keys[i]), *second = json_object_get(b, keys[i]);

        if (first != second && !json_equal(first, second))
            return false;
    }
    return true;
}

static int sandbox_replace(struct mcp_session *session, json_t *job, struct error *error)
{
    char name[sizeof(session->sandbox)] = "";
    uint64_t nonce;

    /* A pid would not do: servers in different containers can share a uid and a daemon. */
    if (getrandom(&nonce, sizeof(nonce), 0) < 0)
        return error_system(error, errno, "getrandom");
    if (strcmp(member_string(job, "sandbox_mode"), "none") != 0)
        snprintf(name, sizeof(name), "mcp-%016" PRIx64, nonce);

    int result = *name ? sandbox_open(session, name, error) : 0;
    if (result < 0)
        return result;
    if (*session->sandbox)
        json_array_append_new(session->retired, json_string(session->sandbox));
    memcpy(session->sandbox, name, sizeof(name));
    session->renewal = session->profile ? RENEWAL_POLICY : RENEWAL_NONE;
    json_decref(session->profile);
    session->profile = json_incref(job);
    return 0;
}

/* Asks what the profile is now, and replaces the sandbox if it is `stale` or confines otherwise. */
static int session_follow_policy(struct mcp_session *session, bool stale, struct error *error)
{
    const char *pinned = member_string(session->options->sandbox_pins, "profile");
    json_auto_t *tools = NULL, *job = NULL;
    int result = session_ask(session, "policy.list",
                             json_pack("{s:s}", "profile", *pinned ? pinned : "default"), "tools",
                             &tools, error);

    if (result == 0)
        result = session_explain(session, tools, &job, error);
    if (result < 0)
        return result;
    session->max_result_chars = MAX(member_int(job, "max_result_chars"), MIN_RESULT_CHARS);
    if (!stale && confines_alike(job, session->profile))
        return 0;
    result = sandbox_replace(session, job, error);
    if (result == 0)
        describe_setting(session, job, tools);
    return result;
}

static int start_in_sandbox(struct mcp_session *session, json_t *params,
                            struct sandglass_message **status, struct error *error)
{
    json_object_del(params, "sandbox");
    if (*session->sandbox)
        json_object_set_new(params, "sandbox", json_string(session->sandbox));
    sandglass_message_free(*status);
    *status = NULL;
    return mcp_session_call(session, "job.start", json_incref(params), status, error);
}

/* True if it was the sandbox that policy denied, and not the job, and there is a new one. */
static bool replaced_after_denial(struct mcp_session *session, struct sandglass_message *status)
{
    const char *reason = sandglass_get_string(status, "result.reason");
    struct error ignored;

    return reason && strcmp(reason, "denied") == 0 && *session->sandbox &&
           refused_with(session, sandbox_open(session, session->sandbox, &ignored),
                        RPC_FORBIDDEN) &&
           session_follow_policy(session, true, &ignored) == 0;
}

int mcp_session_start(struct mcp_session *session, json_t *params,
                      struct sandglass_message **status, struct error *error)
{
    json_auto_t *stall = json_incref(json_object_get(params, "stall"));
    int result = session->client ? 0 : session_connect(session, error);

    if (result < 0)
        return result;
    /* Of the command line, only --stall is a default. The policy bounds the model's choice. */
    json_object_update(params, session->options->job_pins);
    if (stall)
        json_object_set(params, "stall", stall);
    /* An error here is ignored: job.start then fails too, with a better message. */
    session_follow_policy(session, false, error);
    for (int attempt = 1;; attempt++) {
        result = start_in_sandbox(session, params, status, error);
        if (attempt == MAX_START_ATTEMPTS)
            return result;
        if (refused_with(session, result, RPC_NOT_FOUND) && *session->sandbox) {
            result = sandbox_open(session, session->sandbox, error);
            if (result < 0)
                return result;
            session->renewal = MAX(session->renewal, RENEWAL_CLOSED);
        } else if (result < 0 || !replaced_after_denial(session, *status)) {
            return result;
        }
    }
}

int mcp_session_open(struct mcp_session *session, const struct mcp_options *options,
                     struct error *error)
{
    *session = (struct mcp_session){.options = options, .retired = json_array()};
    return session_follow_policy(session, true, error);
}

void mcp_session_close_retired(struct mcp_session *session, size_t index)
{
    mcp_session_send(session, "sandbox.close",
                     json_pack("{s:O}", "name", json_array_get(session->retired, index)),
                     &(struct error){0});
    json_array_remove(session->retired, index);
}

static void sandbox_close(struct mcp_session *session, const char *name)
{
    if (session->client && *name)
        mcp_session_call(session, "sandbox.close", json_pack("{s:s}", "name", name), NULL,
                         &(struct error){0});
}

void mcp_session_close(struct mcp_session *session)
{
    sandbox_close(session, session->sandbox);
    for (size_t i = 0; i < json_array_size(session->retired); i++)
        sandbox_close(session, json_string_value(json_array_get(session->retired, i)));
    mcp_session_disconnect(session);
    buffer_free(&session->setting);
    json_decref(session->profile);
    json_decref(session->retired);
}
