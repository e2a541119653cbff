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

/* The file, or a folder above it. */
static bool has_removed(const struct sweep *sweep, enum activity_party party,
                        const struct noted *was)
{
    const struct activity *activity = &sweep->guard->shared->activity;
    uint64_t removal = was->removal;

    for (const char *path = was->path; activity_time(activity, party, removal) <= was->seen_at;) {
        path = path_parent(sweep->scratch, path);
        if (strcmp(path, "/") == 0)
            return false;
        removal = activity_removal(activity, path_parent(sweep->scratch, path), path_name(path));
    }
    return true;
}

static void restore(const void *node, VISIT visit, void *context)
{
    const struct noted *was = *(const struct noted *const *)node;
    struct sweep *sweep = context;
    struct guard_shared *shared = sweep->guard->shared;

    if ((visit != leaf && visit != postorder) || !was->text.data || !was->removal ||
        guard_exists(AT_FDCWD, was->path) || has_removed(sweep, ACTIVITY_HOST, was) ||
        sweep_is_lent(sweep, was))
        return;
    bool by_job = has_removed(sweep, ACTIVITY_JOBS, was);
    if (!by_job && shared->activity.lost_at <= was->seen_at)
        return;
    CLEANUP_CLOSE int folder = make_folder(sweep, path_parent(sweep->scratch, was->path));
    int result =
        folder < 0 ? folder : guard_install(folder, path_name(was->path), was->text, &was->status);
    if (result < 0)
        sweep_complain(sweep, was->path, -result);
    else
        refusals_add(&shared->refusals, REFUSAL_UNKNOWN, was->path, was->path,
                     "it is protected, so it was put back after the job %s removed it",
                     by_job ? "had" : "may have");
}

void sweep_restore_removed(struct sweep *sweep)
{
    twalk_r(sweep->last->by_path, restore, sweep);
}
