#include "executor/launcher/git.h"

#include <limits.h>
#include <string.h>

#include "executor/launcher/git_settings.h"
#include "executor/launcher/sight.h"
#include "lib/path.h"
#include "lib/text.h"

/* Past this many worktrees, or folders of submodules, their whole folder is made read-only. */
#define MAX_FOLDERS 256
#define MAX_CONFIG_BYTES (64 * KIB)
#define POINTER_PREFIX "gitdir: "
#define DATA_FOLDERS "objects refs logs hooks info lfs rr-cache branches worktrees"

static const char *const repository_controls[] = {"hooks", "config", "config.worktree", "commondir",
                                                  NULL};
static const char *const worktree_controls[] = {"commondir", "gitdir", "config.worktree", NULL};

static void guard_controls(struct layout *layout, const char *folder, const char *const *names)
{
    layout_guard(layout, ENTRY_PINNED, folder);
    for (; *names; names++) {
        const char *path = path_join(layout->arena, folder, *names);

        if (layout_guard(layout, ENTRY_PROTECTED, path) == -ENOENT)
            strings_add(layout->arena, &layout->forbidden, path);
    }
}

/*
 * Guards the .git file that leads to `folder`, which is named after `marker` in one of the folder's
 * own files. A forged name can only make something more read-only.
 */
static void guard_pointer(struct layout *layout, const char *folder, const char *file,
                          const char *marker, const char *suffix)
{
    struct arena *arena = layout->arena;
    char *text = host_read(layout->host, path_join(arena, folder, file), MAX_CONFIG_BYTES);
    char *name = text ? strstr(text, marker) : NULL;

    if (!name)
        return;
    name += strlen(marker);
    name[strcspn(name, "\r\n")] = '\0';
    const char *path = arena_printf(arena, "%s%s", path_from(arena, folder, name), suffix);
    if (strlen(path) < PATH_MAX && strcmp(path_name(path), ".git") == 0)
        layout_guard(layout, ENTRY_PROTECTED, path);
}

static void guard_worktrees(struct layout *layout, const char *common)
{
    const char *folder = path_join(layout->arena, common, "worktrees");
    struct strings worktrees = {0};

    int result = host_list_folders(layout->host, folder, MAX_FOLDERS, &worktrees);
    if (result < 0 && result != -ENOENT)
        layout_guard(layout, ENTRY_PROTECTED, folder);
    for (size_t i = 0; result == 0 && i < worktrees.count; i++) {
        guard_controls(layout, worktrees.items[i], worktree_controls);
        guard_pointer(layout, worktrees.items[i], "gitdir", "", "");
    }
}

/* A submodule's name can hold slashes, and it can have submodules, so this searches in depth. */
static void guard_submodules(struct layout *layout, const char *common, struct strings *found)
{
    const char *top = path_join(layout->arena, common, "modules");
    struct strings queue = {0};
    struct stat status;

    strings_add(layout->arena, &queue, top);
    for (size_t next = 0; next < queue.count; next++) {
        const char *folder = queue.items[next];
        struct strings inside = {0};

        int result = host_list_folders(layout->host, folder, MAX_FOLDERS, &inside);
        if (result == -ENOENT || result == -ENOTDIR)
            continue;
        if (result < 0 || queue.count > MAX_FOLDERS) {
            layout_guard(layout, ENTRY_PROTECTED, top);
            return;
        }
        bool is_repository =
            host_lstat(layout->host, path_join(layout->arena, folder, "config"), &status) == 0 &&
            !S_ISDIR(status.st_mode);
        if (is_repository) {
            strings_add(layout->arena, found, folder);
            guard_controls(layout, folder, repository_controls);
            guard_pointer(layout, folder, "config", "\tworktree = ", "/.git");
        }
        for (size_t i = 0; i < inside.count; i++)
            if (!is_repository || !text_has_word(DATA_FOLDERS, " ", path_name(inside.items[i])))
                strings_add(layout->arena, &queue, inside.items[i]);
    }
}

static void guard_repository(struct layout *layout, struct git_repository *repository)
{
    const char *common = repository->common;

    guard_controls(layout, common, repository_controls);
    guard_worktrees(layout, common);
    guard_submodules(layout, common, &repository->submodules);
}

