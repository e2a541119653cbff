#include "executor/workspace/sweep.h"

#include <fcntl.h>
#include <string.h>

#include "executor/workspace/git_vet.h"
#include "executor/workspace/guard_files.h"
#include "executor/workspace/sweep_memory.h"
#include "executor/workspace/sweep_repository.h"
#include "lib/io.h"
#include "lib/path.h"

/* When a walk is cut short, this many of the folders that are left are asked for a `.git`. */
#define LAST_PROBES 512

struct walk {
    struct sweep *sweep;
    /* Shallow folders come first, and those that seldom hold a user's repository last. */
    struct strings soon, later;
    struct strings known; /* sorted: the repositories that are done already */
    int64_t entries_left;
};

static bool is_known(const struct walk *walk, const char *folder)
{
    const char *known = guard_order_holder(&walk->known, folder);

    return known && strcmp(known, folder) == 0;
}

static void visit_repository(struct walk *walk, const char *folder)
{
    if (!is_known(walk, folder))
        sweep_repository(walk->sweep, folder);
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

static void visit_folder(struct walk *walk, const char *folder, struct strings *queue)
{
    struct sweep *sweep = walk->sweep;
    CLEANUP_DIR DIR *listing = sweep_list(sweep, folder);
    bool may_be_repository = false;

    for (const struct dirent *entry; (entry = io_next_entry(listing));) {
        const char *name = entry->d_name;
        bool is_dot_git = strcasecmp(name, ".git") == 0;

        if (--walk->entries_left < 0) {
            may_be_repository = true;
            break;
        }
        may_be_repository |=
            is_dot_git || strcasecmp(name, "refs") == 0 || strcasecmp(name, "commondir") == 0;
        if (!is_folder(listing, entry))
            continue;
        const char *path = path_join(sweep->scratch, folder, name);
        if (!is_worth_entering(sweep, path, false))
            continue;
        if (is_dot_git)
            strings_add(sweep->scratch, &walk->later, path_join(sweep->scratch, path, "modules"));
        else
            strings_add(sweep->scratch, strcmp(name, "node_modules") == 0 ? &walk->later : queue,
                        path);
    }
    if (listing && errno && walk->entries_left >= 0)
        sweep_complain(sweep, folder, errno);
    if (may_be_repository)
        visit_repository(walk, folder);
}

static void walk_areas(struct walk *walk)
{
    struct sweep *sweep = walk->sweep;
    const struct strings *areas = &sweep->guard->order.areas;
    size_t next = 0;

    for (size_t i = 0; i < areas->count; i++)
        if (is_worth_entering(sweep, areas->items[i], true))
            strings_add(sweep->scratch, &walk->soon, areas->items[i]);
    for (; next < walk->soon.count && walk->entries_left >= 0; next++)
        visit_folder(walk, walk->soon.items[next], &walk->soon);
    for (size_t i = 0; i < walk->later.count && walk->entries_left >= 0; i++)
        visit_folder(walk, walk->later.items[i], &walk->later);
    for (size_t i = next; i < MIN(walk->soon.count, next + LAST_PROBES); i++)
        if (guard_exists(AT_FDCWD, path_join(sweep->scratch, walk->soon.items[i], ".git")))
            visit_repository(walk, walk->soon.items[i]);
    sweep->next->complete &= walk->entries_left >= 0;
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

/* After a quick walk that was cut short. The first time in a workspace, it goes on. */
static void recall(struct walk *walk)
{
    struct sweep *sweep = walk->sweep;
    struct strings folders = {0};

    walk->known = strings_copy(sweep->scratch, &sweep->next->folders);
    strings_sort(&walk->known);
    if (!sweep_memory_load(&sweep->guard->order, sweep->scratch, &folders)) {
        *walk = (struct walk){sweep, .known = walk->known, .entries_left = LONG_WALK_ENTRIES};
        sweep->next->complete = true;
        walk_areas(walk);
        sweep_memory_save(&sweep->guard->order, &sweep->next->folders);
    }
    for (size_t i = 0; i < folders.count; i++) {
        CLEANUP_CLOSE int real = guard_open_folder(AT_FDCWD, folders.items[i]);

        if (real >= 0)
            visit_repository(walk, folders.items[i]);
    }
}

static void search(struct walk *walk, enum guard_message how)
{
    int64_t allowed = walk->entries_left;

    walk_areas(walk);
    if (walk->entries_left >= 0 && allowed - walk->entries_left > QUICK_WALK_ENTRIES)
        sweep_memory_save(&walk->sweep->guard->order, &walk->sweep->next->folders);
    else if (walk->entries_left < 0 && allowed == QUICK_WALK_ENTRIES && how == GUARD_SURVEY)
        recall(walk);
}

void sweep_run(struct guard *guard, enum guard_message how)
{
    static struct inventory last;
    struct activity *activity = &guard->shared->activity;
    CLEANUP_ARENA struct arena scratch = {0};
    struct inventory next = {.complete = true};
    bool jobs_idle = how == GUARD_SWEEP && activity->traced && !activity->job_wrote;
    struct sweep sweep = {guard,
                          &last,
                          &next,
                          &scratch,
                          .judges = how >= GUARD_SWEEP,
                          .follows = how == GUARD_FOLLOW,
                          .traced = activity->traced && how != GUARD_SWEEP_BLIND,
                          .by_lulls = how == GUARD_SWEEP};
    struct walk walk = {&sweep, .entries_left = sweep.judges && !jobs_idle
                                                    ? INT64_MAX
                                                    : guard->order.first_walk_entries};

    if (how == GUARD_SURVEY) {
        inventory_free(&last);
        last = (struct inventory){0};
    }
    /* Without events, there is a walk before each job anyway. */
    if (how == GUARD_SURVEY && !activity->traced)
        return;
    if (how != GUARD_SURVEY && sweep.traced && !activity->job_wrote && !activity->host_wrote &&
        !activity->may_have_moved)
        return;
    /* In a repository that we do not know, a file of any name may be a control. */
    bool walks = activity->host_cloned;
    if (!sweep.follows)
        walks |= how == GUARD_SURVEY || !sweep.traced || activity->may_have_moved ||
                 (activity->job_wrote && !last.complete);
    clock_gettime(CLOCK_REALTIME_COARSE, &next.since);
    for (const char *const *name = git_hook_names; *name; name++)
        activity_mind_name(activity, *name);
    if (sweep.judges)
        sweep_restore_removed(&sweep);
    visit_known(&walk);
    if (walks)
        search(&walk, how);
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
    /* During the survey the init goes on reading events. */
    if (how != GUARD_SURVEY)
        activity_forget(activity);
}
