#include "executor/workspace/sweep_repository.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>

#include "executor/launcher/host.h"
#include "executor/workspace/git_vet.h"
#include "executor/workspace/guard_files.h"
#include "lib/io.h"
#include "lib/path.h"

#define MAX_SYMLINKS 40
#define MAX_INCLUDE_DEPTH 10 /* as git's */

DIR *sweep_list(struct sweep *sweep, const char *folder, uint64_t *digest)
{
    int fd = host_openat(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY, RESOLVE_NO_SYMLINKS);

    if (fd == -EACCES && sweep_unlock(sweep, folder))
        fd = host_openat(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    if (fd >= 0)
        *digest = activity_mind_folder(&sweep->guard->shared->activity, fd, "");
    /* Another user's folder matters only if a job could have written in it. */
    if (fd < 0 && fd != -ENOENT && fd != -ENOTDIR && fd != -ELOOP &&
        (fd != -EACCES || access(folder, W_OK | X_OK) == 0))
        sweep_complain(sweep, folder, -fd);
    return io_list_folder(fd);
}

/*
 * Where `spelled` leads, whether or not anything is there; NULL for a loop. A link that a job has
 * made is set aside before it is followed, so it cannot have an innocent file taken for a control.
 */
static const char *resolve(struct sweep *sweep, const char *spelled, const struct role *role)
{
    struct role of_link = *role;
    char *rest = arena_string(sweep->scratch, spelled);
    const char *real = "/";
    int followed = 0;

    of_link.kind = role->kind == CONTROL_HOOK ? CONTROL_HOOK : CONTROL_FIXED;
    for (const char *part; (part = strsep(&rest, "/"));) {
        const char *path = guard_tidy_path(sweep->scratch, real, part);
        const struct noted *link = NULL;
        struct stat status;

        if (sweep->walked && path_within(sweep->walked, path)) {
            real = path;
            continue;
        }
        sweep_mind(sweep, real, part);
        of_link.unit = role->unit && path_within(path, role->unit) ? role->unit : NULL;
        if (sweep_stat(sweep, path, &status) == 0 && S_ISLNK(status.st_mode))
            link = sweep_judge(sweep, path, &of_link);
        if (!link || !S_ISLNK(link->status.st_mode) || !link->text.data) {
            real = path;
            continue;
        }
        if (++followed > MAX_SYMLINKS)
            return NULL;
        real = link->text.data[0] == '/' ? "/" : real;
        rest = arena_printf(sweep->scratch, "%s/%s", link->text.data, rest ? rest : "");
    }
    sweep->walked = path_parent(sweep->scratch, real);
    return real;
}

/* `folder` is a real path, which spares most lookups. */
static const struct noted *judge_in(struct sweep *sweep, const char *folder, const char *name,
                                    const struct role *role)
{
    const char *path = path_join(sweep->scratch, folder, name);
    const struct noted *noted = strchr(name, '/') ? NULL : sweep_judge(sweep, path, role);

    if (strchr(name, '/') || (noted && S_ISLNK(noted->status.st_mode)))
        noted = (path = resolve(sweep, path, role)) ? sweep_judge(sweep, path, role) : NULL;
    return noted;
}

static struct strings names_in(struct sweep *sweep, const char *folder)
{
    CLEANUP_DIR DIR *listing = guard_order_writable(&sweep->guard->order, folder)
                                   ? sweep_list(sweep, folder, &(uint64_t){0})
                                   : NULL;
    struct strings names = {0};

    for (const struct dirent *entry; (entry = io_next_entry(listing));)
        strings_add(sweep->scratch, &names, arena_string(sweep->scratch, entry->d_name));
    return names;
}

/* Of a folder in which any file is a control, so that one which the user adds must be noticed. */
static struct strings controls_in(struct sweep *sweep, const char *folder)
{
    activity_mind_closely(&sweep->guard->shared->activity, folder);
    return names_in(sweep, folder);
}

static bool is_served(struct sweep *sweep, const char *path)
{
    struct control control;

    return sweep_is_served(sweep, path, &control) && control.kind != CONTROL_NONE;
}

/* Judges those entries of `folder`, and all below them. */
static void judge_tree(struct sweep *sweep, const char *folder, struct strings names,
                       const struct role *role)
{
    struct strings queue = {0}, seen = {0};

    for (size_t next = 0;; folder = queue.items[next++], names = controls_in(sweep, folder)) {
        for (size_t i = 0; i < names.count; i++) {
            const char *path = path_join(sweep->scratch, folder, names.items[i]);
            struct role of_entry = *role;
            struct stat status;

            /* What is served needs no judging, but a link there can lead to what is not. */
            if (next > 0 && sweep_stat(sweep, path, &status) == 0 && !S_ISLNK(status.st_mode) &&
                is_served(sweep, path)) {
                if (S_ISDIR(status.st_mode) && strcmp(names.items[i], "node_modules") != 0)
                    strings_add(sweep->scratch, &queue, path);
                continue;
            }
            const struct noted *noted = sweep_judge(sweep, path, role);
            if (noted && S_ISLNK(noted->status.st_mode)) {
                of_entry.unit = NULL;
                path = resolve(sweep, path, role);
                noted = path && !strings_contain(&seen, path) ? sweep_judge(sweep, path, &of_entry)
                                                              : NULL;
                strings_add(sweep->scratch, &seen, path ? path : "");
            }
            if (noted && S_ISDIR(noted->status.st_mode) && !path_within(role->top, path))
                strings_add(sweep->scratch, &queue, path);
        }
        if (next == queue.count)
            return;
    }
}

static bool is_absent(const char *spelled)
{
    CLEANUP_CLOSE int fd = host_openat(AT_FDCWD, spelled, O_PATH, RESOLVE_NO_SYMLINKS);

    return fd == -ENOENT && path_is_normal(spelled);
}

void sweep_protected(struct sweep *sweep, const char *spelled, const struct role *role)
{
    /* Most are. With events, each name on the way must be minded all the same. */
    if (!sweep->guard->shared->activity.traced && is_absent(spelled))
        return;
    const char *path = resolve(sweep, spelled, role);
    struct role whole = *role;

    whole.unit = path;
    if (path && guard_order_writable(&sweep->guard->order, path))
        judge_tree(sweep, path_parent(sweep->scratch, path),
                   (struct strings){(const char *[]){path_name(path), NULL}, 1, 1}, &whole);
}

/* Hooks keep their helpers beside them, unless the folder has other work: `only_hooks`. */
static void judge_hooks(struct sweep *sweep, const char *spelled, bool only_hooks, struct role role)
{
    role.kind = CONTROL_HOOK;
    const char *folder = role.unit = resolve(sweep, spelled, &role);
    struct strings hooks = {0}, all = {0};

    if (!folder)
        return;
    if (only_hooks || path_within(role.top, folder))
        role.unit = NULL;
    struct strings names = (role.unit ? controls_in : names_in)(sweep, folder);
    for (size_t i = 0; i < names.count; i++) {
        if (git_vet_is_hook_name(names.items[i]))
            strings_add(sweep->scratch, &hooks, names.items[i]);
        if (!git_vet_is_sample(names.items[i]))
            strings_add(sweep->scratch, &all, names.items[i]);
    }
    if (hooks.count > 0)
        judge_tree(sweep, folder, role.unit ? all : hooks, &role);
}

static const char *expand(const struct sweep *sweep, const char *folder, const char *value)
{
    if (strncmp(value, "~/", 2) == 0)
        return path_join(sweep->scratch, sweep->guard->order.home, value + 2);
    return path_from(sweep->scratch, folder, value);
}

static void judge_hooks_path(struct sweep *sweep, const char *value, const struct role *role)
{
    const char *folder = expand(sweep, role->top, value);

    judge_hooks(sweep, folder, !git_vet_is_hooks_own_folder(folder), *role);
    /* Each of husky's hooks runs the script of its name one level up. */
    if (strcmp(path_name(folder), "_") == 0)
        judge_hooks(sweep, path_parent(sweep->scratch, folder), true, *role);
}

struct reading {
    struct sweep *sweep;
    const struct role *role; /* for what the settings name */
    const char *folder;      /* of the file */
    int depth;
};

static git_setting_visitor follow_setting;

static void follow_config(const struct reading *from, const char *spelled,
                          const struct noted *config)
{
    struct reading reading = {from->sweep, from->role, path_parent(from->sweep->scratch, spelled),
                              from->depth + 1};

    if (config && config->text.data && reading.depth <= MAX_INCLUDE_DEPTH)
        git_config_parse(config->text.data, config->text.length, follow_setting, &reading);
}

static const struct noted *judge_named(const struct reading *reading, const char *spelled)
{
    const char *path = resolve(reading->sweep, spelled, reading->role);

    return path ? sweep_judge(reading->sweep, path, reading->role) : NULL;
}

static void follow_setting(void *context, const struct git_setting *setting)
{
    const struct reading *reading = context;
    struct sweep *sweep = reading->sweep;
    struct strings arguments = {0};
    const char *path;
    struct stat status;

    if (!setting->value || !*setting->value)
        return;
    if (strncmp(setting->section, "include", strlen("include")) == 0 &&
        strcmp(setting->key, "path") == 0) {
        path = expand(sweep, reading->folder, setting->value);
        follow_config(reading, path, judge_named(reading, path));
    } else if (strcmp(setting->section, "core") == 0 && strcmp(setting->key, "hookspath") == 0) {
        judge_hooks_path(sweep, setting->value, reading->role);
    }
    /* git_places.c has seen where the path leads, and no new link may send it elsewhere. */
    if ((path = git_vet_local_path(setting))) {
        path = expand(sweep, reading->role->top, path);
        resolve(sweep, path, reading->role);
        resolve(sweep, arena_printf(sweep->scratch, "%s.git", path), reading->role);
    }
    git_vet_command_paths(sweep->scratch, setting, &path, &arguments);
    if (path)
        judge_named(reading, expand(sweep, reading->role->top, path));
    for (size_t i = 0; i < arguments.count; i++) {
        path = expand(sweep, reading->role->top, arguments.items[i]);
        sweep_mind(sweep, path_parent(sweep->scratch, path), path_name(path));
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
            judge_named(reading, path);
    }
}

static const struct noted *judge_as(struct sweep *sweep, enum control_kind kind, const char *folder,
                                    const char *name, struct role role)
{
    role.kind = kind;
    return judge_in(sweep, folder, name, &role);
}

static const char *follow_pointer(struct sweep *sweep, const char *folder, const char *name,
                                  const struct role *role)
{
    const struct noted *pointer = judge_as(sweep, CONTROL_POINTER, folder, name, *role);

    if (!pointer || S_ISDIR(pointer->status.st_mode))
        return pointer ? pointer->path : NULL;
    struct noted as_spelled = *pointer;
    as_spelled.path = path_join(sweep->scratch, folder, name);
    const char *target = sweep_pointer_target(sweep, &as_spelled);
    return target ? resolve(sweep, target, role) : NULL;
}

/* Returns the main work tree, if this is a linked one's. */
static const char *judge_git_folder(struct sweep *sweep, const char *top, const char *folder)
{
    static const char *const old_remotes[] = {"remotes", "branches"};
    const struct strings *relative_hooks = &sweep->guard->order.relative_hooks;
    struct role role = {CONTROL_FIXED, .top = top, .git_folder = folder};
    const struct reading reading = {sweep, &role, .depth = 0};
    const char *common = follow_pointer(sweep, folder, "commondir", &role);

    if (common && strcmp(path_name(common), ".git") == 0)
        role.main_top = path_parent(sweep->scratch, common);
    common = common ? common : folder;
    follow_config(&reading, path_join(sweep->scratch, common, "config"),
                  judge_as(sweep, CONTROL_CONFIG, common, "config", role));
    follow_config(&reading, path_join(sweep->scratch, folder, "config.worktree"),
                  judge_as(sweep, CONTROL_CONFIG, folder, "config.worktree", role));
    judge_as(sweep, CONTROL_TODO, folder, "rebase-merge/git-rebase-todo", role);
    judge_as(sweep, CONTROL_STRATEGY, folder, "rebase-merge/strategy", role);
    judge_as(sweep, CONTROL_STRATEGY, folder, "sequencer/opts", role);
    for (size_t i = 0; i < ARRAY_LENGTH(old_remotes); i++) {
        const char *path = resolve(sweep, path_join(sweep->scratch, common, old_remotes[i]), &role);

        if (path)
            judge_tree(sweep, path, controls_in(sweep, path), &role);
    }
    judge_hooks(sweep, path_join(sweep->scratch, common, "hooks"), false, role);
    for (size_t i = 0; i < relative_hooks->count; i++)
        judge_hooks_path(sweep, relative_hooks->items[i], &role);
    return role.main_top;
}

static bool has(struct sweep *sweep, const char *folder, const char *name)
{
    struct stat status;

    return sweep_stat(sweep, path_join(sweep->scratch, folder, name), &status) == 0;
}

/* HEAD does not count: it changes all the time, so nothing would show when it had been added. */
static bool looks_like_git_folder(struct sweep *sweep, const char *folder)
{
    return (has(sweep, folder, "objects") && has(sweep, folder, "refs")) ||
           has(sweep, folder, "commondir");
}

/* The git folders of submodules and linked work trees, which nothing need point to yet. */
static void judge_nested(struct sweep *sweep, const char *top, const char *git_folder)
{
    const struct role role = {CONTROL_FIXED, .top = top, .git_folder = git_folder};
    struct strings queue = {0};
    struct stat status;

    strings_add(sweep->scratch, &queue, git_folder);
    for (size_t next = 0; next < queue.count; next++) {
        const char *folder = queue.items[next];
        bool is_git = next == 0 || looks_like_git_folder(sweep, folder);
        struct strings names = names_in(sweep, folder);

        if (is_git && next > 0)
            judge_git_folder(sweep, folder, folder);
        for (size_t i = 0; i < names.count; i++) {
            const char *path = path_join(sweep->scratch, folder, names.items[i]);

            if ((is_git && strcasecmp(names.items[i], "modules") != 0 &&
                 strcasecmp(names.items[i], "worktrees") != 0) ||
                sweep_stat(sweep, path, &status) < 0)
                continue;
            if (S_ISLNK(status.st_mode))
                resolve(sweep, path, &role);
            else if (S_ISDIR(status.st_mode))
                strings_add(sweep->scratch, &queue, path);
        }
    }
}

/* A repository inside another is taken for a dependency. */
static bool is_project(struct sweep *sweep, const char *folder)
{
    const struct guard_order *order = &sweep->guard->order;
    const char *area = guard_order_holder(&order->areas, folder);

    for (const char *above = folder; area && strcmp(above, area) != 0;)
        if (has(sweep, above = path_parent(sweep->scratch, above), ".git") ||
            strcmp(path_name(above), "node_modules") == 0)
            return false;
    for (size_t i = 0; i < order->tops.count; i++)
        if (path_within(folder, order->tops.items[i]) && strcmp(folder, order->tops.items[i]) != 0)
            return false;
    return area;
}

/* Each project and linked work tree has the protected paths. A clone may bring its own along. */
static void judge_project(struct sweep *sweep, const char *folder, const char *main_top)
{
    const struct strings *paths = &sweep->guard->order.project_paths;
    const char *absent = "";
    bool judges = sweep->judges;

    sweep->judges = judges && (main_top || !sweep_is_jobs_own(sweep, folder));
    for (size_t i = 0; i < paths->count; i++) {
        const char *first =
            arena_copy(sweep->scratch, paths->items[i], strcspn(paths->items[i], "/"));

        activity_mind_name(&sweep->guard->shared->activity, first);
        if (strcmp(first, absent) == 0 || !has(sweep, folder, first))
            absent = first;
        else
            sweep_protected(sweep, path_join(sweep->scratch, folder, paths->items[i]),
                            &(struct role){CONTROL_FIXED, .top = folder, .main_top = main_top});
    }
    sweep->judges = judges;
}

void sweep_repository(struct sweep *sweep, const char *folder)
{
    sweep->hindered = false;
    const char *git_folders[] = {
        follow_pointer(sweep, folder, ".git", &(struct role){CONTROL_FIXED, .top = folder}),
        looks_like_git_folder(sweep, folder) ? folder : NULL};
    const char *main_top = NULL;

    for (size_t i = 0; i < ARRAY_LENGTH(git_folders); i++) {
        if (!git_folders[i])
            continue;
        const char *found = judge_git_folder(sweep, folder, git_folders[i]);
        main_top = i == 0 ? found : main_top;
        if (!is_served(sweep, path_join(sweep->scratch, git_folders[i], "config")))
            judge_nested(sweep, folder, git_folders[i]);
    }
    if (git_folders[0] && (main_top || is_project(sweep, folder)))
        judge_project(sweep, folder, main_top);
    /* A `.git` can come to lead somewhere, and a lock be opened, with no change to this folder. */
    if (git_folders[0] || git_folders[1] || has(sweep, folder, ".git") || sweep->hindered)
        strings_add(&sweep->next->arena, &sweep->next->folders,
                    arena_string(&sweep->next->arena, folder));
}
