#include "executor/monitor/executor.h"

#include "executor/monitor/account.h"
#include "executor/monitor/audit.h"
#include "executor/monitor/queue.h"
#include "executor/monitor/watches.h"
#include "policy/deadline.h"

static void set_audit_path(struct executor *executor, const struct daemon_policy *rules)
{
    CLEANUP_BUFFER struct buffer usual = {0};

    buffer_printf(&usual, "%s/audit.jsonl", executor->options.state_dir);
    audit_set_path(executor->audit, rules->audit_log ? rules->audit_log : usual.data);
}

int executor_apply_policy(struct executor *executor, struct error *error)
{
    const struct daemon_policy *rules = policy_daemon(executor->policy);
    struct controllers controllers = sandboxes_controllers(executor->sandboxes);
    struct limits sampled = {
        .memory_bytes = controllers.memory ? 0 : rules->totals.memory_bytes,
        .pids = controllers.pids ? 0 : rules->totals.pids,
    };
    struct account *account;
    int result = sandboxes_configure(executor->sandboxes, &rules->totals, error);

    if (result < 0)
        return result;
    set_audit_path(executor, rules);
    watches_set_totals(executor->watches, &sampled);
    executor->slots = deadline_slots(getenv("SANDGLASS_SLOTS"), rules->slots);
    queue_wake(executor->queue);
    LIST_FOREACH (account, &executor->accounts, entry)
        account_send(account, EVENT_LIMITS, &rules->caller_spool_bytes, sizeof(int64_t));
    return 0;
}

int executor_reload(struct executor *executor, struct buffer *report)
{
    struct policy *old = executor->policy, *new = NULL;
    struct error error;
    int result = policy_load(executor->options.policy_file, &new, report);

    if (result == 0) {
        executor->policy = new;
        result = executor_apply_policy(executor, &error);
        executor->policy = result < 0 ? old : new;
        policy_free(result < 0 ? new : old);
        if (result < 0) {
            buffer_printf(report, "%s\n", error.message);
            executor_apply_policy(executor, &error);
        }
    }
    executor->counters.policy_reloads += result == 0;
    executor->counters.policy_reloads_failed += result < 0;
    return result;
}
