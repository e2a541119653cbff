#include "executor/launcher/home.h"

#include <string.h>

#include "executor/launcher/active.h"
#include "executor/launcher/dot_links.h"
#include "lib/path.h"
#include "lib/text.h"

#define MAX_ENTRIES 4096

static const char *const login_files[] = {".profile",
                                          ".bashrc",
                                          ".bash_profile",
                                          ".bash_history",
                                          ".zshrc",
                                          ".ssh",
                                          ".netrc",
                                          ".claude/sandglass-setup.json",
                                          ".codex/sandglass-setup.json",
                                          ".gemini/sandglass-setup.json",
                                          ".config/opencode/sandglass-setup.json"};

const char *home_variable(const struct layout *layout, const char *name)
{
    const struct strings *variables = &layout->plan->user.variables;
    size_t length = strlen(name);

    for (size_t i = 0; i < variables->count; i++)
        if (strncmp(variables->items[i], name, length) == 0 && variables->items[i][length] == '=')
            return variables->items[i] + length + 1;
    return "";
}

/* Under sudo, HOME is still root's. */
void home_find_other(struct layout *layout)
{
    const struct identity *user = &layout->plan->user;
    struct place other, home;
    struct stat status;

    if (host_resolve(layout->host, home_variable(layout, "HOME"), &other) < 0 ||
        other.status.st_uid != user->uid || (other.status.st_mode & S_IWOTH) ||
        strcmp(other.path, "/") == 0 ||
        (host_resolve(layout->host, user->home, &home) == 0 && home.node == other.node))
        return;
    layout->other_home = other.path;
    for (size_t i = 0; !layout->second_home && i < ARRAY_LENGTH(login_files); i++)
        if (host_lstat(layout->host, path_join(layout->arena, other.path, login_files[i]),
                       &status) == 0)
            layout->second_home = other.path;
}

/* A system account's home can be /usr/sbin or /var/www, where it keeps nothing of its own. */
int home_is_workspace(struct layout *layout, const struct stat *workspace, struct error *error)
{
    const struct identity *user = &layout->plan->user;
    struct place home;

    if (layout->second_home && strcmp(layout->second_home, layout->workspace) == 0)
        return 1;
    if (host_resolve(layout->host, user->home, &home) < 0 || home.status.st_uid != user->uid ||
        home.status.st_dev != workspace->st_dev || home.status.st_ino != workspace->st_ino)
        return 0;
    if (strcmp(home.path, layout->workspace) != 0)
        return error_set(error, EPERM,
                         "the workspace %s is a second mount of the home %s: choose a project's "
                         "folder with --workspace",
                         layout->workspace, home.path);
    return 1;
}

bool home_is_common(const struct layout *layout, const char *folder)
{
    const char *homes[] = {layout->home, layout->other_home};

    for (size_t i = 0; i < ARRAY_LENGTH(homes); i++)
        if (homes[i] && (path_within(homes[i], folder) ||
                         (path_within(folder, homes[i]) &&
                          text_has_word(HOME_TOOL_FOLDERS, " ", folder + strlen(homes[i])))))
            return true;
    return false;
}

/* The work tree that holds `path`, below the home, or else `path` itself. */
static const char *repository_around(struct layout *layout, const char *path)
{
    struct stat status;

    for (const char *top = path; strlen(top) > strlen(layout->workspace);
         top = path_parent(layout->arena, top))
        if (host_lstat(layout->host, path_join(layout->arena, top, ".git"), &status) == 0)
            return top;
    return path;
}

static bool is_among_shown(const struct layout *layout, const char *path)
{
    size_t length = strlen(layout->workspace);

    return path_within(path, layout->workspace) && path[length] && path[length + 1] != '.';
}

/*
 * With ~/.bashrc -> dotfiles/bashrc, the dot-file lies among those that are shown. Its repository
 * has it too, and would record a hidden file as deleted. A program is no secret.
 */
