#include "executor/workspace/sweep.h"

#include <fcntl.h>
#include <string.h>

#include "executor/workspace/git_vet.h"
#include "executor/workspace/guard_files.h"
#include "executor/workspace/sweep_repository.h"
#include "lib/io.h"
#include "lib/path.h"

struct walk {
    struct sweep *sweep;
    struct strings queue;
    struct strings known; /* sorted: the repositories that are done already */
};

static bool is_known(const struct walk *walk, const char *folder)
{
    const char *known = guard_order_holder(&walk->known, folder);

    return known && strcmp(known, folder) == 0;
}

static bool is_folder(DIR *listing, const struct dirent *entry)
{
    struct stat status;

    if (entry->d_type != DT_UNKNOWN)
        return entry->d_type == DT_DIR;
    return fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
           S_ISDIR(status.st_mode);
}

/* A git folder that is served has nothing more to find, and an area is walked by itself. */
static bool is_worth_entering(struct sweep *sweep, const char *folder, bool is_area)
{
    const struct guard_order *order = &sweep->guard->order;
    const char *area = guard_order_holder(&order->areas, folder);
    const char *served = guard_order_holder(&order->served, folder);
    struct control control;

    return guard_order_writable(order, folder) && (is_area || strcmp(area, folder) != 0) &&
           !(served && strcmp(served, folder) == 0 && sweep_is_served(sweep, folder, &control) &&
             control_is_in_git_folder(&control));
}

static void visit_folder(struct walk *walk, const char *folder)
{
    struct sweep *sweep = walk->sweep;
    CLEANUP_DIR DIR *listing = sweep_list(sweep, folder);
    bool may_be_repository = false;

    for (const struct dirent *entry; (entry = io_next_entry(listing));) {
        const char *name = entry->d_name;
        bool is_dot_git = strcasecmp(name, ".git") == 0;

        may_be_repository |=
            is_dot_git || strcasecmp(name, "refs") == 0 || strcasecmp(name, "commondir") == 0;
        if (!is_folder(listing, entry))
            continue;
        const char *path = path_join(sweep->scratch, folder, name);
        if (is_worth_entering(sweep, path, false))
            strings_add(sweep->scratch, &walk->queue,
                        is_dot_git ? path_join(sweep->scratch, path, "modules") : path);
    }
    if (listing && errno)
        sweep_complain(sweep, folder, errno);
    if (may_be_repository && !is_known(walk, folder))
        sweep_repository(sweep, folder);
}

/* It has no limit: only what has been found before a job starts can be put back. */
static void walk_areas(struct walk *walk)
{
    struct sweep *sweep = walk->sweep;
    const struct strings *areas = &sweep->guard->order.areas;

    for (size_t i = 0; i < areas->count; i++)
        if (is_worth_entering(sweep, areas->items[i], true))
            strings_add(sweep->scratch, &walk->queue, areas->items[i]);
    for (size_t i = 0; i < walk->queue.count; i++)
        visit_folder(walk, walk->queue.items[i]);
}

static void visit_known(struct walk *walk)
{
    struct sweep *sweep = walk->sweep;
    const struct guard_order *order = &sweep->guard->order;
    const struct strings *lists[] = {&order->tops, &sweep->last->folders};

    for (size_t i = 0; i < order->watched.count; i++) {
        const char *area = guard_order_holder(&order->areas, order->watched.items[i]);

        sweep_protected(sweep, order->watched.items[i],
                        &(struct role){CONTROL_FIXED, .top = area ? area : "/", .must_stay = true});
    }
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++)
        for (size_t j = 0; j < lists[i]->count; j++)
            if (*lists[i]->items[j])
                strings_add(sweep->scratch, &walk->known, lists[i]->items[j]);
    strings_sort(&walk->known);
    for (size_t i = 0; i < walk->known.count; i++) {
        const char *folder = walk->known.items[i];
        CLEANUP_CLOSE int real = guard_open_folder(AT_FDCWD, folder);

        if (real != -ELOOP && (i == 0 || strcmp(folder, walk->known.items[i - 1]) != 0))
            sweep_repository(sweep, folder);
    }
}

/* Whether a repository may be missing from those that the last sweep left. */
static bool must_walk(const struct sweep *sweep, enum guard_message how)
{
    struct activity *activity = &sweep->guard->shared->activity;

    /* The init goes on reading events during a survey, and what comes now is for the next sweep. */
    if (how == GUARD_SURVEY)
        return activity_take_moves(activity) || sweep->last->since.tv_sec == 0;
    /* In a repository that we do not know, a file of any name may be a control. */
    return activity->host_cloned ||
           (!sweep->follows && (!sweep->traced || activity->may_have_moved ||
                                (activity->job_wrote && !sweep->last->complete)));
}

void sweep_run(struct guard *guard, enum guard_message how)
{
    static struct inventory last;
    struct activity *activity = &guard->shared->activity;
    CLEANUP_ARENA struct arena scratch = {0};
    struct inventory next = {.complete = true};
    struct sweep sweep = {guard,
                          &last,
                          &next,
                          &scratch,
                          .judges = how >= GUARD_SWEEP,
                          .follows = how == GUARD_FOLLOW,
                          .traced = activity->traced && how != GUARD_SWEEP_BLIND,
                          .by_lulls = how == GUARD_SWEEP};
    struct walk walk = {.sweep = &sweep};

    /* Without events, there is a walk before each job anyway. */
    if (how == GUARD_SURVEY && !activity->traced)
        return;
    if (how != GUARD_SURVEY && sweep.traced && !activity->job_wrote && !activity->host_wrote &&
        !activity->may_have_moved)
        return;
    bool walks = must_walk(&sweep, how);
    clock_gettime(CLOCK_REALTIME_COARSE, &next.since);
    for (const char *const *name = git_hook_names; *name; name++)
        activity_mind_name(activity, *name);
    if (sweep.judges)
        sweep_restore_removed(&sweep);
    visit_known(&walk);
    if (walks)
        walk_areas(&walk);
    if (sweep.follows) {
        for (size_t i = 0; i < next.folders.count; i++)
            if (!is_known(&walk, next.folders.items[i]))
                strings_add(&last.arena, &last.folders,
                            arena_string(&last.arena, next.folders.items[i]));
        last.complete &= next.complete;
        inventory_free(&next);
        activity->host_wrote = activity->host_cloned = false;
        return;
    }
    next.complete &= walks || last.complete;
    sweep_lock_again(&sweep);
    inventory_free(&last);
    last = next;
    if (how != GUARD_SURVEY)
        activity_forget(activity);
}
