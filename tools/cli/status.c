/* sandglass status: the health of the daemon. */
#include <inttypes.h>
#include <string.h>

#include "lib/units.h"
#include "tools/cli/commands.h"
#include "tools/cli/remote.h"
#include "tools/cli/table.h"

#define METRIC_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

static const struct command_option status_options[] = {
    {"prometheus", OPTION_SWITCH, .help = "print the numbers in Prometheus text form"},
    {0},
};

static const struct {
    const char *key, *help;
} metrics[] = {
    {"uptime_ms", "Time since the daemon started."},
    {"slots", "The policy's slots for running jobs."},
    {"jobs_pending_approval", "Jobs that wait for approval."},
    {"jobs_queued", "Jobs that wait for a slot."},
    {"jobs_running", "Jobs that are running."},
    {"jobs_stopping", "Jobs that are being ended."},
    {"connections", "Clients that are connected."},
    {"named_sandboxes", "Named sandboxes that are open."},
    {"spare_sandboxes", "Sandboxes that were built ahead, and wait for a job."},
    {"held_bytes", "Memory that is held for callers' jobs."},
    {"jobs_accepted", "Jobs that were accepted."},
    {"jobs_refused", "Jobs that were refused."},
    {"jobs_finished", "Jobs that have ended, by reason."},
    {"output_bytes", "Output that jobs have written."},
    {"spare_hits", "Jobs that ran in a sandbox that was built ahead."},
    {"spare_stale", "Sandboxes that were built ahead, and dropped as the host had changed."},
    {"launcher_restarts", "Times that the launcher was started again."},
    {"policy_reloads", "Reloads of the policy."},
    {"policy_reloads_failed", "Reloads of the policy that failed."},
    {"audit_lines_lost", "Lines that could not be written to the audit log."},
};

static void append_label(struct buffer *out, const char *name, const char *value)
{
    buffer_printf(out, "%s=\"", name);
    for (; *value; value++) {
        if (*value == '"' || *value == '\\')
            buffer_append_byte(out, '\\');
        buffer_append(out, (unsigned char)*value < ' ' ? " " : value, 1);
    }
    buffer_append_byte(out, '"');
}

/* Prometheus wants seconds, and "_total" on a counter. An object gives a sample by reason. */
static void append_metric(struct buffer *out, const char *key, json_t *value, bool is_counter)
{
    CLEANUP_BUFFER struct buffer name = {0};
    size_t length = strspn(key, METRIC_CHARACTERS);
    bool is_time = length > strlen("_ms") && strcmp(key + length - strlen("_ms"), "_ms") == 0;
    const char *reason;
    json_t *count;

    if (key[length] || !(json_is_number(value) || json_is_object(value)))
        return;
    buffer_printf(&name, "sandglass_%.*s%s%s", (int)(length - (is_time ? strlen("_ms") : 0)), key,
                  is_time ? "_seconds" : "", is_counter ? "_total" : "");
    for (size_t i = 0; i < ARRAY_LENGTH(metrics); i++)
        if (strcmp(metrics[i].key, key) == 0)
            buffer_printf(out, "# HELP %s %s\n", buffer_string(&name), metrics[i].help);
    buffer_printf(out, "# TYPE %s %s\n", buffer_string(&name), is_counter ? "counter" : "gauge");
    if (json_is_number(value))
        buffer_printf(out, "%s %.15g\n", buffer_string(&name),
                      json_number_value(value) / (is_time ? (double)SECOND_MS : 1));
    json_object_foreach (value, reason, count) {
        buffer_printf(out, "%s{", buffer_string(&name));
        append_label(out, "reason", reason);
        buffer_printf(out, "} %.15g\n", json_number_value(count));
    }
}

static void append_prometheus(struct buffer *out, const json_t *status)
{
    static const char *const labels[] = {"version", "sampler", "enforced_by"};
    json_t *gauges = json_object_get(status, "gauges");
    json_t *counters = json_object_get(status, "counters");
    const char *key;
    json_t *value;

    buffer_append_string(
        out, "# HELP sandglass_info The daemon's version, sampler and means of limiting.\n"
             "# TYPE sandglass_info gauge\nsandglass_info");
    for (size_t i = 0; i < ARRAY_LENGTH(labels); i++) {
        buffer_append_byte(out, i == 0 ? '{' : ',');
        append_label(out, labels[i], member_string(status, labels[i]));
    }
    buffer_append_string(out, "} 1\n");
    append_metric(out, "uptime_ms", json_object_get(status, "uptime_ms"), false);
    append_metric(out, "slots", json_object_get(status, "slots"), false);
    json_object_foreach (gauges, key, value)
        append_metric(out, key, value, false);
    json_object_foreach (counters, key, value)
        append_metric(out, key, value, true);
}

static void append_numbers(struct buffer *out, const char *heading, json_t *numbers)
{
    struct table table = {0};
    const char *key;
    const char *reason;
    json_t *value;
    json_t *count;

    table_add_titles(&table, (const char *const[]){heading, ">", NULL});
    json_object_foreach (numbers, key, value) {
        if (json_is_number(value)) {
            table_add(&table, STYLE_PLAIN, "%s", key);
            table_add(&table, STYLE_PLAIN, "%.15g", json_number_value(value));
        }
        json_object_foreach (value, reason, count) {
            if (json_number_value(count) == 0)
                continue;
            table_add(&table, STYLE_PLAIN, "%s: %s", key, reason);
            table_add(&table, STYLE_PLAIN, "%.15g", json_number_value(count));
        }
    }
    buffer_append_byte(out, '\n');
    table_finish(&table, false, out);
}

static void append_summary(struct buffer *out, const json_t *status)
{
    buffer_append_string(out, "sandglassd ");
    view_append(out, STYLE_PLAIN, member_string(status, "version"));
    buffer_printf(
        out, ", pid %" PRId64 ", up %s, %" PRId64 " slots\nsampler: ", member_int(status, "pid"),
        view_duration(member_int(status, "uptime_ms")).text, member_int(status, "slots"));
    view_append(out, STYLE_PLAIN, member_string(status, "sampler"));
    buffer_append_string(out, "; limits enforced by: ");
    view_append(out, STYLE_PLAIN, member_string(status, "enforced_by"));
    buffer_append_byte(out, '\n');
    append_numbers(out, "NOW", json_object_get(status, "gauges"));
    append_numbers(out, "SINCE THE START", json_object_get(status, "counters"));
}

static void present(struct invocation *call, json_t *status, struct buffer *out)
{
    if (command_has(call, "prometheus"))
        append_prometheus(out, status);
    else
        append_summary(out, status);
}

static int show_status(struct invocation *call)
{
    if (command_has(call, "json") && command_has(call, "prometheus"))
        return command_misuse(call, "choose one of --json and --prometheus");
    return remote_show(call, "daemon.status", NULL, present);
}

const struct command status_command = {
    .name = "status",
    .usage = "[OPTIONS]",
    .summary = "show the daemon's health and counters",
    .examples = "sandglass status\n"
                "sandglass status --prometheus >sandglass.prom\n",
    .options = {status_options, json_options, socket_options},
    .run = show_status,
};
