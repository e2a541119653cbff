/* The policy.* and settings.* methods. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "executor/job/settings.h"
#include "executor/rpc/params.h"
#include "policy/deadline.h"
#include "policy/describe.h"

/* The daemon runs as root, so its owner is root too. */
static bool is_operator(const struct request *request)
{
    return request->caller->identity.uid == 0;
}

static bool same_name(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

static const char *variable_name(struct arena *arena, const struct fact *fact)
{
    const char *name = arena_copy(arena, fact->text, strcspn(fact->text, "="));

    return name ? name : "";
}

static void put_facts(struct buffer *out, struct arena *arena, const struct fact *fact)
{
    for (const char *last_key = NULL; fact; last_key = fact->key, fact = fact->next) {
        switch (fact->kind) {
        case FACT_TEXT:
            json_put_string(out, fact->key, fact->text);
            break;
        case FACT_LITERAL:
            json_put_raw(out, fact->key, fact->text, strlen(fact->text));
            break;
        case FACT_LIST:
            json_put_strings(out, fact->key, fact->list.items, fact->list.count);
            break;
        case FACT_VARIABLE:
            if (!same_name(last_key, fact->key))
                json_put_object(out, fact->key);
            json_put_string(out, variable_name(arena, fact), strchr(fact->text, '=') + 1);
            if (!fact->next || !same_name(fact->next->key, fact->key))
                json_end_object(out);
            break;
        }
    }
}

/* The description in the shape of a policy file. */
static void put_document(struct buffer *out, const char *key, struct description *description)
{
    const char *last = NULL;

    json_put_object(out, key);
    for (const struct fact_table *each = description->tables; each; each = each->next) {
        if (each->table && !same_name(last, each->table))
            json_put_object(out, each->table);
        if (each->name)
            json_put_object(out, each->name);
        put_facts(out, &description->arena, each->facts);
        if (each->name)
            json_end_object(out);
        if (each->table && !(each->next && same_name(each->next->table, each->table)))
            json_end_object(out);
        last = each->table;
    }
    json_end_object(out);
}

static void put_sources(struct buffer *out, struct description *description)
{
    CLEANUP_BUFFER struct buffer path = {0};

    json_put_object(out, "sources");
    for (const struct fact_table *each = description->tables; each; each = each->next) {
        for (const struct fact *fact = each->facts; fact; fact = fact->next) {
            buffer_truncate(&path, 0);
            if (each->table)
                buffer_printf(&path, "%s.", each->table);
            if (each->name)
                buffer_printf(&path, "%s.", each->name);
            buffer_append_string(&path, fact->key);
            if (fact->kind == FACT_VARIABLE)
                buffer_printf(&path, ".%s", variable_name(&description->arena, fact));
            json_put_string(out, buffer_string(&path), fact->source);
        }
    }
    json_end_object(out);
}

static void put_policy(struct buffer *out, struct description *description)
{
    put_document(out, "policy", description);
    put_sources(out, description);
}

static void put_job(struct buffer *out, struct description *description)
{
    put_document(out, "job", description);
    put_sources(out, description);
}

static void put_lists(struct buffer *out, struct description *description)
{
    static const char *const lists[] = {"tools", "profiles"};

    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        json_put_array(out, lists[i]);
        for (const struct fact_table *each = description->tables; each; each = each->next) {
            if (!same_name(each->table, lists[i]))
                continue;
            json_put_object(out, NULL);
            json_put_string(out, "name", each->name);
            put_facts(out, &description->arena, each->facts);
            json_end_object(out);
        }
        json_end_array(out);
    }
}

static void put_files(struct buffer *out, const struct policy *policy)
{
    const struct strings *files = policy_files(policy);

    json_put_strings(out, "files", files->items, files->count);
}

/* Answers with the description, or with the failure to make it, and frees it. */
static void answer(struct request *request, int result, const struct error *error,
                   struct description *description,
                   void (*put)(struct buffer *out, struct description *description))
{
    if (result < 0) {
        request_fail_with(request, result, error);
    } else {
        struct buffer *out = request_begin(request);

        json_put_object(out, NULL);
        put(out, description);
        put_files(out, request->host->policy);
        json_end_object(out);
        request_end(request);
    }
    arena_free(&description->arena);
}

static const struct viewpoint *complete_viewpoint(const struct request *request, void *params)
{
    struct viewpoint *viewpoint = params;

    viewpoint->caller = &request->caller->identity;
    viewpoint->trusted = is_operator(request);
    return viewpoint;
}

static void handle_list(struct request *request, void *params)
{
    struct description description = {0};
    struct error error;
    int result = policy_summarize(request->host->policy, complete_viewpoint(request, params),
                                  &description, &error);

    answer(request, result, &error, &description, put_lists);
}

static void handle_get(struct request *request, void *params)
{
    struct description description = {0};
    struct error error;
    int result = policy_describe(request->host->policy, complete_viewpoint(request, params),
                                 &description, &error);

    answer(request, result, &error, &description, put_policy);
}

static void handle_explain(struct request *request, void *untyped)
{
    struct job_params *params = untyped;
    struct description description = {0};
    struct identity user;
    struct error error;
    int result = params->sandbox
                     ? error_set(&error, EINVAL,
                                 "sandbox: give that sandbox's profile and workspace instead")
                     : job_params_complete(request, params, &user, &error);

    if (result == 0) {
        struct call_context context =
            host_context(request->host, &request->caller->identity, &user);

        result = policy_explain(request->host->policy, &context, &params->call,
                                is_operator(request), &description, &error);
    }
    answer(request, result, &error, &description, put_job);
}

static void put_lines(struct buffer *out, const char *key, const char *lines)
{
    json_put_array(out, key);
    for (; *lines; lines += *lines == '\n') {
        size_t length = strcspn(lines, "\n");

        json_put_text(out, NULL, lines, length);
        lines += length;
    }
    json_end_array(out);
}

