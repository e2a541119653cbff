#include "executor/launcher/patterns.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>

#include "executor/launcher/credentials.h"
#include "executor/launcher/sight.h"
#include "lib/path.h"
#include "lib/wildcard.h"

#define MAX_PATTERNS 32
/* Each is a mount, and so is each folder above it. */
#define MAX_MATCHES 1000
#define MAX_NAMES 1000000
#define MAX_KEPT_BYTES (64 * MIB)
#define MAX_DEPTH 200

enum taken_as {
    HIDDEN = 'h',
    FOLDER = 'f',
    LINK = 'l'
};

/* A folder that was searched. */
struct folder {
    struct folder *next;
    const char *path;
    struct host_stamp stamp;
    bool shown; /* else it only lies above something that is */
    wildcard_state states[];
};

struct patterns {
    struct arena arena;
    struct wildcard wildcards[MAX_PATTERNS];
    size_t count;
    struct folder *folders;
    struct strings known; /* every match, folder and link that a search took up; sorted at last */
};

/* The first search has a layout to add to. A later one stops at anything that would be added. */
struct search {
    struct patterns *patterns;
    struct layout *layout;
    size_t names, matches;
    bool stopped;
};

struct position {
    const char *path; /* real */
    const wildcard_state *states;
    bool shown;
    int depth;
};

static bool is_known(const struct patterns *patterns, enum taken_as type, const char *path)
{
    CLEANUP_BUFFER struct buffer key = {0};

    buffer_printf(&key, "%c%s", type, path);
    return strings_search(&patterns->known, key.data);
}

/* With its type: a folder can be swapped for a link. */
static const char *remember(struct patterns *patterns, enum taken_as type, const char *path)
{
    const char *key = arena_printf(&patterns->arena, "%c%s", type, path);

    strings_add(&patterns->arena, &patterns->known, key);
    return key + 1;
}

/* A job can make a link that matches. To hide /usr or the workspace would stop every later job. */
static bool leads_too_far(struct layout *layout, const char *path)
{
    struct place place;
    struct stat status;

    if (host_lstat(layout->host, path, &status) < 0 || !S_ISLNK(status.st_mode) ||
        host_resolve(layout->host, path, &place) < 0)
        return false;
    bool is_users = path_within(place.path, layout->workspace) ||
                    (layout->home && path_within(place.path, layout->home));
    bool is_public = (place.status.st_mode & S_IROTH) &&
                     place.status.st_uid == (credentials_are_rootless() ? NOBODY_ID : 0);

    return sight_too_wide(layout, place.path) || (!is_users && is_public);
}

static void hide(struct search *search, const char *path)
{
    search->stopped |= !search->layout || ++search->matches > MAX_MATCHES;
    if (search->stopped)
        return;
    path = remember(search->patterns, HIDDEN, path);
    if (!leads_too_far(search->layout, path))
        layout_guard(search->layout, ENTRY_HIDDEN, path);
}

static bool is_above_a_source(const struct layout *layout, const char *folder)
{
    for (const struct entry *at = layout->entries; at < layout->entries + layout->count; at++)
        if (at->source >= 0 && path_within(at->path, folder))
            return true;
    return false;
}

static void record_folder(struct search *search, const struct position *at, int fd)
{
    struct patterns *patterns = search->patterns;
    size_t states_bytes = patterns->count * sizeof(wildcard_state);
    struct folder *folder = arena_alloc(&patterns->arena, 1, sizeof(*folder) + states_bytes);

    *folder = (struct folder){patterns->folders, remember(patterns, FOLDER, at->path),
                              host_stamp_of(fd), at->shown};
    memcpy(folder->states, at->states, states_bytes);
    patterns->folders = folder;
}

static void search_folder(struct search *search, int dir, const char *name, struct position at);

static void search_from(struct search *search, const char *path, const wildcard_state *states,
                        int depth)
{
    struct place place;

    int result = host_resolve(search->layout->host, path, &place);
    if (result == -EACCES)
        layout_guard(search->layout, ENTRY_HIDDEN, path);
    if (result < 0 || !S_ISDIR(place.status.st_mode) || sight_in_kernel_folder(place.path))
        return;
    /* So that no job can move the matches away from the pattern. */
    for (const struct symlink *link = place.symlinks; link; link = link->next)
        layout_add(search->layout, ENTRY_PINNED, link->path);
    search_folder(
        search, AT_FDCWD, place.path,
        (struct position){place.path, states, sight_shown(search->layout, place.path), depth});
}

static void take_up(struct search *search, int dir, const char *name, unsigned char type,
                    bool matched, struct position at)
{
    CLEANUP_BUFFER struct buffer path = {0};
    struct layout *layout = search->layout;

    buffer_printf(&path, "%s/%s", at.path[1] ? at.path : "", name);
    at.path = path.data;
    if (!layout &&
        (is_known(search->patterns, HIDDEN, at.path) ||
         (!matched && is_known(search->patterns, type == DT_LNK ? LINK : FOLDER, at.path))))
        return;
    if (!at.shown && type != DT_LNK) {
        at.shown = layout && sight_shown(layout, at.path);
        if (!at.shown && !(layout && is_above_a_source(layout, at.path)))
            return;
    }
    if (matched)
        hide(search, at.path);
    else if (type == DT_DIR && !sight_in_kernel_folder(at.path))
        search_folder(search, dir, name, at);
    else if (type == DT_LNK && layout)
        search_from(search, remember(search->patterns, LINK, at.path), at.states, at.depth);
    else if (type == DT_LNK)
        search->stopped = true;
}

