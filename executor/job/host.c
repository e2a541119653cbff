#include "executor/job/host.h"

#include "executor/job/audit.h"
#include "executor/job/named.h"
#include "executor/job/queue.h"
#include "executor/job/registry.h"
#include "executor/job/settings.h"
#include "policy/deadline.h"

static int set_audit_path(struct host *host, const struct daemon_policy *rules)
{
    CLEANUP_BUFFER struct buffer path = {0};

    if (rules->audit_log)
        buffer_append_string(&path, rules->audit_log);
    else
        buffer_printf(&path, "%s/audit.jsonl", host->options.state_dir);
    return path.failed ? -ENOMEM : audit_set_path(host->audit, path.data);
}

static int apply_policy(struct host *host, const struct policy *policy, struct error *error)
{
    const struct daemon_policy *rules = policy_daemon(policy);
    struct controllers controllers = sandboxes_controllers(host->sandboxes);
    struct limits sampled = {
        .memory_bytes = controllers.memory ? 0 : rules->totals.memory_bytes,
        .pids = controllers.pids ? 0 : rules->totals.pids,
    };
    int result = sandboxes_configure(host->sandboxes, &rules->totals, error);

    if (result < 0)
        return result;
    if (set_audit_path(host, rules) < 0)
        return error_system(error, ENOMEM, "cannot apply the policy");
    monitor_set_totals(host->monitor, &sampled);
    host->slots = deadline_slots(getenv("SANDGLASS_SLOTS"), rules->slots);
    queue_wake(host->queue);
    return 0;
}

static int open_parts(struct host *host, struct error *error)
{
    int result;

    host->audit = audit_new(host->loop);
    host->queue = queue_new(host);
    host->registry = registry_new(host);
    if (!host->audit || !host->queue || !host->registry)
        return error_system(error, ENOMEM, "cannot start");
    /* Jobs run without a state folder; what needs one says so when it fails. */
    io_make_folders(host->options.state_dir, 0700);
    result = settings_open(host->loop, host->options.state_dir, &host->settings, error);
    if (result == 0)
        result = sandboxes_open(host->loop, &host->sandboxes, error);
    if (result == 0)
        result = monitor_new(host->loop, sandboxes_cgroup_dir(host->sandboxes),
                             host->options.sampler, &host->monitor, error);
    return result < 0 ? result : apply_policy(host, host->policy, error);
}

int host_open(struct loop *loop, const struct host_options *options, struct host **out,
              struct buffer *report)
{
    struct host *host = calloc(1, sizeof(*host));
    struct error error;
    int result;

    *out = host;
    if (!host) {
        buffer_append_string(report, "out of memory\n");
        return -ENOMEM;
    }
    host->loop = loop;
    host->options = *options;
    host->started_ms = clock_now_ms();
    TAILQ_INIT(&host->named);
    result = policy_load(options->policy_file, &host->policy, report);
    if (result < 0)
        return result;
    result = open_parts(host, &error);
    if (result < 0)
        buffer_printf(report, "%s\n", error.message);
    return result;
}

int host_reload(struct host *host, struct buffer *report)
{
    struct policy *policy = NULL;
    struct error error;
    int result = policy_load(host->options.policy_file, &policy, report);

    if (result == 0 && (result = apply_policy(host, policy, &error)) < 0) {
        buffer_printf(report, "%s\n", error.message);
        policy_free(policy);
        apply_policy(host, host->policy, &error);
    }
    if (result < 0) {
        host->counters.policy_reloads_failed++;
        return result;
    }
    policy_free(host->policy);
    host->policy = policy;
    host->counters.policy_reloads++;
    return 0;
}

void host_stop(struct host *host)
{
    static const char why[] = "cancelled because the daemon is stopping; run it again later";

    host->stopping = true;
    if (host->audit)
        audit_retry(host->audit);
    for (struct job *job = NULL; host->registry && (job = job_next(host, job));)
        job_cancel(job, why);
    for (struct named *named = NULL; (named = named_next(host, named));)
        named_close(named, why);
}

bool host_is_busy(const struct host *host)
{
    for (int state = 0; state < STATE_DONE; state++)
        if (host->counters.jobs_in_state[state] > 0)
            return true;
    return !TAILQ_EMPTY(&host->named);
}

void host_dismiss_helpers(struct host *host)
{
    if (host->monitor)
        monitor_free(host->monitor);
    host->monitor = NULL;
    sandboxes_free(host->sandboxes);
    host->sandboxes = NULL;
}

void host_free(struct host *host)
{
    if (!host)
        return;
    registry_free(host->registry);
    queue_free(host->queue);
    audit_free(host->audit);
    account_free_all(host);
    if (host->settings)
        settings_free(host->settings);
    if (host->policy)
        policy_free(host->policy);
    free(host);
}
