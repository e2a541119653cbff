#include "executor/launcher/furniture.h"

#include <fcntl.h>
#include <fts.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>

#include "lib/path.h"

/* Each record is "PATH\0TEXT\0". */
#define INVENTORY RECORDS_FOLDER "/inventory"
#define GRANTS_INVENTORY RECORDS_FOLDER "/granted"
#define DRAFT RECORDS_FOLDER "/draft"
#define MAX_INVENTORY_BYTES (64 * MIB)

/* A time that no archive gives its files. */
static const struct timespec stamp[2] = {{0, 1}, {0, 1}};

bool furniture_is_untouched(const struct stat *status)
{
    return (status->st_mode == S_IFREG && status->st_size == 0) ||
           time_compare(status->st_mtim, *stamp) == 0;
}

int furniture_set_aside(int dir, const char *name)
{
    char aside[NAME_MAX + 1];

    snprintf(aside, sizeof(aside), "%.200s.older-%08x", name, arc4random());
    return checked(renameat(dir, name, dir, aside));
}

/* Frees the name: removes what a build made, and renames what a job made. */
static void clear(int dir, const char *name, const struct stat *found)
{
    if (S_ISDIR(found->st_mode) ? unlinkat(dir, name, AT_REMOVEDIR) == 0
                                : furniture_is_untouched(found) && unlinkat(dir, name, 0) == 0)
        return;
    furniture_set_aside(dir, name);
}

int furniture_make_node(int dir, const char *name, mode_t type)
{
    struct stat found;

    if (fstatat(dir, name, &found, AT_SYMLINK_NOFOLLOW) == 0) {
        if (!S_ISLNK(found.st_mode) && S_ISDIR(found.st_mode) == S_ISDIR(type))
            return 0;
        clear(dir, name, &found);
    }
    return checked(S_ISDIR(type) ? mkdirat(dir, name, 0755) : mknodat(dir, name, S_IFREG, 0));
}

