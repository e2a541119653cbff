#include "tools/mcp/session.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "lib/codes.h"
#include "lib/options.h"
#include "tools/mcp/publish.h"
#include "tools/mcp/setting.h"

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
    result = options->policy ? sandglass_connect_private(session->client, options->policy)
                             : sandglass_connect(session->client, options->socket,
                                                 options->lasting ? SANDGLASS_ALLOW_LASTING
                                                                  : SANDGLASS_ALLOW_PRIVATE);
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
    /* A port in use is an error only at the start. Later, an earlier sandbox may hold it. */
    if (session->profile)
        json_object_del(params, "publish");
    return mcp_session_call(session, "sandbox.open", params, NULL, error);
}

static void add_ports(struct mcp_session *session, const json_t *params)
{
    const json_t *ports = json_object_get(params, "publish");

    for (size_t i = 0; i < json_array_size(ports); i++)
        mcp_publish_add(session, json_array_get(ports, i));
}

static bool refused_with(const struct mcp_session *session, int result, enum rpc_code code)
{
    return result == -EREMOTE && sandglass_error_code(session->client) == code;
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

void mcp_grants_merge(json_t *params, json_t *more)
{
    const char *key;
    json_t *items;

    json_object_foreach (more, key, items) {
        json_t *both = json_array();

        json_array_extend(both, json_object_get(params, key));
        json_array_extend(both, items);
        json_object_set_new(params, key, both);
    }
}

/* What every job's call says, with or without the grants that came after the server's start. */
static json_t *job_params(const struct mcp_session *session, const json_t *tool, bool with_grants)
{
    json_t *params = json_copy(session->options->job_pins);

    /* Name a tool that the profile allows: the default, `shell`, may not be one. */
    json_object_set(params, "tool", json_object_get(tool, "name"));
    if (!with_grants) {
        json_object_set_new(params, "grants_of", json_string(""));
        return params;
    }
    size_t pinned_hosts = json_array_size(json_object_get(params, "allow_hosts"));

    /* If the sandbox has only the pinned hosts, then so has a job in it that adds more. */
    if (pinned_hosts > 0 &&
        json_array_size(json_object_get(session->profile, "allowed_hosts")) <= pinned_hosts)
        json_object_set_new(params, "network", json_string("allowlist"));
    mcp_grants_merge(params, session->granted);
    return params;
}

static int session_explain(struct mcp_session *session, json_t *params, json_t **job,
                           struct error *error)
{
    return session_ask(session, "policy.explain", params, "job", job, error);
}

static void keep_present_tools(struct mcp_session *session, const json_t *tools)
{
    json_array_clear(session->tools);
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i);
        json_auto_t *job = NULL;

        if (json_object_get(tool, "command"))
            session_explain(session, job_params(session, tool, false), &job, &(struct error){0});
        if (mcp_setting_has_program(job))
            json_array_append(session->tools, tool);
    }
}

/* A reload of the policy may have barred what the person agreed to. Then that is forgotten. */
static int follow_grants(struct mcp_session *session, const json_t *tool, struct error *error)
{
    CLEANUP_BUFFER struct buffer setting = {0};
    json_t *job = NULL;
    int result = session_explain(session, job_params(session, tool, true), &job, error);

    if (refused_with(session, result, RPC_FORBIDDEN) && json_object_size(session->granted) > 0) {
        json_object_clear(session->granted);
        return follow_grants(session, tool, error);
    }
    if (result < 0)
        return result;
    mcp_setting_describe(job, session->tools, &setting);
    if (strcmp(setting.data, buffer_string(&session->setting)) != 0) {
        session->renewal = MAX(session->renewal, session->job ? RENEWAL_GRANTS : RENEWAL_NONE);
        session->setting_changed = true;
        buffer_move(&session->setting, &setting);
    }
    json_decref(session->job);
    session->job = job;
    return 0;
}

#define KEY(type, member, name, ...) name,