static void handle_reload(struct request *request, void *params)
{
    CLEANUP_BUFFER struct buffer report = {0};

    (void)params;
    if (host_reload(request->host, &report) < 0) {
        buffer_truncate(&report, report.length - 1); /* the last newline */
        request_fail(request, RPC_WRONG_STATE, "the old policy stays in force:\n%s",
                     buffer_string(&report));
        return;
    }
    struct buffer *out = request_begin(request);

    json_put_object(out, NULL);
    put_files(out, request->host->policy);
    put_lines(out, "warnings", buffer_string(&report));
    json_end_object(out);
    request_end(request);
}

static void put_seconds(struct buffer *out, const char *key, int64_t ms)
{
    char number[sizeof "3599.999"];
    int length = snprintf(number, sizeof number, "%.7g", (double)ms / SECOND_MS);

    json_put_raw(out, key, number, (size_t)length);
}

static void handle_settings_get(struct request *request, void *params)
{
    struct global_timeout timeout =
        settings_timeout(request->host->settings, request->host->policy);
    const char *configured_by = timeout.saved ? "the saved settings" : "the policy";
    struct buffer *out = request_begin(request);

    (void)params;
    json_put_object(out, NULL);
    put_seconds(out, "tool_timeout_secs", timeout.configured_ms);
    put_seconds(out, "effective_timeout_secs", timeout.effective_ms);
    json_put_bool(out, "env_override", timeout.variable != NULL);
    put_seconds(out, "min_timeout_secs", TIMEOUT_MIN_MS);
    put_seconds(out, "max_timeout_secs", GLOBAL_TIMEOUT_MAX_MS);
    json_put_string(out, "source", timeout.variable ? timeout.variable : configured_by);
    json_put_string(out, "warning", timeout.warning);
    json_end_object(out);
    request_end(request);
}

struct settings_params {
    int64_t timeout_ms;
    bool reset;
};

struct saving {
    struct settings_change change;
    struct request *request;
};

static void on_saved(struct settings_change *change, int result, const struct error *error)
{
    struct request *request = CONTAINER_OF(change, struct saving, change)->request;

    if (result < 0)
        request_fail(request, RPC_WRONG_STATE, "%s", error->message);
    else
        handle_settings_get(request, NULL);
}

static int check_settings(const struct settings_params *params, struct error *error)
{
    int64_t ms = params->timeout_ms;

    if (params->reset == (ms != CALL_UNSET))
        return error_set(error, EINVAL, "give either tool_timeout or reset");
    if (!params->reset && (ms < TIMEOUT_MIN_MS || ms > GLOBAL_TIMEOUT_MAX_MS || ms % SECOND_MS))
        return error_set(error, EINVAL,
                         "tool_timeout: it must be whole seconds from 1 to %" PRId64 ", not %s",
                         GLOBAL_TIMEOUT_MAX_MS / SECOND_MS, units_duration(ms).text);
    return 0;
}

static void handle_settings_set(struct request *request, void *untyped)
{
    const struct settings_params *params = untyped;
    struct saving *saving = arena_alloc(&request->arena, 1, sizeof *saving);
    struct error error;
    int result =
        saving ? check_settings(params, &error) : error_set(&error, ENOMEM, "out of memory");

    if (!saving || result < 0) {
        request_fail_with(request, result, &error);
        return;
    }
    saving->request = request;
    saving->change.timeout_ms = params->reset ? 0 : params->timeout_ms;
    saving->change.done = on_saved;
    settings_save(request->host->settings, &saving->change);
}

static const struct field viewpoint_fields[] = {
    FIELD("profile", FIELD_STRING, struct viewpoint, profile,
          "Only this profile, and the tools that it offers.", ),
    FIELD("tool", FIELD_STRING, struct viewpoint, tool, "Only this tool.", ),
    {0},
};

static const struct field settings_fields[] = {
    FIELD("tool_timeout", FIELD_DURATION, struct settings_params, timeout_ms,
          "The global timeout: whole seconds from 1 to 3600.", ),
    FIELD("reset", FIELD_BOOL, struct settings_params, reset,
          "Forget the saved value, so that the policy's applies again.", ),
    {0},
};

const struct method policy_methods[] = {
    {
        .name = "policy.list",
        .summary = "The tools and profiles that the caller can use.",
        .handle = handle_list,
        .result = "PolicyList",
        .fields = {viewpoint_fields},
        .params_size = sizeof(struct viewpoint),
    },
    {
        .name = "policy.get",
        .summary = "The policy in force, and where each value was set.",
        .handle = handle_get,
        .result = "Policy",
        .fields = {viewpoint_fields},
        .params_size = sizeof(struct viewpoint),
    },
    {
        .name = "policy.explain",
        .summary = "The job that a call would become, and where each value came from.",
        .handle = handle_explain,
        .result = "PolicyExplanation",
        .fields = {confinement_fields, job_fields, delivery_fields},
        .params_size = sizeof(struct job_params),
        .prepare = job_params_prepare,
    },
    {
        .name = "policy.reload",
        .summary = "Reads the policy files again, all or nothing.",
        .handle = handle_reload,
        .result = "PolicyFiles",
        .root_only = true,
    },
    {
        .name = "settings.get",
        .summary = "The global timeout, and what sets it.",
        .handle = handle_settings_get,
        .result = "Settings",
    },
    {
        .name = "settings.set",
        .summary = "Saves the global timeout, which applies from the next job.",
        .handle = handle_settings_set,
        .result = "Settings",
        .fields = {settings_fields},
        .params_size = sizeof(struct settings_params),
        .root_only = true,
    },
    {0},
};