static void guard_link_target(struct layout *layout, const char *link)
{
    struct place place;

    int result = host_resolve(layout->host, link, &place);
    if (!is_among_shown(layout, place.path))
        return;
    /* The job must not supply what is missing. */
    if (result < 0) {
        layout_guard(layout, ENTRY_PINNED, link);
        layout_guard(layout, ENTRY_PROTECTED, place.path);
        return;
    }
    if (strcmp(path_name(path_parent(layout->arena, link)), "bin") == 0) {
        layout_guard(layout, ENTRY_PROTECTED, link);
        return;
    }
    layout_guard(layout, ENTRY_HIDDEN, link);
    layout_guard(layout, ENTRY_HIDDEN, repository_around(layout, place.path));
}

/* ZDOTDIR can be the home itself, whose other folders are not searched. */
static void add_settings(struct layout *layout, const char *folder, struct strings *settings)
{
    struct place place;

    if (host_resolve(layout->host, folder, &place) == 0 &&
        strcmp(place.path, layout->workspace) != 0)
        strings_add(layout->arena, settings, place.path);
}

/* As with ZDOTDIR=~/zsh, a variable can put dot-files where they need no dot. */
static void guard_named_by_variables(struct layout *layout, struct strings *settings)
{
    const struct strings *variables = &layout->plan->user.variables;

    for (size_t i = 0; i < variables->count; i++) {
        char *paths = arena_string(layout->arena, variables->items[i]);
        const char *name = strsep(&paths, "=");

        if (!paths || strcmp(name, "HOME") == 0 || active_is_variable(name) ||
            strstr(name, "_KEY_") || strstr(name, "_VALUE_") || strstr(name, "_COUNT"))
            continue;
        for (const char *path;
             (path = strsep(&paths, strcmp(name, "KUBECONFIG") == 0 ? ":" : ""));) {
            path = path_from(layout->arena, layout->workspace, path);
            guard_link_target(layout, path);
            if (strcmp(name, "XDG_CONFIG_HOME") == 0 || strcmp(name, "ZDOTDIR") == 0)
                add_settings(layout, path, settings);
        }
    }
}

static int show_entry(struct layout *layout, const char *path)
{
    const char *name = path_name(path);
    struct entry *entry;
    struct place place;

    int result = host_resolve(layout->host, path, &place);
    /* Snaps keep their dot-files in the one, and ~/.profile puts the other first in PATH. */
    if (name[0] == '.' || strcmp(name, "snap") == 0)
        return 0;
    if (strcmp(name, "bin") == 0)
        layout_guard(layout, ENTRY_PROTECTED, path);
    if (place.symlinks)
        layout_add_way(layout, &place);
    else if (result == 0 && (S_ISDIR(place.status.st_mode) || S_ISREG(place.status.st_mode)))
        result = layout_add_source(layout, ENTRY_WRITABLE, &place, &entry);
    return place.symlinks || result == -ENOENT || result == -EACCES ? 0 : result;
}

int home_show_entries(struct layout *layout, struct error *error)
{
    struct strings entries = {0}, settings = {0}, links = {0};

    int result = host_list(layout->host, layout->workspace, host_is_visible, MAX_ENTRIES, &entries);
    if (result == 0) {
        guard_named_by_variables(layout, &settings);
        result = dot_links_find(layout, &settings, &links) ? 0 : -E2BIG;
    }
    if (result == -E2BIG)
        return error_set(error, E2BIG,
                         "the home %s has over %d entries, or over %d in its dot-folders, too many "
                         "for a workspace: choose a project's folder with --workspace",
                         layout->workspace, MAX_ENTRIES, DOT_LINKS_MAX_ENTRIES);
    for (size_t i = 0; i < links.count; i++)
        guard_link_target(layout, links.items[i]);
    for (size_t i = 0; result == 0 && i < entries.count; i++)
        result = show_entry(layout, entries.items[i]);
    return result < 0 ? error_system(error, -result, "cannot show the home %s", layout->workspace)
                      : 0;
}
