/* The settings.* methods. */
#include <inttypes.h>
#include <stdio.h>

#include "executor/job/settings.h"
#include "executor/rpc/method.h"
#include "policy/deadline.h"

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
    put_seconds(out, "tool_timeout_secs", timeout.configured_ms);
    put_seconds(out, "effective_timeout_secs", timeout.effective_ms);
    json_put_bool(out, "env_override", timeout.variable != NULL);
    put_seconds(out, "min_timeout_secs", TIMEOUT_MIN_MS);
    put_seconds(out, "max_timeout_secs", GLOBAL_TIMEOUT_MAX_MS);
    json_put_string(out, "source", timeout.variable ? timeout.variable : configured_by);
    json_put_string(out, "warning", timeout.warning);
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

static const struct field settings_fields[] = {
    FIELD("tool_timeout", FIELD_DURATION, struct settings_params, timeout_ms,
          "The global timeout: whole seconds from 1 to 3600."),
    FIELD("reset", FIELD_BOOL, struct settings_params, reset,
          "Forget the saved value, so that the policy's applies again."),
    {0},
};

const struct method settings_methods[] = {
    {"settings.get", "The global timeout, and what sets it.", handle_settings_get,
     .result = "Settings"},
    {"settings.set", "Saves the global timeout, which applies from the next job.",
     handle_settings_set, "Settings", .fields = {settings_fields}, sizeof(struct settings_params),
     .root_only = true},
    {0},
};
