#include "executor/launcher/dot_links.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>

#include "lib/path.h"

/* Links are looked for as deep as ~/.local/bin/tool, and ~/.config/fish/conf.d/paths.fish. */
#define LINK_DEPTH 3
#define CONFIG_LINK_DEPTH 4

struct position {
    const char *spelled, *real;
    int depth, deepest; /* the home's is 1 */
};

struct searched {
    struct searched *next;
    struct position at;
    struct host_stamp stamp;
};

struct dot_links {
    struct searched *searched;
    struct strings folders, links; /* real paths; sorted at last */
};

/* The first search has a layout, and adds to `found`. A later one stops at any new link. */
struct search {
    struct dot_links *known;
    struct arena *arena;
    int root;
    struct layout *layout;
    struct strings *found;
    int entries;
    bool stopped;
};

static void search_folder(struct search *search, struct position at);

static void take_link(struct search *search, struct position at)
{
    struct place place;

    if (!search->layout) {
        search->stopped |= !strings_search(&search->known->links, at.real);
        return;
    }
    strings_add(search->arena, &search->known->links, at.real);
    strings_add(search->arena, search->found, at.spelled);
    if (at.depth <= at.deepest && host_resolve(search->layout->host, at.real, &place) == 0 &&
        S_ISDIR(place.status.st_mode))
        search_folder(search, (struct position){at.spelled, place.path, at.depth, at.deepest});
}

static void search_entry(struct search *search, struct position at, const char *name, bool is_link)
{
    if (at.depth == 1 && (name[0] != '.' || strcmp(name, ".cache") == 0))
        return;
    if (at.depth++ == 1 && strcmp(name, ".config") == 0)
        at.deepest = CONFIG_LINK_DEPTH;
    at.spelled = path_join(search->arena, at.spelled, name);
    at.real = path_join(search->arena, at.real, name);
    if (is_link)
        take_link(search, at);
    else if (search->layout || !strings_search(&search->known->folders, at.real))
        search_folder(search, at);
}

static void remember(struct search *search, struct position at, int fd)
{
    struct searched *searched = arena_alloc(search->arena, 1, sizeof(*searched));

    *searched = (struct searched){search->known->searched, at, host_stamp_of(fd)};
    search->known->searched = searched;
    strings_add(search->arena, &search->known->folders, at.real);
}

static void search_folder(struct search *search, struct position at)
{
    int fd = host_openat(search->root, search->layout ? at.real : host_below_root(at.real),
                         O_RDONLY | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    CLEANUP_DIR DIR *listing = io_list_folder(fd);

    if (search->layout)
        remember(search, at, fd);
    for (const struct dirent *entry; !search->stopped && (entry = io_next_entry(listing));) {
        unsigned char type = io_entry_type(listing, entry);

        search->stopped = ++search->entries > DOT_LINKS_MAX_ENTRIES;
        if (type == DT_LNK || (type == DT_DIR && at.depth < at.deepest))
            search_entry(search, at, entry->d_name, type == DT_LNK);
    }
    int failure = fd < 0 ? fd : listing ? -errno : -ENOMEM;
    if (search->stopped || host_is_answer(failure))
        return;
    if (search->layout)
        host_fail(search->layout->host, -failure, at.spelled);
    else
        search->stopped = true;
}

bool dot_links_find(struct layout *layout, const struct strings *settings, struct strings *links)
{
    const char *home = layout->workspace;
    struct dot_links *known = layout->dot_links = arena_alloc(layout->arena, 1, sizeof(*known));
    struct search search = {known, layout->arena, AT_FDCWD, layout, .found = links};

    search_folder(&search, (struct position){home, home, 1, LINK_DEPTH});
    for (size_t i = 0; i < settings->count; i++)
        search_folder(&search, (struct position){settings->items[i], settings->items[i], 2,
                                                 CONFIG_LINK_DEPTH});
    strings_sort(&known->folders);
    strings_sort(&known->links);
    return !search.stopped;
}

bool dot_links_hold(const struct layout *layout, int root)
{
    CLEANUP_ARENA struct arena arena = {0};
    struct search search = {layout->dot_links, &arena, .root = root};

    for (const struct searched *folder = search.known ? search.known->searched : NULL;
         folder && !search.stopped; folder = folder->next)
        if (!host_stamp_holds(&folder->stamp, root, folder->at.real))
            search_folder(&search, folder->at);
    return !search.stopped;
}
