/* How a sweep gets at a path, and what else stands guard there. sweep_judge.h declares these. */
#include <fcntl.h>
#include <string.h>

#include "executor/workspace/guard_files.h"
#include "executor/workspace/sweep_judge.h"
#include "lib/path.h"

struct unlocked {
    struct unlocked *next;
    const char *path;
    mode_t mode;
};

static int set_folder_mode(struct arena *arena, const char *path, mode_t mode)
{
    CLEANUP_CLOSE int parent = guard_open_folder(AT_FDCWD, path_parent(arena, path));

    return parent < 0 ? parent : fchmodat(parent, path_name(path), mode, AT_SYMLINK_NOFOLLOW);
}

bool sweep_unlock(struct sweep *sweep, const char *folder)
{
    bool any = false;

    sweep->hindered = true;
    for (const char *end = folder; *end;) {
        end = strchrnul(end + 1, '/');
        const char *path = arena_copy(sweep->scratch, folder, end - folder);
        mode_t needed = *end ? S_IXUSR : S_IRWXU;
        struct stat status;

        if (!guard_order_writable(&sweep->guard->order, path) || lstat(path, &status) < 0 ||
            !S_ISDIR(status.st_mode))
            continue;
        if (access(path, *end ? X_OK : R_OK | X_OK) < 0)
            activity_mind_closely(&sweep->guard->shared->activity, path);
        if (!sweep->judges || (status.st_mode & needed) == needed ||
            set_folder_mode(sweep->scratch, path, (status.st_mode & ALLPERMS) | needed) < 0)
            continue;
        struct unlocked *unlocked = arena_alloc(sweep->scratch, 1, sizeof(*unlocked));
        *unlocked = (struct unlocked){sweep->unlocked, path, status.st_mode & ALLPERMS};
        sweep->unlocked = unlocked;
        any = true;
    }
    return any;
}

void sweep_lock_again(struct sweep *sweep)
{
    for (; sweep->unlocked; sweep->unlocked = sweep->unlocked->next)
        set_folder_mode(sweep->scratch, sweep->unlocked->path, sweep->unlocked->mode);
}

int sweep_stat(struct sweep *sweep, const char *path, struct stat *status)
{
    int result = checked(lstat(path, status));

    return result == -EACCES && sweep_unlock(sweep, path_parent(sweep->scratch, path))
               ? checked(lstat(path, status))
               : result;
}

void sweep_complain(struct sweep *sweep, const char *path, int code)
{
    sweep->hindered = true;
    if (sweep->judges)
        refusals_add(&sweep->guard->shared->refusals, REFUSAL_UNKNOWN, path, NULL,
                     "the guards could not deal with it (%s), so look at it before you run git, an "
                     "agent or an editor there",
                     strerror(code));
}

void sweep_mind(struct sweep *sweep, const char *folder, const char *name)
{
    struct activity *activity = &sweep->guard->shared->activity;

    if (!guard_order_writable(&sweep->guard->order, folder))
        return;
    activity_mind_name(activity, name);
    if (!sweep->minded || strcmp(sweep->minded, folder) != 0)
        activity_mind_folder(activity, AT_FDCWD, folder);
    sweep->minded = folder;
}

bool sweep_is_lent(const struct sweep *sweep, const struct noted *noted)
{
    return guard_order_allows(&(struct guard_order){.allowed = sweep->guard->borrowed}, noted->unit,
                              noted->path);
}

bool sweep_is_served(struct sweep *sweep, const char *path, struct control *control)
{
    struct guard *guard = sweep->guard;
    struct stat mounted, now;

    *control = (struct control){guard, sweep->scratch, guard_order_server(&guard->order, path),
                                .path = path};
    /* If the host has replaced what we serve, our mount has fallen off. */
    if (control->server < 0 || fstat(guard->roots[control->server], &mounted) < 0 ||
        lstat(guard->order.served.items[control->server], &now) < 0 || now.st_ino != mounted.st_ino)
        return false;
    control_classify(control);
    return true;
}
