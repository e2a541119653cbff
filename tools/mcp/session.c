#include "tools/mcp/session.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "lib/text.h"
#include "tools/cli/view.h"
#include "tools/mcp/protocol.h"

#define RPC_NOT_FOUND (-32001)
#define MIN_RESULT_CHARS 64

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

int mcp_session_call(struct mcp_session *session, const char *method, json_t *params,
                     struct sandglass_message **answer, struct error *error)
{
    CLEANUP_FREE char *text = params_take(params);
    int result;

    if (!text)
        return error_set(error, ENOMEM, "out of memory");
    result = sandglass_call(session->client, method, text, answer);
    return result < 0 ? client_fail(session, result, error) : 0;
}

int64_t mcp_session_send(struct mcp_session *session, const char *method, json_t *params,
                         struct error *error)
{
    CLEANUP_FREE char *text = params_take(params);
    int64_t id;

    if (!text)
        return error_set(error, ENOMEM, "out of memory");
    id = sandglass_send(session->client, method, text);
    return id < 0 ? client_fail(session, (int)id, error) : id;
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

/* An ephemeral sandbox ends with our connection, so that even SIGKILL leaves nothing behind. */
static int sandbox_open(struct mcp_session *session, struct error *error)
{
    json_t *params = json_pack("{s:s, s:b}", "name", session->sandbox, "ephemeral", true);

    json_object_update(params, session->options->sandbox_pins);
    return mcp_session_call(session, "sandbox.open", params, NULL, error);
}

int mcp_session_start(struct mcp_session *session, json_t *params,
                      struct sandglass_message **status, struct error *error)
{
    CLEANUP_JSON json_t *stall = json_incref(json_object_get(params, "stall"));
    int result = session->client ? 0 : session_connect(session, error);

    if (result < 0)
        return result;
    /* Of the command line, only --stall is a default. The policy bounds the model's choice. */
    if (json_object_update(params, session->options->job_pins) < 0 ||
        (stall && json_object_set(params, "stall", stall) < 0) ||
        (*session->sandbox &&
         json_object_set_new(params, "sandbox", json_string(session->sandbox)) < 0))
        return error_set(error, ENOMEM, "out of memory");
    result = mcp_session_call(session, "job.start", json_incref(params), status, error);
    if (result != -EREMOTE || sandglass_error_code(session->client) != RPC_NOT_FOUND)
        return result;
    result = sandbox_open(session, error);
    if (result < 0)
        return result;
    session->renewed = true;
    return mcp_session_call(session, "job.start", json_incref(params), status, error);
}

/* A setting of the profile, unless the command line narrowed it. */
static bool setting_is(const struct mcp_session *session, const json_t *profile, const char *key,
                       const char *value)
{
    const char *pinned = view_string(session->options->sandbox_pins, key);

    return strcmp(*pinned ? pinned : view_string(profile, key), value) == 0;
}

static void describe_setting(struct mcp_session *session, bool read_only, const json_t *tools)
{
    const char *workspace = view_string(session->options->sandbox_pins, "workspace");
    struct buffer *text = &session->setting;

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

        buffer_printf(text, "%s%s", i ? ", " : " Named tools: ", view_string(tool, "name"));
        if (*view_string(tool, "description"))
            buffer_printf(text, " (%s)", view_string(tool, "description"));
    }
}

static int session_learn_profile(struct mcp_session *session, struct error *error)
{
    const char *pinned = view_string(session->options->sandbox_pins, "profile");
    CLEANUP_MESSAGE struct sandglass_message *answer = NULL;
    CLEANUP_JSON json_t *listing = NULL;
    const json_t *profile;
    uint64_t nonce;
    int result = mcp_session_call(session, "policy.list",
                                  json_pack("{s:s}", "profile", *pinned ? pinned : "default"),
                                  &answer, error);

    if (result < 0)
        return result;
    listing = remote_parse(answer, "");
    profile = json_array_get(json_object_get(listing, "profiles"), 0);
    if (!profile)
        return error_set(error, EPROTO, "the daemon did not describe the profile");
    session->max_result_chars = MAX(view_int(profile, "max_result_chars"), MIN_RESULT_CHARS);
    session->online = setting_is(session, profile, "network", "host");
    /* A pid would not do: servers in different containers can share a uid and a daemon. */
    if (getrandom(&nonce, sizeof(nonce), 0) < 0)
        return error_system(error, errno, "getrandom");
    if (!setting_is(session, profile, "sandbox_mode", "none"))
        snprintf(session->sandbox, sizeof(session->sandbox), "mcp-%016" PRIx64, nonce);
    describe_setting(session, setting_is(session, profile, "sandbox_mode", "read_only"),
                     json_object_get(listing, "tools"));
    return 0;
}

int mcp_session_open(struct mcp_session *session, const struct mcp_options *options,
                     struct error *error)
{
    int result;

    *session = (struct mcp_session){.options = options};
    result = session_connect(session, error);
    if (result == 0)
        result = session_learn_profile(session, error);
    if (result == 0 && *session->sandbox)
        result = sandbox_open(session, error);
    return result;
}

void mcp_session_close(struct mcp_session *session)
{
    struct error ignored;

    if (session->client && *session->sandbox)
        mcp_session_call(session, "sandbox.close", json_pack("{s:s}", "name", session->sandbox),
                         NULL, &ignored);
    mcp_session_disconnect(session);
    buffer_free(&session->setting);
}
