#include "executor/workspace/sweep_judge.h"

#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <string.h>

#include "executor/workspace/git_places.h"
#include "executor/workspace/git_vet.h"
#include "executor/workspace/guard_files.h"
#include "executor/workspace/index_mask.h"
#include "executor/workspace/taken_back.h"
#include "executor/workspace/unsettled.h"
#include "lib/alloc.h"
#include "lib/path.h"

#define MAX_INVENTORY_BYTES (256 * MIB)
#define EXECUTABLE (S_IXUSR | S_IXGRP | S_IXOTH)

static int compare_paths(const void *left, const void *right)
{
    return strcmp(((const struct noted *)left)->path, ((const struct noted *)right)->path);
}

static int compare_inodes(const void *left, const void *right)
{
    const struct noted *a = left, *b = right;

    if (a->status.st_ino != b->status.st_ino)
        return a->status.st_ino < b->status.st_ino ? -1 : 1;
    return a->kind != b->kind ? (int)a->kind - (int)b->kind
                              : time_compare(a->status.st_ctim, b->status.st_ctim);
}

static const struct noted *find(void *const *tree, const struct noted *key,
                                int (*compare)(const void *, const void *))
{
    const struct noted *const *found = tfind(key, tree, compare);

    return found ? *found : NULL;
}

static void in_arena(void *noted)
{
    (void)noted;
}

void sweep_free_tree(void *tree)
{
    tdestroy(tree, in_arena);
}

void inventory_free(struct inventory *inventory)
{
    sweep_free_tree(inventory->by_path);
    sweep_free_tree(inventory->by_inode);
    arena_free(&inventory->arena);
}

static struct noted *read_noted(struct sweep *sweep, const char *path, enum control_kind kind)
{
    struct arena *arena = &sweep->next->arena;
    struct noted noted = {.kind = kind};
    char target[PATH_MAX];
    ssize_t length;

    int result = sweep_stat(sweep, path, &noted.status);
    if (result < 0 && result != -ENOENT && result != -ENOTDIR && result != -EACCES)
        sweep_complain(sweep, path, -result);
    if (result < 0)
        return NULL;
    noted.path = arena_string(arena, path);
    if (S_ISLNK(noted.status.st_mode) && (length = readlink(path, target, sizeof(target))) > 0)
        noted.text = (struct bytes){arena_copy(arena, target, length), length};
    else if (!S_ISREG(noted.status.st_mode) || arena->bytes > MAX_INVENTORY_BYTES ||
             guard_read(arena, AT_FDCWD, path, GUARD_MAX_FILE_BYTES, &noted.text) < 0)
        noted.text = (struct bytes){0};
    return memcpy(arena_alloc(arena, 1, sizeof(noted)), &noted, sizeof(noted));
}

static bool is_same(const struct noted *a, const struct noted *b)
{
    if ((a->status.st_mode ^ b->status.st_mode) & S_IFMT)
        return false;
    if (S_ISDIR(a->status.st_mode))
        return true;
    if (!a->text.data || !b->text.data)
        return compare_inodes(a, b) == 0;
    return bytes_same(a->text, b->text) && !((a->status.st_mode ^ b->status.st_mode) & EXECUTABLE);
}

/* What is written through vetfs.h is written by us, and shows as the host's doing. */
static bool is_traced(struct sweep *sweep, const char *path)
{
    struct control control;

    return sweep->traced && !sweep_is_served(sweep, path, &control);
}

/* Whether that party made or moved `path`, or a folder above it that is below `top`. */
static bool touched_way(const struct sweep *sweep, enum activity_party party, const char *path,
                        const char *top)
{
    for (; strcmp(path, top) != 0 && guard_order_writable(&sweep->guard->order, path);
         path = path_parent(sweep->scratch, path))
        if (activity_touched(&sweep->guard->shared->activity, party, path))
            return true;
    return false;
}

/* The host wrote the file, and a job has neither done so nor placed a folder above it since. */
static bool host_wrote_last(const struct sweep *sweep, const char *path)
{
    const struct activity *activity = &sweep->guard->shared->activity;
    uint64_t written = activity_time(activity, ACTIVITY_HOST, activity_digest(activity, path));

    if (activity_touched(activity, ACTIVITY_JOBS, path))
        return false;
    for (; guard_order_writable(&sweep->guard->order, path);
         path = path_parent(sweep->scratch, path))
        if (activity_time(activity, ACTIVITY_JOBS, activity_digest(activity, path)) >= written)
            return false;
    return true;
}

