/* A protected path that the user makes while a job runs is not served, so that job can remove it.
 */
#include <fcntl.h>
#include <search.h>
#include <string.h>

#include "executor/workspace/guard_files.h"
#include "executor/workspace/sweep_judge.h"
#include "lib/path.h"

/* As `mkdir -p`, with no symlink on the way. Returns the folder, open. */
static int make_folder(struct sweep *sweep, const char *path)
{
    int folder = guard_open_folder(AT_FDCWD, "/");

    for (char *rest = arena_string(sweep->scratch, path + 1), *name;
         folder >= 0 && (name = strsep(&rest, "/"));) {
        CLEANUP_CLOSE int above = folder;

        folder = guard_open_folder(above, name);
        if (folder == -ENOENT && mkdirat(above, name, 0755) == 0)
            folder = guard_open_folder(above, name);
    }
    return folder;
}

static bool job_may_have_removed(const struct activity *activity, const struct noted *was)
{
    return was->removal && activity_time(activity, ACTIVITY_HOST, was->removal) <= was->seen_at &&
           MAX(activity_time(activity, ACTIVITY_JOBS, was->removal), activity->lost_at) >
               was->seen_at;
}

static void restore(const void *node, VISIT visit, void *context)
{
    const struct noted *was = *(const struct noted *const *)node;
    struct sweep *sweep = context;
    struct guard_shared *shared = sweep->guard->shared;

    if ((visit != leaf && visit != postorder) || !was->text.data ||
        !job_may_have_removed(&shared->activity, was) || guard_exists(AT_FDCWD, was->path) ||
        sweep_is_lent(sweep, was))
        return;
    CLEANUP_CLOSE int folder = make_folder(sweep, path_parent(sweep->scratch, was->path));
    int result =
        folder < 0 ? folder : guard_install(folder, path_name(was->path), was->text, &was->status);
    if (result < 0)
        sweep_complain(sweep, was->path, -result);
    else
        refusals_add(&shared->refusals, REFUSAL_UNKNOWN, was->path, was->path,
                     "it is protected, so it was put back after the job had removed it");
}

void sweep_restore_removed(struct sweep *sweep)
{
    twalk_r(sweep->last->by_path, restore, sweep);
}
