/*
 * Looks at the host's files, with the caller's rights, and remembers every answer. All that shapes
 * a box comes through here, so a box built ahead is still right exactly if each answer still holds.
 */
#pragma once

#include <sys/stat.h>

#include "lib/arena.h"

struct host {
    struct arena *arena;
    struct lookup *lookups;
};

struct symlink {
    const char *path, *target;
    struct symlink *next;
};

/* Where a path leads. */
struct place {
    const char *path; /* with no symlink in it; after a failure, as far as it could be followed */
    int fd;           /* O_PATH, and the caller's to close; -1 after a failure */
    struct stat status;
    struct symlink *symlinks; /* those on the way */
    struct strings detours;   /* folders that the way entered and left again by ".." */
};

/* Follows symlinks, but not the magic ones in /proc. */
int host_resolve(struct host *host, const char *path, struct place *place);
/* The status of a last part that is not followed. */
int host_lstat(struct host *host, const char *path, struct stat *status);
/* A regular file's text, or NULL if there is none of at most `max_bytes`. */
char *host_read(struct host *host, const char *path, size_t max_bytes);
/* The paths of the folders in a folder; -E2BIG past `max_count` entries of any kind. */
int host_list_folders(struct host *host, const char *path, size_t max_count, struct strings *paths);

/* Asks everything again, below `root`. */
bool host_unchanged(const struct host *host, int root);

/* openat2(), close-on-exec. */
int host_open(int dir, const char *path, uint64_t flags, uint64_t resolve);