/* No job can have made it, nor moved a folder above it since. */
static bool was_made_in_lull(struct sweep *sweep, const char *path)
{
    const char *area = guard_order_holder(&sweep->guard->order.areas, path);
    int64_t end_ns = sweep->by_lulls ? lulls_find(&sweep->guard->shared->lulls, path) : 0;
    struct control control;

    if (!end_ns || !area || sweep_is_served(sweep, path, &control))
        return false;
    while (strlen(path = path_parent(sweep->scratch, path)) > strlen(area))
        if (!lulls_folder_predates(path, end_ns))
            return false;
    return true;
}

static bool is_hosts_doing(struct sweep *sweep, const char *path, uint64_t seen_at)
{
    const struct activity *activity = &sweep->guard->shared->activity;

    if (!is_traced(sweep, path))
        return was_made_in_lull(sweep, path);
    if (activity->lost_at || touched_way(sweep, ACTIVITY_JOBS, path, ""))
        return activity_is_complete(activity, path, seen_at) && host_wrote_last(sweep, path);
    return activity->host_overflowed || touched_way(sweep, ACTIVITY_HOST, path, "");
}

static bool is_new(const struct sweep *sweep, const char *path)
{
    struct stat status;

    return lstat(path, &status) == 0 && time_compare(status.st_ctim, sweep->last->since) >= 0;
}

/* With events, a change of mode alone need not count. */
static bool is_rewritten(struct sweep *sweep, const char *path)
{
    struct stat status;

    return is_new(sweep, path) &&
           (!is_traced(sweep, path) ||
            (lstat(path, &status) == 0 && time_compare(status.st_mtim, sweep->last->since) >= 0));
}

/* Without events, any folder whose entries have changed may have been moved there. */
static bool job_may_have_placed(struct sweep *sweep, const char *path, const char *top)
{
    if (is_traced(sweep, path) && !sweep->guard->shared->activity.lost_at)
        return touched_way(sweep, ACTIVITY_JOBS, path, top);
    for (; strcmp(path, top) != 0 && guard_order_writable(&sweep->guard->order, path);
         path = path_parent(sweep->scratch, path))
        if (is_new(sweep, path))
            return true;
    return false;
}

/* An old file is the user's, unless a job has just made it a control by what it put around it. */
static bool was_there_before(struct sweep *sweep, const char *path, const struct role *role)
{
    static const char *const parts[] = {"objects", "refs", "commondir"};
    const char *folder = role->git_folder;

    if (is_rewritten(sweep, path) || job_may_have_placed(sweep, path, role->top))
        return false;
    if (!folder)
        return true;
    for (size_t i = 0;
         guard_order_server(&sweep->guard->order, folder) < 0 && i < ARRAY_LENGTH(parts); i++)
        if (job_may_have_placed(sweep, path_join(sweep->scratch, folder, parts[i]), folder))
            return false;
    const char *dot_git = path_join(sweep->scratch, role->top, ".git");
    return guard_order_server(&sweep->guard->order, dot_git) >= 0 ||
           !job_may_have_placed(sweep, dot_git, path_within(path, role->top) ? role->top : "");
}

/* `git worktree add` checks out tracked hooks and protected files once more. */
static bool is_as_in_main_tree(struct sweep *sweep, const struct noted *now,
                               const struct role *role)
{
    if (!role->main_top || !path_within(now->path, role->top))
        return false;
    const struct noted *twin = read_noted(
        sweep, arena_printf(sweep->scratch, "%s%s", role->main_top, now->path + strlen(role->top)),
        now->kind);
    const struct noted *known = twin ? find(&sweep->next->by_path, twin, compare_paths) : NULL;
    struct control control;

    /* The twin must have been judged, or be out of jobs' reach. */
    if (twin && is_same(twin, now) &&
        (known || !guard_order_writable(&sweep->guard->order, twin->path) ||
         (sweep_is_served(sweep, twin->path, &control) && control.kind != CONTROL_NONE)))
        return true;
    /* The user may have edited it since. */
    return now->text.data &&
           sweep_is_served(sweep, path_join(sweep->scratch, role->main_top, ".git/index"),
                           &control) &&
           control.kind == CONTROL_INDEX &&
           index_mask_has_seen(&control, now->path + strlen(role->top) + 1, now->text,
                               now->status.st_mode);
}

