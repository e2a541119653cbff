/* The requests about the daemon itself: its settings and its health. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "executor/monitor/request.h"
#include "executor/monitor/settings.h"
#include "lib/alloc.h"
#include "lib/jsonwrite.h"
#include "policy/deadline.h"

static void put_seconds(struct buffer *out, const char *key, int64_t ms)
{
    char number[sizeof "3599.999"];
    int length = snprintf(number, sizeof number, "%.7g", (double)ms / SECOND_MS);

    json_put_raw(out, key, number, (size_t)length);
}

static void put_settings(struct buffer *out, const struct executor *executor)
{
    struct global_timeout timeout = settings_timeout(executor->settings, executor->policy);
    const char *configured_by = timeout.saved ? "the saved settings" : "the policy";

    put_seconds(out, "tool_timeout_secs", timeout.configured_ms);
    put_seconds(out, "effective_timeout_secs", timeout.effective_ms);
    json_put_bool(out, "env_override", timeout.variable != NULL);
    put_seconds(out, "min_timeout_secs", TIMEOUT_MIN_MS);
    put_seconds(out, "max_timeout_secs", GLOBAL_TIMEOUT_MAX_MS);
    json_put_string(out, "source", timeout.variable ? timeout.variable : configured_by);
    json_put_string(out, "warning", timeout.warning);
}

int answer_settings_get(struct request *request)
{
    put_settings(&request->reply, request->executor);
    return 0;
}

struct saving {
    struct settings_change change;
    struct reply_address address;
};

static void on_saved(struct settings_change *change, int result, const struct error *error)
{
    struct saving *saving = CONTAINER_OF(change, struct saving, change);
    CLEANUP_BUFFER struct buffer reply = {0};

    if (result == 0)
        put_settings(&reply, saving->address.account->executor);
    reply_send(saving->address, result < 0 ? -EALREADY : 0, &reply, NULL, error);
    free(saving);
}

static int check_settings(const struct params *params, struct error *error)
{
    int64_t ms = params->tool_timeout_ms;

    if (params->reset == (ms != CALL_UNSET))
        return error_set(error, EINVAL, "give either tool_timeout or reset");
    if (!params->reset && (ms < TIMEOUT_MIN_MS || ms > GLOBAL_TIMEOUT_MAX_MS || ms % SECOND_MS))
        return error_set(error, EINVAL,
                         "tool_timeout: it must be whole seconds from 1 to %" PRId64 ", not %s",
                         GLOBAL_TIMEOUT_MAX_MS / SECOND_MS, units_duration(ms).text);
    return 0;
}

int answer_settings_set(struct request *request)
{
    const struct params *params = &request->params;
    int result = check_settings(params, &request->error);
    struct saving *saving;

    if (result < 0)
        return result;
    saving = xcalloc(1, sizeof(*saving));
    saving->address = request_defer(request);
    saving->change.timeout_ms = params->reset ? 0 : params->tool_timeout_ms;
    saving->change.done = on_saved;
    settings_save(request->executor->settings, &saving->change);
    return REPLY_LATER;
}

static int64_t session_bytes(const struct account *account)
{
    char path[32], text[4096];

    snprintf(path, sizeof(path), "/proc/%d/status", account->session_pid);
    if (!link_is_open(&account->link) || io_read_small(AT_FDCWD, path, text, sizeof(text)) < 0)
        return 0;
    return MAX(io_keyed_number(text, "RssAnon"), 0) * KIB;
}

static void put_gauges(struct buffer *out, const struct executor *executor)
{
    int64_t named = 0, memory = 0;
    const struct account *account;

    LIST_FOREACH (account, &executor->accounts, entry) {
        named += account->named_sandboxes;
        memory += account->held_bytes + session_bytes(account);
    }
    json_put_object(out, "gauges");
    for (int state = 0; state < STATE_DONE; state++) {
        char name[32];

        snprintf(name, sizeof(name), "jobs_%s", job_state_names[state]);
        json_put_int(out, name, executor->counters.jobs_in_state[state]);
    }
    json_put_int(out, "connections", executor->counters.connections);
    json_put_int(out, "named_sandboxes", named);
    json_put_int(out, "spare_sandboxes", sandboxes_counters(executor->sandboxes).spares);
    json_put_int(out, "held_bytes", memory);
    json_end_object(out);
}

static void put_counters(struct buffer *out, const struct executor *executor)
{
    struct sandbox_counters sandboxes = sandboxes_counters(executor->sandboxes);
    const struct executor_counters *counters = &executor->counters;

    json_put_object(out, "counters");
    json_put_int(out, "jobs_accepted", counters->jobs_accepted);
    json_put_int(out, "jobs_refused", counters->jobs_refused);
    json_put_object(out, "jobs_finished");
    for (int reason = 0; reason < REASON_COUNT; reason++)
        json_put_int(out, reason_names[reason], counters->jobs_finished[reason]);
    json_end_object(out);
    json_put_int(out, "output_bytes", (int64_t)(counters->output_bytes & INT64_MAX));
    json_put_int(out, "spare_hits", sandboxes.spare_hits);
    json_put_int(out, "spare_stale", sandboxes.spare_stale);
    json_put_int(out, "launcher_restarts", sandboxes.launcher_restarts);
    json_put_int(out, "policy_reloads", counters->policy_reloads);
    json_put_int(out, "policy_reloads_failed", counters->policy_reloads_failed);
    json_put_int(out, "audit_lines_lost", audit_lines_lost(executor->audit));
    json_end_object(out);
}

int answer_daemon_status(struct request *request)
{
    const struct executor *executor = request->executor;
    struct buffer *out = &request->reply;

    json_put_string(out, "version", SANDGLASS_VERSION);
    json_put_int(out, "pid", getpid());
    json_put_int(out, "uptime_ms", clock_now_ms() - executor->started_ms);
    json_put_string(out, "sampler", watches_sampler(executor->watches));
    json_put_string(out, "enforced_by", job_enforcer(sandboxes_controllers(executor->sandboxes)));
    json_put_int(out, "slots", executor->slots.count);
    put_gauges(out, executor);
    put_counters(out, executor);
    return 0;
}
