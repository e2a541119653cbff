#include "executor/launcher/layout.h"

#include <fcntl.h>
#include <string.h>

#include "lib/path.h"
#include "lib/user_store.h"

#define FIRST_CAPACITY 64

struct entry *layout_add(struct layout *layout, enum entry_kind kind, const char *path)
{
    static struct entry discarded;

    if (layout->count == layout->capacity) {
        size_t capacity = MAX(layout->capacity * 2, FIRST_CAPACITY);

        if (host_overspent(layout->host))
            return &discarded;
        struct entry *entries = arena_alloc(layout->arena, capacity, sizeof(*entries));
        if (layout->count > 0)
            memcpy(entries, layout->entries, layout->count * sizeof(*entries));
        layout->entries = entries;
        layout->capacity = capacity;
    }
    layout->entries[layout->count] = (struct entry){.kind = kind, .path = path, .source = -1};
    return &layout->entries[layout->count++];
}

void layout_add_way(struct layout *layout, const struct place *place)
{
    for (const struct symlink *link = place->symlinks; link; link = link->next)
        layout_add(layout, ENTRY_SYMLINK, link->path)->text = link->target;
    for (size_t i = 0; i < place->detours.count; i++)
        layout_add(layout, ENTRY_FOLDER, place->detours.items[i]);
}

int layout_add_source(struct layout *layout, enum entry_kind kind, const struct place *place,
                      struct entry **added)
{
    int source = host_open_place(layout->host, place, O_PATH);

    if (source < 0)
        return source;
    layout_add_way(layout, place);
    struct entry *entry = layout_add(layout, kind, place->path);
    entry->source = source;
    entry->text = place->path;
    entry->status = place->status;
    entry->symlinks = place->symlinks;
    entry->frozen = layout->plan->confinement.mode == MODE_READ_ONLY;
    *added = entry;
    return 0;
}

void layout_pin_links(struct layout *layout, const struct symlink *link)
{
    for (; link; link = link->next)
        layout_add(layout, ENTRY_PINNED, link->path);
}

int layout_guard(struct layout *layout, enum entry_kind kind, const char *path)
{
    struct place place;

    int result = host_resolve(layout->host, path, &place);
    layout_pin_links(layout, place.symlinks);
    /* A job could chmod 0 a folder to hide the path from us. So guard that folder instead. */
    if (result == -EACCES) {
        if (place.status.st_uid != layout->plan->user.uid)
            return result;
        result = 0;
    }
    if (result == 0)
        layout_add(layout, kind, place.path)->status = place.status;
    return result;
}

const char *layout_user_store(struct layout *layout)
{
    const struct identity *user = &layout->plan->user;
    struct place home;

    if (!layout->user_store) {
        int found = host_resolve(layout->host, user->home, &home);

        layout->user_store =
            user_store_path_by(layout->arena, user->uid, user->home, found, &home.status);
    }
    return layout->user_store;
}

bool layout_within_roots(const struct layout *layout, const char *path)
{
    for (size_t i = 0; i < layout->roots.count; i++)
        if (path_within(path, layout->roots.items[i]))
            return true;
    return layout->plan->confinement.workspace_roots.count == 0;
}

static bool shows_host(enum entry_kind kind)
{
    return kind >= ENTRY_SYSTEM && kind < ENTRY_HIDDEN;
}

/* An entry of this kind, other than `except`, at or above `path`. */
static const struct entry *find_above(const struct layout *layout, enum entry_kind kind,
                                      const char *path, const struct entry *except)
{
    for (size_t i = 0; i < layout->count; i++) {
        const struct entry *entry = &layout->entries[i];

        if (entry->kind == kind && entry != except && path_within(path, entry->path))
            return entry;
    }
    return NULL;
}

/* A symlink in a writable folder may be an earlier job's, planted to have its target mounted. */
static bool reached_by_planted_link(const struct layout *layout, const struct entry *entry)
{
    for (const struct symlink *link = entry->symlinks; link; link = link->next)
        if (find_above(layout, ENTRY_WRITABLE, link->path, entry))
            return true;
    return false;
}

/* Such a link shows nothing new, but where its target is writable the rule must still hold. */
static void protect_behind_planted_links(struct layout *layout)
{
    for (size_t i = 0, listed = layout->count; i < listed; i++) {
        const struct entry entry = layout->entries[i];

        if ((entry.kind != ENTRY_READ_ONLY && entry.kind != ENTRY_SYSTEM) ||
            !reached_by_planted_link(layout, &layout->entries[i]))
            continue;
        layout_pin_links(layout, entry.symlinks);
        layout_add(layout, ENTRY_PROTECTED, entry.path)->status = entry.status;
    }
}

static bool is_pinned(const struct layout *layout, const char *path)
{
    for (size_t i = layout->count; i-- > 0;)
        if (layout->entries[i].kind == ENTRY_PINNED && strcmp(layout->entries[i].path, path) == 0)
            return true;
    return false;
}