const char *sweep_pointer_target(struct sweep *sweep, const struct noted *pointer)
{
    const char *text = pointer->text.data ? pointer->text.data : "";
    size_t length;

    if (strcasecmp(path_name(pointer->path), ".git") == 0)
        text = strncmp(text, GIT_POINTER_PREFIX, strlen(GIT_POINTER_PREFIX)) == 0
                   ? text + strlen(GIT_POINTER_PREFIX)
                   : "";
    for (length = strlen(text); length > 0 && strchr("\r\n", text[length - 1]);)
        length--;
    return length > 0 ? path_from(sweep->scratch, path_parent(sweep->scratch, pointer->path),
                                  arena_copy(sweep->scratch, text, length))
                      : NULL;
}

/* It must lead to a folder whose controls are served or swept. */
static bool pointer_is_safe(struct sweep *sweep, const struct noted *pointer)
{
    const char *target = sweep_pointer_target(sweep, pointer);
    struct control control;
    char real[PATH_MAX];

    if (!target)
        return true;
    if (!realpath(target, real))
        snprintf(real, sizeof(real), "%s", guard_tidy_path(sweep->scratch, "/", target));
    const char *config = path_join(sweep->scratch, real, "config");
    if (sweep_is_served(sweep, config, &control) && control_is_in_git_folder(&control))
        return control.kind == CONTROL_CONFIG ||
               guard_order_allows(&sweep->guard->order, config, config);
    return guard_order_writable(&sweep->guard->order, real);
}

/* Why a job's change cannot stand, or NULL. `*keep` is then what of it may, if anything. */
static const char *find_fault(struct sweep *sweep, const struct noted *was, const struct noted *now,
                              struct bytes *keep)
{
    const struct git_place_test places = git_places_test(&sweep->guard->order, sweep->scratch,
                                                         path_parent(sweep->scratch, now->path));
    struct bytes before = was && S_ISREG(was->status.st_mode) ? was->text : (struct bytes){0};
    const char *fault = control_reason(now->kind);

    if (now->kind > CONTROL_HOOK && S_ISDIR(now->status.st_mode))
        return NULL;
    if (!S_ISREG(now->status.st_mode) || !now->text.data)
        return fault;
    switch (now->kind) {
    case CONTROL_CONFIG:
        fault = git_vet_config(sweep->scratch, before, now->text, false, places);
        if (fault && !before.data)
            *keep = git_vet_filter_config(&sweep->next->arena, now->text, places);
        return fault ? arena_printf(sweep->scratch,
                                    "the change %s, and only settings that are known to be "
                                    "harmless may change",
                                    fault)
                     : NULL;
    case CONTROL_TODO:
        *keep = git_vet_filter_todo(&sweep->next->arena, before, now->text);
        return bytes_same(*keep, now->text) ? NULL
                                            : "git would run its `exec` lines outside the sandbox";
    case CONTROL_STRATEGY:
        return git_vet_strategy_is_safe(now->text) ? NULL : fault;
    case CONTROL_POINTER:
        return pointer_is_safe(sweep, now) ? NULL : fault;
    default:
        return fault;
    }
}

/* Beside the whole `unit`, where nothing looks for it. A name that a job could guess, it could
 * take. */