static void search_entry(struct search *search, DIR *listing, const struct dirent *entry,
                         struct position at)
{
    const struct patterns *patterns = search->patterns;
    unsigned char type = io_entry_type(listing, entry);
    wildcard_state states[MAX_PATTERNS];
    bool matched = false, goes_on = false;

    for (size_t i = 0; i < patterns->count; i++) {
        states[i] =
            wildcard_step(&patterns->wildcards[i], at.states[i], entry->d_name, type == DT_LNK);
        matched |= wildcard_matched(&patterns->wildcards[i], states[i]);
        goes_on |= states[i] && (type == DT_DIR || type == DT_LNK);
    }
    at.states = states;
    at.depth++;
    if (matched || goes_on)
        take_up(search, dirfd(listing), entry->d_name, type, matched, at);
}

/* A job can open a folder of the caller's that is locked, and enter one that it cannot list. */
static bool may_hold_matches(int dir, const char *name)
{
    struct stat status;

    return faccessat(dir, name, X_OK, AT_EACCESS) == 0 ||
           (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && status.st_uid == geteuid());
}

/* A folder that cannot be searched is hidden whole. */
static void search_folder(struct search *search, int dir, const char *name, struct position at)
{
    bool too_deep = at.depth > MAX_DEPTH || strlen(at.path) > PATH_MAX - 2 * (NAME_MAX + 1);
    int fd = too_deep ? -ENAMETOOLONG
                      : host_openat(dir, name, O_RDONLY | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    CLEANUP_DIR DIR *listing = io_list_folder(fd);

    if (!listing) {
        if (fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP)
            return;
        if (fd != -EACCES || may_hold_matches(dir, name))
            hide(search, at.path);
        else if (search->layout)
            record_folder(search, &at, -1);
        return;
    }
    if (search->layout)
        record_folder(search, &at, fd);
    for (const struct dirent *entry; !search->stopped && (entry = io_next_entry(listing));) {
        search->stopped =
            ++search->names > MAX_NAMES || search->patterns->arena.bytes > MAX_KEPT_BYTES;
        search_entry(search, listing, entry, at);
    }
    if (!search->stopped && errno && errno != ENOENT)
        hide(search, at.path);
}

static int parse_all(struct layout *layout, struct error *error)
{
    const struct strings *paths = &layout->plan->confinement.hidden_paths;

    for (size_t i = 0; i < paths->count; i++) {
        if (!strchr(paths->items[i], '*'))
            continue;
        if (!layout->patterns)
            layout->patterns = arena_alloc(layout->arena, 1, sizeof(*layout->patterns));
        struct patterns *patterns = layout->patterns;
        if (patterns->count == MAX_PATTERNS)
            return error_set(error, E2BIG, "hidden_paths has over %d patterns", MAX_PATTERNS);
        if (!wildcard_parse(layout->arena, paths->items[i],
                            &patterns->wildcards[patterns->count++]))
            return error_set(error, E2BIG, "the pattern %.200s has over %d names after its first *",
                             paths->items[i], WILDCARD_MAX_NAMES);
    }
    return 0;
}

/* Patterns with the same base share one search, which is made for the first of them. */
static void search_base(struct search *search, size_t first)
{
    const struct wildcard *wildcards = search->patterns->wildcards;
    wildcard_state states[MAX_PATTERNS] = {0};

    for (size_t i = 0; i < search->patterns->count; i++) {
        if (strcmp(wildcards[i].base, wildcards[first].base) != 0)
            continue;
        if (i < first)
            return;
        states[i] = wildcard_start(&wildcards[i]);
    }
    search_from(search, wildcards[first].base, states, 0);
}

int patterns_hide(struct layout *layout, struct error *error)
{
    int result = parse_all(layout, error);
    struct search search = {.patterns = layout->patterns, .layout = layout};

    if (result < 0 || !search.patterns)
        return result;
    for (size_t i = 0; i < search.patterns->count; i++) {
        const char *base = search.patterns->wildcards[i].base;

        search_base(&search, i);
        if (search.matches > MAX_MATCHES)
            return error_set(error, E2BIG,
                             "the patterns of hidden_paths match over %d paths, the last in %s: "
                             "hide their folders instead",
                             MAX_MATCHES, base);
        if (search.stopped)
            return error_set(error, E2BIG,
                             "%s has too many files to search for the patterns of hidden_paths, "
                             "where the limit is %d: start each pattern at a smaller folder",
                             base, MAX_NAMES);
    }
    strings_sort(&search.patterns->known);
    return 0;
}

bool patterns_hold(const struct layout *layout, int root)
{
    struct search search = {.patterns = layout->patterns};

    for (const struct folder *folder = search.patterns ? search.patterns->folders : NULL;
         folder && !search.stopped; folder = folder->next)
        if (!host_stamp_holds(&folder->stamp, root, folder->path))
            search_folder(&search, root, host_below_root(folder->path),
                          (struct position){folder->path, folder->states, folder->shown, 0});
    return !search.stopped;
}

bool patterns_cover(const struct layout *layout, const char *pattern, const char *path)
{
    struct wildcard wildcard;
    struct place base;

    return wildcard_parse(layout->arena, pattern, &wildcard) &&
           host_resolve(layout->host, wildcard.base, &base) == 0 && path_within(path, base.path) &&
           wildcard_covers(&wildcard, path + strlen(base.path));
}