/* Opens the folder that is to hold `path`, and makes it if need be. */
static int open_parent(int root, struct arena *arena, const char *path)
{
    const char *parent = path_parent(arena, path);
    const char *relative = parent[1] ? parent + 1 : ".";

    int dir = host_openat(root, relative, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    if (dir != -ENOENT && dir != -ELOOP && dir != -ENOTDIR)
        return dir;
    CLEANUP_CLOSE int above = parent[1] ? open_parent(root, arena, parent) : dir;
    int result = above < 0 ? above : furniture_make_node(above, path_name(parent), S_IFDIR);
    return result < 0
               ? result
               : host_openat(above, path_name(parent), O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
}

int furniture_open_node(int root, struct arena *arena, const char *path, mode_t type)
{
    CLEANUP_CLOSE int dir = open_parent(root, arena, path);
    int result = dir < 0 ? dir : furniture_make_node(dir, path_name(path), type);

    return result < 0 ? result : host_openat(dir, path_name(path), O_PATH, RESOLVE_NO_SYMLINKS);
}

int furniture_write_file(int dir, const char *name, const char *text)
{
    CLEANUP_CLOSE int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    int result = fd < 0 ? -errno : io_write_all(fd, text, strlen(text));

    return result < 0 ? result : checked(futimens(fd, stamp));
}

static int make_link(int dir, const char *name, const char *target)
{
    struct stat found;

    if (fstatat(dir, name, &found, AT_SYMLINK_NOFOLLOW) == 0)
        clear(dir, name, &found);
    if (symlinkat(target, dir, name) < 0)
        return -errno;
    return checked(utimensat(dir, name, stamp, AT_SYMLINK_NOFOLLOW));
}

int furniture_place(int root, struct arena *arena, const struct entry *entry)
{
    const char *name = path_name(entry->path);
    CLEANUP_CLOSE int dir = open_parent(root, arena, entry->path);
    int result = MIN(dir, 0);

    if (result == 0 && entry->kind == ENTRY_FOLDER && *name)
        result = furniture_make_node(dir, name, S_IFDIR);
    else if (result == 0 && entry->kind == ENTRY_SYMLINK)
        result = make_link(dir, name, entry->text);
    else if (result == 0 && entry->kind == ENTRY_FILE)
        result = furniture_write_file(dir, name, entry->text);
    /* A file that is there has the same text, or a job's changes to that. */
    return result == -EEXIST ? 0 : result;
}

/* Parents come first, so no path has a symlink in it. */
struct piece {
    struct piece *next;
    const char *path;
    const char *text; /* of a link, or of a file that is no mount point; else NULL */
    mode_t mode;
};

static int read_piece(struct arena *arena, struct piece *piece, size_t size)
{
    if (S_ISDIR(piece->mode) || piece->mode == S_IFREG)
        return 0;
    char *text = arena_alloc(arena, size + 1, 1);

    piece->text = text;
    return (int)MIN(S_ISLNK(piece->mode) ? checked((int)readlink(piece->path, text, size))
                                         : io_read_small(AT_FDCWD, piece->path, text, size + 1),
                    0);
}

int furniture_record(struct layout *layout, const char *folder)
{
    FTS *walk = fts_open((char *[]){(char *)folder, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    struct piece **last = &layout->furniture;
    int result = walk ? 0 : -errno;

    for (const FTSENT *at; result == 0 && (at = fts_read(walk));) {
        if ((result = -at->fts_errno) < 0 || at->fts_level == 0 || at->fts_info == FTS_DP)
            continue;
        struct piece *piece = *last = arena_alloc(layout->arena, 1, sizeof(*piece));

        piece->path = arena_string(layout->arena, at->fts_path);
        piece->mode = at->fts_statp->st_mode;
        result = read_piece(layout->arena, piece, (size_t)at->fts_statp->st_size);
        last = &piece->next;
    }
    result = result ?: -errno;
    if (walk)
        fts_close(walk);
    return result;
}

int furniture_replay(const struct layout *layout)
{
    int result = 0;

    for (const struct piece *at = layout->furniture; result == 0 && at; at = at->next)
        result = S_ISDIR(at->mode)   ? checked(mkdir(at->path, at->mode & ALLPERMS))
                 : S_ISLNK(at->mode) ? make_link(AT_FDCWD, at->path, at->text)
                 : at->text          ? furniture_write_file(AT_FDCWD, at->path, at->text)
                                     : checked(mknod(at->path, S_IFREG, 0));
    return result;
}

static const char *text_of(const char *record)
{
    return record + strlen(record) + 1;
}

static const char *next_record(const struct buffer *inventory, const char *record)
{
    const char *next = record ? text_of(text_of(record)) : inventory->data;

    return next && next < inventory->data + inventory->length ? next : NULL;
}

static bool has_record(const struct buffer *inventory, const char *wanted)
{
    for (const char *at = NULL; (at = next_record(inventory, at));)
        if (strcmp(at, wanted) == 0 && strcmp(text_of(at), text_of(wanted)) == 0)
            return true;
    return false;
}

/* An ENTRY_FILE is made from a host file. If that has changed, it goes even if a job edited it. */
static void remove_record(int scratch, struct arena *arena, const char *record)
{
    const char *name = path_name(record);
    CLEANUP_CLOSE int dir = host_openat(scratch, path_parent(arena, record), O_PATH,
                                        RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
    struct stat found;

    if (dir >= 0 && fstatat(dir, name, &found, AT_SYMLINK_NOFOLLOW) == 0 &&
        (*text_of(record) || S_ISDIR(found.st_mode) || furniture_is_untouched(&found)))
        unlinkat(dir, name, S_ISDIR(found.st_mode) ? AT_REMOVEDIR : 0);
}

/* Children first, so that a folder is empty when its turn comes. */
static void take_inventory(const struct layout *layout, bool granted, struct buffer *inventory)
{
    for (const struct entry *at = layout->entries + layout->count; at-- > layout->entries;) {
        const char *text = at->kind == ENTRY_FILE ? at->text : "";

        if (at->dropped || !at->in_scratch || at->granted != granted)
            continue;
        buffer_append(inventory, at->in_scratch, strlen(at->in_scratch) + 1);
        buffer_append(inventory, text, strlen(text) + 1);
    }
}

/* If the scratch space is full, stale furniture stays, which loses nothing. */
static void renew(const struct layout *layout, int scratch, bool granted, bool keep)
{
    const char *name = granted ? GRANTS_INVENTORY : INVENTORY;
    CLEANUP_BUFFER struct buffer before = {0}, now = {0}, others = {0};

    take_inventory(layout, granted, &now);
    take_inventory(layout, !granted, &others);
    if (io_read_file(scratch, name, MAX_INVENTORY_BYTES, &before) < 0)
        buffer_free(&before);
    for (const char *at = NULL; (at = next_record(&before, at));) {
        if (has_record(&now, at) || has_record(&others, at))
            continue;
        if (keep)
            buffer_append(&now, at, (size_t)(text_of(text_of(at)) - at));
        else
            remove_record(scratch, layout->arena, at);
    }
    for (const char *at = NULL; (at = next_record(&now, at));)
        if (*text_of(at) && !has_record(&before, at))
            remove_record(scratch, layout->arena, at);
    CLEANUP_CLOSE int file = openat(scratch, DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file >= 0 && io_write_all(file, now.data, now.length) == 0)
        renameat(scratch, DRAFT, scratch, name);
}

void furniture_renew(const struct layout *layout, int scratch, bool beside_jobs)
{
    mkdirat(scratch, RECORDS_FOLDER, 0700);
    renew(layout, scratch, true, beside_jobs);
    renew(layout, scratch, false, false);
}
