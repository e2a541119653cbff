#include "executor/sandbox/launcher/home.h"

#include <string.h>

#include "lib/path.h"

#define MAX_ENTRIES 4096

/* A system account's home can be /usr/sbin or /var/www, where it keeps nothing of its own. */
int home_is_workspace(struct layout *layout, const struct stat *workspace, struct error *error)
{
    const struct identity *user = &layout->plan->user;
    struct place home;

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

/* With ~/.bashrc -> dotfiles/bashrc, the dot-file lies among those that are shown. */
static void hide_link_target(struct layout *layout, const char *path)
{
    struct place place;

    if (host_resolve(layout->host, path, &place) == 0 && place.symlinks &&
        path_within(place.path, layout->workspace) &&
        strlen(place.path) > strlen(layout->workspace) &&
        place.path[strlen(layout->workspace) + 1] != '.')
        layout_guard(layout, ENTRY_HIDDEN, path);
}

static int show_entry(struct layout *layout, const char *path)
{
    const char *name = path_name(path);
    struct entry *entry;
    struct place place;

    /* Snaps keep their dot-files in the one, and ~/.profile puts the other first in PATH. */
    if (strcmp(name, "snap") == 0)
        return 0;
    if (strcmp(name, "bin") == 0)
        layout_guard(layout, ENTRY_PROTECTED, path);
    int result = host_resolve(layout->host, path, &place);
    if (place.symlinks)
        layout_add_way(layout, &place);
    else if (result == 0 && (S_ISDIR(place.status.st_mode) || S_ISREG(place.status.st_mode)))
        result = layout_add_source(layout, ENTRY_WRITABLE, &place, &entry);
    return place.symlinks || result == -ENOENT || result == -EACCES ? 0 : result;
}

int home_show_entries(struct layout *layout, struct error *error)
{
    const char *config = path_join(layout->arena, layout->workspace, ".config");
    struct strings entries = {0}, settings = {0};

    int result = host_list(layout->host, layout->workspace, MAX_ENTRIES, &entries);
    if (result == 0 && host_list(layout->host, config, MAX_ENTRIES, &settings) == -E2BIG)
        result = -E2BIG;
    if (result == -E2BIG)
        return error_set(error, E2BIG,
                         "the home %s or its .config has over %d entries, too many for a "
                         "workspace: choose a project's folder with --workspace",
                         layout->workspace, MAX_ENTRIES);
    for (size_t i = 0; result == 0 && i < entries.count; i++) {
        if (path_name(entries.items[i])[0] == '.')
            hide_link_target(layout, entries.items[i]);
        else
            result = show_entry(layout, entries.items[i]);
    }
    for (size_t i = 0; i < settings.count; i++)
        hide_link_target(layout, settings.items[i]);
    return result < 0 ? error_system(error, -result, "cannot show the home %s", layout->workspace)
                      : 0;
}
