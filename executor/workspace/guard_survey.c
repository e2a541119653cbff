#include "executor/workspace/guard_survey.h"

#include <string.h>

#include "executor/launcher/git_paths.h"
#include "executor/launcher/sight.h"
#include "executor/workspace/guard_files.h"
#include "executor/workspace/unsettled.h"
#include "lib/path.h"

#define GIT_SUFFIX ".git"

/* Where a path leads, or would if it existed. Fills `place` as host_resolve() does. */
static const char *lead(struct layout *layout, const char *spelled, struct place *place,
                        int *result)
{
    *result = host_resolve(layout->host, spelled, place);
    return *result == 0 || !place->rest ? place->path
                                        : guard_tidy_path(layout->arena, place->path, place->rest);
}

/* The policy's paths start with the workspace as the caller spelled it. */
static const char *in_real_workspace(struct layout *layout, const char *path)
{
    const char *spelled = layout->plan->confinement.workspace;

    return path_within(path, spelled)
               ? arena_printf(layout->arena, "%s%s", layout->workspace, path + strlen(spelled))
               : path;
}

static bool is_served(const struct layout *layout, const char *path)
{
    for (const struct entry *at = layout->entries; at < layout->entries + layout->count; at++)
        if (at->kind == ENTRY_VETTED && path_within(path, at->path) &&
            !path_within(layout->workspace, at->path))
            return true;
    return false;
}

static void serve(struct layout *layout, const char *spelled)
{
    struct place place;

    if (host_resolve(layout->host, spelled, &place) < 0 || is_served(layout, place.path) ||
        path_within(layout->workspace, place.path) ||
        !(S_ISDIR(place.status.st_mode) || S_ISREG(place.status.st_mode)))
        layout_pin_links(layout, place.symlinks);
    else
        layout_guard(layout, ENTRY_VETTED, spelled);
}

/* Serving .vscode guards names in it that are free. Any other folder could be too busy for that. */
static void serve_dot_folder(struct layout *layout, const char *path)
{
    const char *folder = path_parent(layout->arena, path);
    struct place place;

    if (!layout->can_serve || path_name(folder)[0] != '.' ||
        strcmp(path_parent(layout->arena, folder), layout->workspace) != 0 ||
        host_resolve(layout->host, folder, &place) < 0 || !S_ISDIR(place.status.st_mode))
        return;
    serve(layout, folder);
    /* An agent rewrites its settings all day, and that needs no new sandbox. */
    if (is_served(layout, place.path))
        host_allow_any_file(layout->host, &place, path_name(path));
}

static void protect(struct layout *layout, const char *spelled, struct strings *list)
{
    struct guard_order *order = &layout->guards;
    struct place place;
    int result;

    serve_dot_folder(layout, spelled);
    const char *path = lead(layout, spelled, &place, &result);
    if (guard_order_allows(order, path, path) ||
        !sight_job_made(layout, &(struct place){.path = path, .symlinks = place.symlinks}) ||
        path_within(layout->workspace, path))
        return;
    strings_add(layout->arena, list, path);
    strings_add(layout->arena, &order->watched, spelled);
    serve(layout, spelled);
}

static void serve_repository_at(struct layout *layout, const char *top)
{
    const char *folder = path_join(layout->arena, top, ".git");
    struct stat status;

    if (host_lstat(layout->host, folder, &status) == 0 && S_ISDIR(status.st_mode) &&
        !is_served(layout, folder)) {
        struct entry *entry = layout_add(layout, ENTRY_VETTED, folder);

        entry->status = status;
        entry->text = top;
    }
}

/*
 * A writable path's repository is as the workspace's. So is one that has a hidden file, for the
 * sake of its index; it cannot be removed anyway.
 */
static void serve_other_repositories(struct layout *layout)
{
    for (size_t i = 0, listed = layout->count; i < listed; i++) {
        const struct entry entry = layout->entries[i];

        if (entry.kind == ENTRY_WRITABLE && entry.sockets && S_ISDIR(entry.status.st_mode) &&
            !path_within(entry.path, layout->workspace))
            serve_repository_at(layout, entry.path);
        if (entry.kind != ENTRY_HIDDEN || !path_within(entry.path, layout->workspace))
            continue;
        for (const char *folder = path_parent(layout->arena, entry.path);
             strlen(folder) > strlen(layout->workspace);
             folder = path_parent(layout->arena, folder))
            serve_repository_at(layout, folder);
    }
}

static void serve_unsettled(struct layout *layout, const struct unsettled *unsettled)
{
    struct guard_order *order = &layout->guards;

    strings_add(layout->arena, &order->unsettled, unsettled->path);
    if (sight_job_made(layout, &(struct place){.path = unsettled->top}))
        serve_repository_at(layout, unsettled->top);
    if (!strings_contain(&order->watched, unsettled->path))
        protect(layout, unsettled->path, &order->protected);
}

