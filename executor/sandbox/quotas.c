/* What keeps one user's jobs from starving another's. */
#include "executor/sandbox/cgroup_limits.h"
#include "executor/sandbox/internal.h"

/* Of the total on processes, one user must leave an eighth to the others. */
#define RESERVE_DIVISOR 8

static int limit_cgroup(const struct sandboxes *sandboxes, uid_t uid, struct error *error)
{
    const struct limits limits = {
        .pids = sandboxes->total_pids - sandboxes->total_pids / RESERVE_DIVISOR,
    };
    const struct controllers lift = {.pids = sandboxes->tree.controllers.pids};
    char name[LAUNCH_CGROUP_NAME_BYTES];

    if (sandboxes->tree.dir < 0)
        return 0;
    cgroup_name_for_user(uid, name);
    CLEANUP_CLOSE int dir = cgroup_open_branch(&sandboxes->tree, name, error);
    return dir < 0 ? dir : cgroup_limits_write(dir, &limits, lift, error);
}

int quotas_find(struct sandboxes *sandboxes, uid_t uid, struct quota **found, struct error *error)
{
    struct quota *quota;

    LIST_FOREACH (quota, &sandboxes->quotas, link) {
        if (quota->uid == uid) {
            *found = quota;
            return 0;
        }
    }
    int result = limit_cgroup(sandboxes, uid, error);
    if (result < 0)
        return result;
    quota = xcalloc(1, sizeof(*quota));
    quota->uid = uid;
    LIST_INSERT_HEAD(&sandboxes->quotas, quota, link);
    *found = quota;
    return 0;
}

int quotas_configure(struct sandboxes *sandboxes, int64_t total_pids, struct error *error)
{
    const struct quota *quota;

    sandboxes->total_pids = total_pids;
    LIST_FOREACH (quota, &sandboxes->quotas, link) {
        int result = limit_cgroup(sandboxes, quota->uid, error);

        if (result < 0)
            return result;
    }
    return 0;
}

void quotas_free(struct sandboxes *sandboxes)
{
    for (struct quota *quota = LIST_FIRST(&sandboxes->quotas), *next; quota; quota = next) {
        next = LIST_NEXT(quota, link);
        free(quota);
    }
}