static bool confines_alike(const json_t *a, const json_t *b)
{
    static const char *const keys[] = {"read_only_paths",
                                       "writable_paths",
                                       "devices",
                                       "allowed_hosts",
                                       "denied_hosts",
                                       "host_ports", /* no call can set these */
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
        result = session_explain(session, job_params(session, json_array_get(tools, 0), false),
                                 &job, error);
    if (result < 0)
        return result;
    session->max_result_chars = MAX(member_int(job, "max_result_chars"), MIN_RESULT_CHARS);
    if (stale || !confines_alike(job, session->profile)) {
        keep_present_tools(session, tools);
        result = sandbox_replace(session, job, error);
    }
    return result < 0 ? result : follow_grants(session, json_array_get(tools, 0), error);
}

static bool holds_all(const json_t *list, const json_t *items)
{
    for (size_t i = 0; i < json_array_size(items); i++) {
        size_t at = 0;

        while (at < json_array_size(list) &&
               !json_equal(json_array_get(list, at), json_array_get(items, i)))
            at++;
        if (at == json_array_size(list))
            return false;
    }
    return true;
}

int mcp_session_check_grants(struct mcp_session *session, json_t *grants, struct error *error)
{
    json_auto_t *job = NULL;
    int result = session_follow_policy(session, false, error);

    if (result < 0)
        return result;
    if (strcmp(member_string(session->job, "network"), "host") == 0)
        json_object_del(grants, "allow_hosts");
    json_t *params = job_params(session, json_array_get(session->tools, 0), true);

    mcp_grants_merge(params, grants);
    result = session_explain(session, params, &job, error);
    if (result < 0)
        return result;
    /* To name only hosts that the profile has would take its others away. */
    if (!holds_all(json_object_get(job, "allowed_hosts"),
                   json_object_get(session->job, "allowed_hosts"))) {
        json_object_del(grants, "allow_hosts");
        return json_object_size(grants) > 0;
    }
    return !json_equal(job, session->job);
}

int mcp_session_grant(struct mcp_session *session, json_t *grants, bool save, struct error *error)
{
    const json_t *pins = session->options->sandbox_pins;
    struct error cause;

    add_ports(session, grants);
    if (save) {
        json_t *params = json_copy(grants);

        json_object_set(params, "workspace", json_object_get(pins, "grants_of"));
        json_object_set(params, "user", json_object_get(pins, "user"));
        if (mcp_session_call(session, "grants.add", params, NULL, &cause) == 0)
            return 0;
    }
    mcp_grants_merge(session->granted, grants);
    json_object_del(session->granted, "publish");
    return save ? error_set(error, EIO, "The user agreed, but it holds only for this session: %s",
                            cause.message)
                : 0;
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
    mcp_grants_merge(params, session->granted);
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

int mcp_session_start_undo(struct mcp_session *session, json_t *params,
                           struct sandglass_message **status, struct error *error)
{
    json_object_update(params, session->options->sandbox_pins);
    mcp_grants_merge(params, session->granted);
    return mcp_session_call(session, "job.start_undo", json_incref(params), status, error);
}

int64_t mcp_session_read_file(struct mcp_session *session, json_t *path, bool reopens,
                              struct error *error)
{
    int result = session_follow_policy(session, false, error);

    if (result == 0 && reopens && (result = sandbox_open(session, session->sandbox, error)) == 0)
        session->renewal = MAX(session->renewal, RENEWAL_CLOSED);
    if (result < 0)
        return result;

    json_t *params = json_copy(session->options->sandbox_pins);
    json_object_set(params, "path", path);
    mcp_grants_merge(params, session->granted);
    if (*session->sandbox)
        json_object_set_new(params, "sandbox", json_string(session->sandbox));
    return mcp_session_send(session, "file.read", params, error);
}

int mcp_session_open(struct mcp_session *session, const struct mcp_options *options,
                     struct error *error)
{
    *session = (struct mcp_session){.options = options,
                                    .retired = json_array(),
                                    .tools = json_array(),
                                    .granted = json_object(),
                                    .ports = json_object()};
    add_ports(session, options->sandbox_pins);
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
    json_decref(session->job);
    json_decref(session->tools);
    json_decref(session->granted);
    json_decref(session->ports);
}