/* With no FUSE, mounts guard what they can, and the sweep sees to the rest. */
static void mount_instead(struct layout *layout)
{
    static const char *const controls[] = {"config", "config.worktree", "commondir", "hooks"};

    for (size_t i = 0, listed = layout->count; i < listed; i++) {
        const struct entry entry = layout->entries[i];

        if (entry.kind != ENTRY_VETTED)
            continue;
        layout->entries[i].kind = entry.text && *entry.text ? ENTRY_PINNED : ENTRY_PROTECTED;
        for (size_t j = 0; entry.text && *entry.text && j < ARRAY_LENGTH(controls); j++) {
            const char *path = path_join(layout->arena, entry.path, controls[j]);

            if (!guard_order_allows(&layout->guards, path, path))
                layout_guard(layout, ENTRY_PROTECTED, path);
        }
    }
}

/* If the host replaces one of these, the mount of it must be made again. */
static void look_up_unserved(struct layout *layout)
{
    struct stat status;

    for (const struct entry *at = layout->entries; at < layout->entries + layout->count; at++)
        if (at->kind == ENTRY_VETTED && S_ISDIR(at->status.st_mode))
            for (const char *const *name = guard_order_unserved(at->text && *at->text); *name;
                 name++)
                host_lstat(layout->host, path_join(layout->arena, at->path, *name), &status);
}

void guard_survey(struct layout *layout)
{
    const struct confinement *wanted = &layout->plan->confinement;
    const struct strings *named = layout->named_by_git;
    struct guard_order *order = &layout->guards;

    for (size_t i = 0; i < wanted->granted_write.count; i++)
        strings_add(layout->arena, &order->allowed,
                    in_real_workspace(layout, wanted->granted_write.items[i]));
    serve_other_repositories(layout);
    for (size_t i = 0; i < wanted->protected_paths.count; i++) {
        const char *path = in_real_workspace(layout, wanted->protected_paths.items[i]);

        if (path_within(path, layout->workspace) && strcmp(path, layout->workspace) != 0)
            strings_add(layout->arena, &order->project_paths, path + strlen(layout->workspace) + 1);
        if (sight_job_made(layout, &(struct place){.path = path}))
            protect(layout, path, &order->protected);
    }
    for (size_t i = 0; i < named[GIT_NAMED_FILES].count; i++)
        protect(layout, named[GIT_NAMED_FILES].items[i], &order->protected);
    strings_sort(&layout->named_by_git[GIT_NAMED_HOOKS]); /* one mount serves those below it */
    for (size_t i = 0; i < named[GIT_NAMED_HOOKS].count; i++)
        protect(layout, named[GIT_NAMED_HOOKS].items[i], &order->hook_folders);
    order->relative_hooks = named[GIT_NAMED_RELATIVE_HOOKS];
    order->home = layout->home ? git_paths_home(layout) : layout->plan->user.home;
    order->store = layout_user_store(layout);
    if (layout->can_serve)
        unsettled_visit(layout, serve_unsettled);
    else
        mount_instead(layout);
    strings_sort(&order->unsettled);
    look_up_unserved(layout);
}

static bool is_area(const struct entry *entry)
{
    return entry->kind == ENTRY_WRITABLE && !entry->frozen && S_ISDIR(entry->status.st_mode);
}

void guard_survey_finish(struct layout *layout, const char *folder)
{
    struct guard_order *order = &layout->guards;
    struct arena *arena = layout->arena;

    for (struct entry *at = layout->entries; at < layout->entries + layout->count; at++) {
        if (at->dropped || at->kind < ENTRY_SCRATCH)
            continue;
        if (is_area(at)) {
            strings_add(arena, &order->areas, at->path);
        } else if (at->kind == ENTRY_PINNED) {
            strings_add(arena, &order->pinned, at->path);
        } else if (at->kind == ENTRY_VETTED) {
            const char *top = at->text ? at->text : "";

            at->text = arena_printf(arena, "%s/%zu%s", folder, order->served.count,
                                    *top ? GIT_SUFFIX : "");
            strings_add(arena, &order->served, at->path);
            strings_add(arena, &order->tops, top);
        } else if (guard_order_holder(&order->areas, at->path) &&
                   (at->kind != ENTRY_PROTECTED || layout->can_serve)) {
            strings_add(arena, &order->closed, at->path);
        }
        if (at->kind == ENTRY_HIDDEN)
            strings_add(arena, &order->hidden, at->path);
    }
}

bool guard_survey_is_git_folder(const struct entry *entry)
{
    return strstr(entry->text, GIT_SUFFIX);
}
