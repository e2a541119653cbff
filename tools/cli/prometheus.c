#include "tools/cli/prometheus.h"

#include <string.h>

#include "lib/units.h"

#define METRIC_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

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

void prometheus_append(struct buffer *out, const json_t *status)
{
    static const char *const labels[] = {"version", "sampler", "enforced_by"};
    json_t *gauges = json_object_get(status, "gauges");
    json_t *counters = json_object_get(status, "counters");
    const char *key;
    json_t *value;

    buffer_append_string(out, "# TYPE sandglass_info gauge\nsandglass_info");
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