static int set_aside(struct sweep *sweep, const char *path, const char *unit, const char **aside)
{
    struct arena *arena = sweep->scratch;
    bool is_whole = strcmp(unit, path) == 0 ||
                    !guard_order_writable(&sweep->guard->order, path_parent(arena, unit));

    *aside =
        arena_printf(arena, "%s/%.100s" UNTRUSTED_MARK "%08x%s%.100s",
                     path_parent(arena, is_whole ? path : unit), path_name(is_whole ? path : unit),
                     arc4random(), is_whole ? "" : "-", is_whole ? "" : path_name(path));
    sweep_unlock(sweep, path_parent(arena, path));
    sweep_unlock(sweep, path_parent(arena, *aside));
    CLEANUP_CLOSE int from = guard_open_folder(AT_FDCWD, path_parent(arena, path));
    CLEANUP_CLOSE int to = guard_open_folder(AT_FDCWD, path_parent(arena, *aside));
    if (from < 0 || to < 0)
        return MIN(from, to);
    sweep->guard->announce(sweep->guard, path, *aside);
    return checked(renameat(from, path_name(path), to, path_name(*aside)));
}

/* Returns whether anything is at its path afterwards. */
static bool take_back(struct sweep *sweep, const struct noted *was, struct noted *now,
                      const char *fault, struct bytes keep)
{
    const char *unit = now->unit;
    bool restores = !keep.data && was && was->text.data;
    const char *aside;

    taken_back_note(sweep, now->path, now->status.st_ctim,
                    keep.data ? &(struct noted){.status = now->status, .text = keep} : was);
    int result = set_aside(sweep, now->path, unit, &aside);
    if (result == 0 && (restores || keep.data)) {
        CLEANUP_CLOSE int folder =
            guard_open_folder(AT_FDCWD, path_parent(sweep->scratch, now->path));

        now->text =
            restores
                ? (struct bytes){arena_copy(&sweep->next->arena, was->text.data, was->text.length),
                                 was->text.length}
                : keep;
        sweep->guard->announce(sweep->guard, NULL, now->path);
        result = guard_install(folder, path_name(now->path), now->text,
                               restores ? &was->status : &now->status);
    }
    if (result < 0 && result != -ENOENT)
        sweep_complain(sweep, now->path, -result);
    if (result < 0)
        return false;
    if (now->kind <= CONTROL_HOOK)
        unsettled_note(&sweep->guard->order, sweep->scratch,
                       path_within(now->path, unit) ? unit : now->path, aside, sweep->last->since);
    refusals_add(&sweep->guard->shared->refusals, REFUSAL_UNKNOWN, now->path, unit,
                 "%s; the job's version is now %s%s", fault, path_name(aside),
                 restores    ? ", and the old one is back"
                 : keep.data ? ", and only its harmless part stays"
                             : "");
    return lstat(now->path, &now->status) == 0;
}

/* True if the file is not a job's to change, or is vetted as it is changed. */
static bool is_out_of_reach(struct sweep *sweep, const char *path, const struct role *role,
                            const char *unit)
{
    struct guard *guard = sweep->guard;
    struct control control;

    if (!guard_order_writable(&guard->order, path) || guard_order_allows(&guard->order, unit, path))
        return true;
    if (!sweep_is_served(sweep, path, &control))
        return false;
    if (control.kind != CONTROL_NONE)
        return control.kind != CONTROL_WAY || control_is_in_git_folder(&control);
    /* A setting names it, so from now on vetfs.h keeps it as it is. */
    if (control_is_in_git_folder(&control) && role->kind <= CONTROL_HOOK)
        strings_add(&guard->arena, &guard->order.protected, arena_string(&guard->arena, path));
    return control_is_in_git_folder(&control);
}

static void record(struct inventory *inventory, const struct noted *noted)
{
    tdelete(noted, &inventory->by_path, compare_paths);
    while (!tsearch(noted, &inventory->by_path, compare_paths) ||
           !tsearch(noted, &inventory->by_inode, compare_inodes))
        alloc_failed();
}

static struct noted *record_copy(struct inventory *inventory, const struct noted *noted)
{
    struct noted *copy =
        memcpy(arena_alloc(&inventory->arena, 1, sizeof(*copy)), noted, sizeof(*copy));

    copy->path = arena_string(&inventory->arena, noted->path);
    copy->unit = arena_string(&inventory->arena, noted->unit);
    if (noted->text.data)
        copy->text.data = arena_copy(&inventory->arena, noted->text.data, noted->text.length);
    record(inventory, copy);
    return copy;
}

