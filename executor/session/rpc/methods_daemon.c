/* The methods that the monitor answers, and rpc.discover, which describes this interface. */
#include <stdio.h>
#include <string.h>

#include "executor/session/progress.h"
#include "executor/session/rpc/request.h"
#include "lib/jsonscan.h"

/* The text of schemas.json and schemas_policy.json, from schemas.S. */
extern const char job_schemas[], policy_schemas[];

static void put_reference(struct buffer *out, const char *key, const char *schema)
{
    char target[64];

    snprintf(target, sizeof(target), "#/components/schemas/%s", schema);
    json_put_object(out, key);
    json_put_string(out, "$ref", target);
    json_end_object(out);
}

static void put_choices(struct buffer *out, const char *key, const char *const *choices)
{
    json_put_object(out, key);
    json_put_string(out, "type", "string");
    json_put_array(out, "enum");
    for (; *choices; choices++)
        json_put_string(out, NULL, *choices);
    json_end_array(out);
    json_end_object(out);
}

static void put_field_schema(struct buffer *out, const struct field *field)
{
    static const char *const schemas[] = {
        [FIELD_BOOL] = "Flag",   [FIELD_COUNT] = "Count",     [FIELD_DURATION] = "Duration",
        [FIELD_SIZE] = "Size",   [FIELD_CPUS] = "Cpus",       [FIELD_STRING] = "String",
        [FIELD_WORD] = "Word",   [FIELD_DATA] = "String",     [FIELD_STRINGS] = "Strings",
        [FIELD_ITEMS] = "Items", [FIELD_ENV] = "Environment", [FIELD_WORDS] = "Words",
    };

    if (field->type == FIELD_CHOICE) {
        put_choices(out, "schema", field->choices);
    } else if (field->type == FIELD_CHOICES) {
        json_put_object(out, "schema");
        json_put_string(out, "type", "array");
        put_choices(out, "items", field->choices);
        json_end_object(out);
    } else {
        put_reference(out, "schema", schemas[field->type]);
    }
}

/* OpenRPC wants the required parameters first. */
static void put_params(struct buffer *out, const struct method *method, bool required)
{
    for (const struct field *const *table = method_tables(method); *table; table++)
        for (const struct field *field = *table; field->name; field++) {
            if (field->required != required)
                continue;
            json_put_object(out, NULL);
            json_put_string(out, "name", field->name);
            json_put_string(out, "description", field->help);
            json_put_bool(out, "required", required);
            put_field_schema(out, field);
            json_end_object(out);
        }
}

static void put_method(struct buffer *out, const struct method *method)
{
    json_put_object(out, NULL);
    json_put_string(out, "name", method->name);
    json_put_string(out, "summary", method->summary);
    json_put_string(out, "paramStructure", "by-name");
    json_put_array(out, "params");
    put_params(out, method, true);
    put_params(out, method, false);
    json_end_array(out);
    json_put_object(out, "result");
    json_put_string(out, "name", "result");
    put_reference(out, "schema", method->result);
    json_end_object(out);
    json_end_object(out);
}

/* Puts the members of the JSON object in `text`. */
static void put_members(struct buffer *out, const char *text)
{
    const char *first = strchr(text, '{') + 1;

    json_put_raw(out, NULL, NULL, 0);
    json_scan_compact(out, (struct json_span){first, (size_t)(strrchr(text, '}') - first)});
}

static void discover(struct request *request)
{
    struct buffer *out = request_begin(request);

    json_put_string(out, "openrpc", "1.3.2");
    json_put_object(out, "info");
    json_put_string(out, "title", "Sandglass");
    json_put_string(out, "version", SANDGLASS_VERSION);
    json_end_object(out);
    json_put_array(out, "methods");
    for (const struct method *const *table = all_methods; *table; table++)
        for (const struct method *method = *table; method->name; method++)
            put_method(out, method);
    json_end_array(out);
    json_put_object(out, "x-notifications");
    put_reference(out, "job.output", "Chunk");
    put_reference(out, "job.state", "Status");
    put_reference(out, "job.pipes", "Pipes");
    json_end_object(out);
    json_put_object(out, "components");
    json_put_object(out, "schemas");
    put_members(out, job_schemas);
    put_members(out, policy_schemas);
    json_end_object(out);
    json_end_object(out);
    request_end(request);
}

static void status(struct request *request)
{
    struct job *job;

    TAILQ_FOREACH (job, &request->session->jobs, age)
        progress_flush(job);
    request_forward(request);
}

static const struct field no_fields[] = {{0}};

const struct method daemon_methods[] = {
    {"sandbox.open", "Opens a sandbox that jobs can share.", request_forward, "Sandbox",
     .asks = REQUEST_SANDBOX_OPEN},
    {"sandbox.close", "Cancels a named sandbox's jobs, and ends it.", request_forward, "Sandbox",
     .asks = REQUEST_SANDBOX_CLOSE},
    {"sandbox.list", "The caller's named sandboxes; for root, all.", request_forward, "Sandboxes",
     .asks = REQUEST_SANDBOX_LIST},
    {"policy.list", "The tools and profiles that the caller can use.", request_forward,
     "PolicyList", .asks = REQUEST_POLICY_LIST},
    {"policy.get", "The policy in force, and where each value was set.", request_forward, "Policy",
     .asks = REQUEST_POLICY_GET},
    {"policy.reload", "Reads the policy files again, all or nothing.", request_forward,
     "PolicyFiles", .asks = REQUEST_POLICY_RELOAD},
    {"grants.list", "The caller's saved grants.", request_forward, "Grants",
     .asks = REQUEST_GRANTS_LIST},
    {"grants.add", "Saves grants for a workspace, from its next job on.", request_forward, "Grants",
     .asks = REQUEST_GRANTS_ADD},
    {"grants.remove", "Takes saved grants away.", request_forward, "Grants",
     .asks = REQUEST_GRANTS_REMOVE},
    {"settings.get", "The global timeout, and what sets it.", request_forward, "Settings",
     .asks = REQUEST_SETTINGS_GET},
    {"settings.set", "Saves the global timeout, which applies from the next job.", request_forward,
     "Settings", .asks = REQUEST_SETTINGS_SET},
    {"daemon.status", "The daemon's health and counters.", status, "DaemonStatus",
     .asks = REQUEST_DAEMON_STATUS},
    {"rpc.discover", "This document.", discover, "OpenRpc", .fields = {no_fields}},
    {0},
};

const struct method *const all_methods[] = {run_methods,  job_methods,    follow_methods,
                                            file_methods, daemon_methods, NULL};
