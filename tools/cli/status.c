/* sandglass status: the health of the daemon. */
#include <inttypes.h>

#include "tools/cli/commands.h"
#include "tools/cli/prometheus.h"
#include "tools/cli/remote.h"
#include "tools/cli/table.h"

static const struct command_option status_options[] = {
    {"prometheus", OPTION_SWITCH, .help = "print the numbers in Prometheus text form"},
    {0},
};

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
        prometheus_append(out, status);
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