static void keep_if_shut_away(const void *node, VISIT visit, void *context)
{
    struct noted was = **(const struct noted *const *)node;
    struct sweep *sweep = context;

    was.is_shut_away = true;
    if ((visit == leaf || visit == postorder) &&
        !find(&sweep->next->by_path, &was, compare_paths) &&
        lstat(was.path, &(struct stat){0}) < 0 && errno == EACCES)
        record_copy(sweep->next, &was);
}

void sweep_keep_shut_away(struct sweep *sweep)
{
    twalk_r(sweep->last->by_path, keep_if_shut_away, sweep);
}

static bool is_users_change(struct sweep *sweep, const struct noted *was, const struct noted *now,
                            const struct role *role)
{
    return find(&sweep->last->by_inode, now, compare_inodes) ||
           is_hosts_doing(sweep, now->path, was ? was->seen_at : 0) ||
           ((!was || was->is_shut_away) && was_there_before(sweep, now->path, role)) ||
           is_as_in_main_tree(sweep, now, role);
}

/* Through a second name, a later job could write it in a sandbox that counts on vetfs.h. */
static void cut_links(struct sweep *sweep, struct noted *now)
{
    if (!S_ISREG(now->status.st_mode) || now->status.st_nlink == 1 || !now->text.data ||
        !is_new(sweep, now->path) ||
        !job_may_have_placed(sweep, now->path, path_parent(sweep->scratch, now->path)))
        return;
    sweep_unlock(sweep, path_parent(sweep->scratch, now->path));
    CLEANUP_CLOSE int folder = guard_open_folder(AT_FDCWD, path_parent(sweep->scratch, now->path));
    int result = guard_install(folder, path_name(now->path), now->text, &now->status);
    if (result < 0)
        sweep_complain(sweep, now->path, -result);
    lstat(now->path, &now->status);
}

/* Its folder may be new, or it may have come too late for the role in which it must stay. */
static void amend(const struct sweep *sweep, struct noted *last, const struct noted *now)
{
    last->seen_at = sweep->guard->shared->activity.clock;
    last->removal = now->removal ?: last->removal;
}

bool sweep_is_jobs_own(struct sweep *sweep, const char *folder)
{
    return !strings_contain(&sweep->last->folders, folder) &&
           job_may_have_placed(sweep, path_join(sweep->scratch, folder, ".git"), folder);
}

const struct noted *sweep_judge(struct sweep *sweep, const char *path, const struct role *role)
{
    const struct activity *activity = &sweep->guard->shared->activity;
    const char *unit = role->unit ? role->unit : path;
    const struct noted key = {.path = path};
    const struct noted *was = find(&sweep->last->by_path, &key, compare_paths);
    const struct noted *known = find(&sweep->next->by_path, &key, compare_paths);
    struct bytes keep = {0};

    if (known)
        return known;
    const char *folder = path_parent(sweep->scratch, path);
    sweep_mind(sweep, folder, path_name(path));
    bool exempt = is_out_of_reach(sweep, path, role, unit);
    struct noted *now = read_noted(sweep, path, role->kind);
    if (!now)
        return NULL;
    now->unit = role->unit ? arena_string(&sweep->next->arena, unit) : now->path;
    if (role->must_stay && !exempt)
        now->removal = activity_removal(activity, folder, path_name(path));
    if (was && !exempt && sweep->judges && compare_inodes(was, now) != 0) {
        was = taken_back_correct(sweep, was);
        /* A job that changed it has changed it back. With events, other guards have followed. */
        if (was && !sweep->traced && !S_ISDIR(now->status.st_mode) && is_same(was, now))
            taken_back_note(sweep, path, now->status.st_ctim, now);
    }
    bool changed = !exempt && (sweep->judges || sweep->follows) && !(was && is_same(was, now));
    bool by_job = changed && !sweep_is_lent(sweep, now) && !is_users_change(sweep, was, now, role);
    const char *fault = by_job ? find_fault(sweep, was, now, &keep) : NULL;

    if (fault && (sweep->follows || !take_back(sweep, was, now, fault, keep)))
        return NULL;
    if (!exempt && sweep->judges)
        cut_links(sweep, now);
    if (sweep->follows && !exempt)
        amend(sweep, changed ? record_copy(sweep->last, now) : (struct noted *)was, now);
    record(sweep->next, now);
    return now;
}
