/*
 * Looks at the host's files, with the caller's rights, and remembers every answer. All that shapes
 * a sandbox comes through here, so a sandbox built ahead is still right exactly if each answer
 * still holds.
 */
#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include "lib/arena.h"

/* Files that have been rewritten in ways that shape no sandbox: as they were, and as they are. */
struct host_rewrites {
    struct host_rewrite {
        struct stat first, last;
    } list[8];
    size_t count;
};

struct host_files {
    struct arena *arena;
    struct node *top;
    /* The first errno that was no answer about a file. Whatever was being decided is in doubt. */
    int failure;
    const char *failed_path;
    bool may_not_parse;                   /* see host_may_parse() */
    const struct host_rewrites *rewrites; /* or NULL */
    bool changed;                         /* between another process's lookup and ours */
};

/* A `failure` after which every lookup fails. */
#define HOST_PARSE_REFUSED ECANCELED

struct symlink {
    const char *path, *target;
    struct symlink *next;
};

/* Where a path leads. */
struct place {
    const char *spelled;
    const char *path; /* with no symlink in it; after a failure, as far as it could be followed */
    const char *rest; /* after a failure, what lay beyond `path` */
    struct node *node;
    struct stat status;
    struct symlink *symlinks; /* those on the way */
    struct strings detours;   /* folders that the way entered and left again by ".." */
};

/*
 * An init is outside every job's limits, and a job can leave it a maze of links to follow. So once
 * the arena has grown too large, this is true, `failure` is E2BIG, and every lookup fails.
 */
bool host_overspent(struct host_files *host);

/* Sets `failure`, unless there is one. */
void host_fail(struct host_files *host, int code, const char *path);

/* Under `may_not_parse` this is false, and fails with HOST_PARSE_REFUSED. host_read() asks it. */
bool host_may_parse(struct host_files *host);

/* Follows an absolute path to its end, a name at a time. `place` is filled even on failure. */
int host_resolve(struct host_files *host, const char *path, struct place *place);
/*
 * Opens what was resolved, at its real path and with no magic link on the way. -ESTALE if any part
 * has been swapped since.
 */
int host_open_place(struct host_files *host, const struct place *place, uint64_t flags);
/* The status of a last part that is not followed. */
int host_lstat(struct host_files *host, const char *path, struct stat *status);
/* A regular file's text, or NULL if there is none of at most `max_bytes`. */
char *host_read(struct host_files *host, const char *path, size_t max_bytes);

typedef int host_filter(const struct dirent *entry);
/*
 * Adds the paths of a folder's entries that pass `filter`. It will be a change if such a name
 * comes, goes or is replaced. -E2BIG past `max_count` entries, passed or not.
 */
int host_list(struct host_files *host, const char *path, host_filter *filter, int max_count,
              struct strings *paths);
/* Passes all but dot-files that are no links. */
host_filter host_is_visible;
/* As host_list(), for folders. Any new name is a change, which host_visit_lookups() can pass on. */
void host_list_folders(struct host_files *host, const char *path, int max_count,
                       struct strings *paths);

/* It will be no change if a regular file of that name comes, goes or is replaced. */
void host_allow_any_file(struct host_files *host, const struct place *folder, const char *name);
void host_note_rewrite(struct host_rewrites *rewrites, const struct stat *before,
                       const struct stat *after);
/* Asks everything again, below `root`. */
bool host_unchanged(const struct host_files *host, int root);

typedef void host_lookup_visitor(void *context, const char *path, bool was_read,
                                 const char *answer);
/* Visits every lookup so far, parents first. `answer` is opaque. */
void host_visit_lookups(const struct host_files *host, host_lookup_visitor *visit, void *context);
/* Makes another process's lookup ours. If our answer differs, host_unchanged() will be false. */
void host_repeat_lookup(struct host_files *host, const char *path, bool was_read,
                        const char *answer);

/* For a search that is too wide for the above: what tells that a folder has no new name. */
struct host_stamp {
    ino_t inode;
    struct timespec changed; /* zero if a new name might not move it */
};

/* Call it before the folder is listed. */
struct host_stamp host_stamp_of(int folder);
bool host_stamp_holds(const struct host_stamp *stamp, int root, const char *path);
/* An absolute path, for use with a descriptor of the root. */
const char *host_below_root(const char *path);
/* False for an errno, made negative, that says nothing about the file. */
bool host_is_answer(int result);

/* openat2(), close-on-exec. */
int host_openat(int dir, const char *path, uint64_t flags, uint64_t resolve);