/* Shows a folder beyond the workspace, if it is the caller's own and the profile allows it. */
static bool show(struct layout *layout, enum entry_kind kind, const char *path)
{
    struct entry *entry;
    struct place place;

    if (path_within(path, layout->workspace))
        return true;
    return host_resolve(layout->host, path, &place) == 0 && !place.symlinks &&
           S_ISDIR(place.status.st_mode) && place.status.st_uid == layout->plan->user.uid &&
           layout_within_roots(layout, path) &&
           layout_add_source(layout, kind, &place, &entry) == 0;
}

/* Follows the one-line file at `path`, which names another path after `prefix`. */
static bool follow_pointer(struct layout *layout, const char *path, const char *prefix,
                           struct place *place)
{
    char *text = host_read(layout->host, path, PATH_MAX);

    if (!text || strncmp(text, prefix, strlen(prefix)) != 0)
        return false;
    text[strcspn(text, "\r\n")] = '\0';
    const char *folder = path_parent(layout->arena, path);
    path = path_from(layout->arena, folder, text + strlen(prefix));
    return host_resolve(layout->host, path, place) == 0;
}

/*
 * The shared folder of the linked worktree whose .git file is `pointer`, or NULL. A job can write
 * that file, so it counts only if its target, which no job here could write, points back at it.
 */
static const char *find_common(struct layout *layout, const char *pointer, struct place *private)
{
    struct arena *arena = layout->arena;
    struct place back;

    if (!follow_pointer(layout, pointer, POINTER_PREFIX, private) ||
        path_within(private->path, layout->workspace))
        return NULL;
    const char *worktrees = path_parent(arena, private->path);
    const char *common = path_parent(arena, worktrees);
    const char *back_pointer = path_join(arena, private->path, "gitdir");
    struct stat status;

    if (strcmp(path_name(worktrees), "worktrees") != 0 ||
        host_lstat(layout->host, path_join(arena, common, "HEAD"), &status) < 0 ||
        host_lstat(layout->host, back_pointer, &status) < 0 || !S_ISREG(status.st_mode) ||
        status.st_uid != layout->plan->user.uid || !follow_pointer(layout, back_pointer, "", &back))
        return NULL;
    return strcmp(back.path, pointer) == 0 ? common : NULL;
}

/* Shows and guards the repository of the work tree at `top`, if it may, and fills `found`. */
static bool adopt(struct layout *layout, const char *top, const char *dot_git, mode_t type,
                  struct git_repository *found)
{
    const char *common = S_ISDIR(type) ? dot_git : NULL;
    struct place private = {.path = dot_git};

    if (S_ISREG(type)) {
        layout_guard(layout, ENTRY_PROTECTED, dot_git);
        common = find_common(layout, dot_git, &private);
    } else if (S_ISLNK(type) && strcmp(top, layout->workspace) == 0) {
        /* It opens nothing, but where it stays inside the workspace it is a repository. */
        layout_guard(layout, ENTRY_PINNED, dot_git);
        if (host_resolve(layout->host, dot_git, &private) == 0 &&
            path_within(private.path, layout->workspace))
            common = private.path;
    }
    /* With etckeeper, /etc/.git has the shadow file. */
    if (!common || sight_uncovers_system(layout, top) || sight_uncovers_system(layout, common) ||
        !show(layout, ENTRY_WRITABLE, common))
        return false;
    show(layout, ENTRY_READ_ONLY, top);
    layout_add_way(layout, &private);
    *found = (struct git_repository){.top = top, .common = common, .private = private.path};
    guard_repository(layout, found);
    return true;
}

static bool find_repository(struct layout *layout, struct git_repository *found)
{
    struct stat status;

    for (const char *top = layout->workspace;;) {
        const char *dot_git = path_join(layout->arena, top, ".git");

        if (host_lstat(layout->host, dot_git, &status) == 0 &&
            adopt(layout, top, dot_git, status.st_mode, found))
            return true;
        /* A repository of dotfiles, or one planted in /tmp, must not bring its folder in. */
        top = path_parent(layout->arena, top);
        if (strlen(top) <= 1 || (layout->home && path_within(layout->home, top)) ||
            (layout->second_home && path_within(layout->second_home, top)) ||
            host_lstat(layout->host, top, &status) < 0 || (status.st_mode & S_ISVTX))
            return false;
    }
}

void git_survey(struct layout *layout)
{
    struct git_repository repository;
    bool found = find_repository(layout, &repository);

    if (layout->home)
        git_settings_survey(layout, found ? &repository : NULL);
}
