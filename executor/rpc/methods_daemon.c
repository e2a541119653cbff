/* The methods that describe the daemon: its health, and this interface in OpenRPC. */
#include <stdio.h>
#include <string.h>

#include "executor/job/audit.h"
#include "executor/rpc/method.h"
#include "lib/jsonscan.h"

/* The text of schemas.json and schemas_policy.json, from schemas.S. */
extern const char job_schemas[], policy_schemas[];

static void put_gauges(struct buffer *out, const struct host *host)
{
    int64_t connections = 0, named = 0, memory = 0;
    const struct account *account;

    LIST_FOREACH (account, &host->accounts, link) {
        connections += account->connections;
        named += account->named_sandboxes;
        memory += account->memory_bytes;
    }
    json_put_object(out, "gauges");
    for (int state = 0; state < STATE_DONE; state++) {
        char name[32];

        snprintf(name, sizeof(name), "jobs_%s", job_state_names[state]);
        json_put_int(out, name, host->counters.jobs_in_state[state]);
    }
    json_put_int(out, "connections", connections);
    json_put_int(out, "named_sandboxes", named);
    json_put_int(out, "spare_sandboxes", sandboxes_counters(host->sandboxes).spares);
    json_put_int(out, "held_bytes", memory);
    json_end_object(out);
}

static void put_counters(struct buffer *out, const struct host *host)
{
    struct sandbox_counters sandboxes = sandboxes_counters(host->sandboxes);
    const struct host_counters *counters = &host->counters;

    json_put_object(out, "counters");
    json_put_int(out, "jobs_accepted", counters->jobs_accepted);
    json_put_int(out, "jobs_refused", counters->jobs_refused);
    json_put_object(out, "jobs_finished");
    for (int reason = 0; reason < REASON_COUNT; reason++)
        json_put_int(out, reason_names[reason], counters->jobs_finished[reason]);
    json_end_object(out);
    json_put_int(out, "output_bytes", counters->output_bytes);
    json_put_int(out, "spare_hits", sandboxes.spare_hits);
    json_put_int(out, "spare_stale", sandboxes.spare_stale);
    json_put_int(out, "launcher_restarts", sandboxes.launcher_restarts);
    json_put_int(out, "policy_reloads", counters->policy_reloads);
    json_put_int(out, "policy_reloads_failed", counters->policy_reloads_failed);
    json_put_int(out, "audit_lines_lost", audit_lines_lost(host->audit));
    json_end_object(out);
}

static void status(struct request *request, void *params)
{
    const struct host *host = request->host;
    struct buffer *out = request_begin(request);

    (void)params;
    json_put_string(out, "version", SANDGLASS_VERSION);
    json_put_int(out, "pid", getpid());
    json_put_int(out, "uptime_ms", clock_now_ms() - host->started_ms);
    json_put_string(out, "sampler", monitor_sampler(host->monitor));
    json_put_string(out, "enforced_by", record_enforcer(sandboxes_controllers(host->sandboxes)));
    json_put_int(out, "slots", host->slots.count);
    put_gauges(out, host);
    put_counters(out, host);
    request_end(request);
}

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
        [FIELD_ITEMS] = "Items", [FIELD_ENV] = "Environment",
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
    for (const struct field *const *table = method->fields; *table; table++)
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

static void discover(struct request *request, void *params)
{
    struct buffer *out = request_begin(request);

    (void)params;
    json_put_string(out, "openrpc", "1.3.2");
    json_put_object(out, "info");
    json_put_string(out, "title", "Sandglass");
    json_put_string(out, "version", SANDGLASS_VERSION);
    json_end_object(out);
    json_put_array(out, "methods");
    for (const struct method *const *table = method_tables; *table; table++)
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

const struct method daemon_methods[] = {
    {"daemon.status", "The daemon's health and counters.", status, .result = "DaemonStatus"},
    {"rpc.discover", "This document.", discover, .result = "OpenRpc"},
    {0},
};