/* Stops a job from renaming a folder above the entry, which the next job would find unguarded. */
static void pin_parents(struct layout *layout, const char *path)
{
    while (!host_overspent(layout->host) && find_above(layout, ENTRY_WRITABLE, path, NULL)) {
        path = path_parent(layout->arena, path);
        if (is_pinned(layout, path))
            return; /* that entry sees to the folders above it */
        layout_add(layout, ENTRY_PINNED, path);
    }
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left;
    const struct entry *b = right;
    int order = strcmp(a->path, b->path);

    if (order == 0)
        order = (int)a->kind - (int)b->kind;
    return order ? order : b->frozen - a->frozen;
}

/* The mount that a sorted entry would land in, or NULL for the sandbox's own root. */
static const struct entry *find_cover(const struct layout *layout, const struct entry *entry)
{
    for (const struct entry *above = entry; above-- > layout->entries;)
        if (!above->dropped && above->kind >= ENTRY_SCRATCH && above->kind != ENTRY_PINNED &&
            path_within(entry->path, above->path))
            return above;
    return NULL;
}

static bool has_effect(const struct entry *entry, const struct entry *cover)
{
    enum entry_kind under = cover ? cover->kind : ENTRY_FOLDER;
    bool in_writable = (under == ENTRY_WRITABLE && !cover->frozen) || under == ENTRY_VETTED;
    bool repeats = cover && strcmp(cover->path, entry->path) == 0;

    if (under == ENTRY_HIDDEN)
        return false;
    switch (entry->kind) {
    case ENTRY_FOLDER:
    case ENTRY_SYMLINK:
    case ENTRY_FILE:
        return !shows_host(under);
    case ENTRY_SCRATCH:
    case ENTRY_CACHE:
        /* In the host's tree it needs a folder that exists, and would not hide a system one. */
        return !repeats && (!shows_host(under) || S_ISDIR(entry->status.st_mode));
    case ENTRY_WAY:
        return S_ISDIR(entry->status.st_mode) ? under == ENTRY_SYSTEM
                                              : under == ENTRY_SCRATCH && !repeats;
    case ENTRY_SYSTEM:
        return under != ENTRY_READ_ONLY && under != ENTRY_PROTECTED &&
               (under != ENTRY_SYSTEM || entry->keeps_owners);
    case ENTRY_READ_ONLY:
        return entry->sockets || (under != ENTRY_READ_ONLY && under != ENTRY_PROTECTED);
    case ENTRY_REPLACED:
        return under == ENTRY_READ_ONLY || under == ENTRY_SYSTEM;
    case ENTRY_PINNED:
        return in_writable && !repeats;
    case ENTRY_VETTED:
    case ENTRY_PROTECTED:
        return in_writable;
    case ENTRY_WRITABLE:
        /* A listed one would lead round the guard, or keep a file from being replaced. */
        return !entry->sockets ||
               (under != ENTRY_VETTED && !(in_writable && S_ISREG(entry->status.st_mode)));
    case ENTRY_HIDDEN:
        return shows_host(under);
    default:
        return true;
    }
}

int layout_finish(struct layout *layout, struct error *error)
{
    const struct entry *hidden = find_above(layout, ENTRY_HIDDEN, layout->workspace, NULL);

    if (hidden)
        return error_set(error, EACCES, "the workspace %s is inside the hidden path %s",
                         layout->workspace, hidden->path);
    if (layout->host->failure)
        return error_system(error, layout->host->failure, "cannot look at %s",
                            layout->host->failed_path);
    protect_behind_planted_links(layout);
    for (size_t i = 0, unpinned = layout->count; i < unpinned; i++) {
        struct entry *entry = &layout->entries[i];

        entry->dropped = reached_by_planted_link(layout, entry) ||
                         (shows_host(entry->kind) && entry->kind != ENTRY_PINNED &&
                          find_above(layout, ENTRY_HIDDEN, entry->path, NULL));
        if (!entry->dropped && entry->kind >= ENTRY_SCRATCH && entry->kind != ENTRY_WRITABLE)
            pin_parents(layout, entry->path);
    }
    if (host_overspent(layout->host))
        return error_system(error, E2BIG, "cannot lay the sandbox out");

    qsort(layout->entries, layout->count, sizeof(*layout->entries), compare_entries);
    for (size_t i = 0; i < layout->count; i++) {
        struct entry *entry = &layout->entries[i];
        const struct entry *cover = find_cover(layout, entry);

        entry->dropped |= !has_effect(entry, cover);
        entry->own = !cover || cover->kind <= ENTRY_WAY;
        entry->in_cache = cover && (cover->kind == ENTRY_CACHE || cover->in_cache);
        entry->in_system = cover && cover->kind == ENTRY_SYSTEM;
        if (cover && cover->kind == ENTRY_SCRATCH)
            entry->in_scratch = arena_printf(layout->arena, "/%s%s", cover->text,
                                             entry->path + strlen(cover->path));
    }
    return 0;
}
