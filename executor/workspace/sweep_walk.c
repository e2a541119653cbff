#include "executor/workspace/sweep_walk.h"

#include <poll.h>
#include <search.h>
#include <string.h>

#include "executor/workspace/sweep_repository.h"
#include "lib/io.h"
#include "lib/path.h"

/* Neither is a digest, as those are odd. */
#define UNREAD 0
#define GONE 2
#define FOLDERS_PER_POLL 256

struct folder {
    const char *path;
    uint64_t digest; /* see activity.h; UNREAD until it has been listed and all in it added */
    bool is_dot_git;
};

/* Until a whole walk, a folder that has gone stays in it, and one that comes is added again. */
static struct {
    struct arena paths;
    struct buffer folders;
    size_t whole_length; /* of `folders`, after the last whole walk */
} list;

static void add(struct sweep *sweep, const char *path, bool is_dot_git)
{
    const struct folder folder = {arena_string(sweep->follows ? sweep->scratch : &list.paths, path),
                                  UNREAD, is_dot_git};

    buffer_append(&list.folders, &folder, sizeof(folder));
}

/* A git folder that is served has nothing more to find, and an area is walked by itself. */
static bool is_worth_entering(struct sweep *sweep, const char *folder, bool is_area)
{
    const struct guard_order *order = &sweep->guard->order;
    struct control control;

    return guard_order_writable(order, folder) &&
           (is_area || !strings_search(&order->areas, folder)) &&
           !(strings_search(&order->served, folder) && sweep_is_served(sweep, folder, &control) &&
             control_is_in_git_folder(&control));
}

/* Returns its digest from now on. */
static uint64_t visit(struct sweep *sweep, const struct strings *known, struct folder folder)
{
    const struct activity *activity = &sweep->guard->shared->activity;
    bool may_be_repository = false;
    uint64_t digest;

    sweep->hindered = false;
    CLEANUP_DIR DIR *listing = sweep_list(sweep, folder.path, &digest);
    if (!listing)
        return sweep->hindered ? UNREAD : GONE;
    for (const struct dirent *entry; (entry = io_next_entry(listing));) {
        const char *name = entry->d_name;
        bool is_dot_git = strcasecmp(name, ".git") == 0;

        if (folder.is_dot_git && strcasecmp(name, "modules") != 0)
            continue;
        may_be_repository |=
            is_dot_git || strcasecmp(name, "refs") == 0 || strcasecmp(name, "commondir") == 0;
        unsigned char type = io_entry_type(listing, entry);
        if ((type != DT_DIR && type != DT_UNKNOWN) ||
            (folder.digest != UNREAD && !activity_has_arrived(activity, dirfd(listing), name)))
            continue;
        const char *path = path_join(sweep->scratch, folder.path, name);
        if (is_worth_entering(sweep, path, false))
            add(sweep, path, is_dot_git);
    }
    if (errno) {
        sweep_complain(sweep, folder.path, errno);
        digest = UNREAD;
    }
    if (may_be_repository && !strings_search(known, folder.path))
        sweep_repository(sweep, folder.path);
    return digest;
}

static void start_again(struct sweep *sweep)
{
    const struct strings *areas = &sweep->guard->order.areas;

    arena_free(&list.paths);
    buffer_free(&list.folders);
    for (size_t i = 0; i < areas->count; i++) {
        for (const char *at = areas->items[i]; at[1]; at = path_parent(sweep->scratch, at))
            activity_mind_root(&sweep->guard->shared->activity, at);
        if (is_worth_entering(sweep, areas->items[i], true))
            add(sweep, areas->items[i], false);
    }
}

static struct folder *folder_at(size_t index)
{
    return (struct folder *)(void *)list.folders.data + index;
}

static int compare_visits(const void *left, const void *right)
{
    const struct folder *a = left, *b = right;

    return strcmp(a->path, b->path) ?: (a->digest == UNREAD) - (b->digest == UNREAD);
}

/* Else each of a folder's entries in the list would add all that is new in it. */
static bool is_repeated(struct sweep *sweep, void **visits, const struct folder *folder)
{
    const void *key =
        memcpy(arena_alloc(sweep->scratch, 1, sizeof(*folder)), folder, sizeof(*folder));
    const void *const *found = tsearch(key, visits, compare_visits);

    return found && *found != key;
}

/* With its init gone, a guard has only to judge what jobs have done. */
static bool is_in_vain(const struct sweep *sweep)
{
    return !sweep->judges && poll(&(struct pollfd){.fd = sweep->guard->init}, 1, 0) > 0;
}

/* GUARD_FOLLOW leaves the list and the events as they were, for the sweep that will judge. */
void sweep_walk(struct sweep *sweep, const struct strings *known, bool whole)
{
    struct activity *activity = &sweep->guard->shared->activity;
    size_t length = list.folders.length, visited = 0;
    void *visits = NULL;

    whole = !sweep->follows && (whole || length > 2 * list.whole_length + 64 * KIB);
    if (whole)
        start_again(sweep);
    for (size_t i = 0; i < list.folders.length / sizeof(struct folder); i++) {
        const struct folder folder = *folder_at(i);

        if (folder.digest == GONE ||
            (folder.digest != UNREAD && !activity_has_changed(activity, folder.digest)))
            continue;
        if (++visited % FOLDERS_PER_POLL == 0 && is_in_vain(sweep))
            break;
        uint64_t digest =
            !whole && is_repeated(sweep, &visits, &folder) ? GONE : visit(sweep, known, folder);
        if (!sweep->follows)
            folder_at(i)->digest = digest;
    }
    sweep_free_tree(visits);
    if (sweep->follows)
        buffer_truncate(&list.folders, length);
    else if (whole)
        list.whole_length = list.folders.length;
}
