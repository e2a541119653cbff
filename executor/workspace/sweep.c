#include "executor/workspace/sweep.h"

#include <fcntl.h>
#include <string.h>

#include "executor/workspace/git_vet.h"
#include "executor/workspace/guard_files.h"
#include "executor/workspace/sweep_repository.h"
#include "executor/workspace/sweep_walk.h"
#include "lib/io.h"

/* Returns the repositories that it has been to, sorted. */
static struct strings visit_known(struct sweep *sweep)
{
    const struct guard_order *order = &sweep->guard->order;
    const struct strings *lists[] = {&order->tops, &sweep->last->folders};
    struct strings known = {0};

    for (size_t i = 0; i < order->watched.count; i++) {
        const char *area = guard_order_holder(&order->areas, order->watched.items[i]);

        sweep_protected(sweep, order->watched.items[i],
                        &(struct role){CONTROL_FIXED, .top = area ? area : "/", .must_stay = true});
    }
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++)
        for (size_t j = 0; j < lists[i]->count; j++)
            if (*lists[i]->items[j])
                strings_add(sweep->scratch, &known, lists[i]->items[j]);
    strings_sort(&known);
    for (size_t i = 0; i < known.count; i++) {
        const char *folder = known.items[i];
        CLEANUP_CLOSE int real = guard_open_folder(AT_FDCWD, folder);

        if (real != -ELOOP && (i == 0 || strcmp(folder, known.items[i - 1]) != 0))
            sweep_repository(sweep, folder);
    }
    return known;
}

/* What a job has made is left for the sweep, which must see it as new. */
static void add_found(struct sweep *sweep, const struct strings *known)
{
    const struct strings *found = &sweep->next->folders;
    struct inventory *last = sweep->last;

    for (size_t i = 0; i < found->count; i++)
        if (!strings_search(known, found->items[i]) && !sweep_is_jobs_own(sweep, found->items[i]))
            strings_add(&last->arena, &last->folders, arena_string(&last->arena, found->items[i]));
}

void sweep_run(struct guard *guard, enum guard_message how)
{
    static struct inventory last;
    struct activity *activity = &guard->shared->activity;
    CLEANUP_ARENA struct arena scratch = {0};
    struct inventory next = {0};
    struct sweep sweep = {guard,
                          &last,
                          &next,
                          &scratch,
                          .judges = how >= GUARD_SWEEP,
                          .follows = how == GUARD_FOLLOW,
                          .traced = activity->traced && how != GUARD_SWEEP_BLIND,
                          .by_lulls = how == GUARD_SWEEP};

    /* Without events, there is a walk before each job anyway. */
    if (how == GUARD_SURVEY && !activity->traced)
        return;
    if (how != GUARD_SURVEY && sweep.traced && !activity_has_news(activity))
        return;
    bool whole = !sweep.follows && (atomic_exchange(&activity->lost_track, false) ||
                                    !sweep.traced || last.since.tv_sec == 0);
    clock_gettime(CLOCK_REALTIME_COARSE, &next.since);
    for (const char *const *name = git_hook_names; *name; name++)
        activity_mind_name(activity, *name);
    if (sweep.judges)
        sweep_restore_removed(&sweep);
    const struct strings known = visit_known(&sweep);
    if (whole || (sweep.follows ? activity->host_cloned : how != GUARD_SURVEY))
        sweep_walk(&sweep, &known, whole);
    if (sweep.follows) {
        add_found(&sweep, &known);
        inventory_free(&next);
        activity->followed = true;
        activity->host_wrote = activity->host_cloned = false;
        return;
    }
    sweep_keep_shut_away(&sweep);
    sweep_lock_again(&sweep);
    inventory_free(&last);
    last = next;
    /* During the survey the init goes on reading events. */
    if (how != GUARD_SURVEY)
        activity_forget(activity);
}
