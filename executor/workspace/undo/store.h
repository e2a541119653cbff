/*
 * A user's undo store, in lib/user_store.h's folder. A job that changed something has a folder
 * there, named by its id. That holds its journal, a symlink to its workspace, and the old contents.
 * Whoever uses the folder holds a lock on it.
 */
#pragma once

#include "executor/launcher/layout.h"
#include "executor/workspace/undo/journal.h"

/* In a job's folder, from the start of an undo until one succeeds. It is then spared for a day. */
#define STORE_UNFINISHED "unfinished"

/* One job's folder, while the job runs. */
struct keeper {
    const struct layout *layout;
    int folder, journal; /* or -1 */
    struct journal_header header;
    int64_t journal_bytes;
    uint32_t files;
};

/*
 * A step of the init, as the caller. `host_root` is "/" in the host's mount namespace. A store that
 * cannot be opened is no failure: each job is told.
 */
int store_open(struct layout *layout, int host_root, struct error *error);
/* A later one, once the layout's `outer_git` is known. */
int store_open_git(struct layout *layout, int host_root, struct error *error);

/* If it fails, the rest still work, and save nothing. */
int store_begin(struct keeper *keeper, const struct layout *layout, const char *id);
/* Returns the entry's place, for store_update(). */
int64_t store_append(struct keeper *keeper, const struct change *change);
void store_update(struct keeper *keeper, const struct change *change, int64_t place);
void store_note_gap(struct keeper *keeper, enum gap gap);

/*
 * Saves the file or symlink at `path`, which is `now`, and sets the entry's `content`. A file that
 * is `doomed` is about to lose this name and not to be written, so a link may do.
 */
void store_save(struct keeper *keeper, const char *path, const struct version *now, bool doomed,
                struct journal_entry *entry);
void store_discard(struct keeper *keeper, const struct journal_entry *entry);
/* Removes the folder unless it is to be `kept`. If it is, drops the oldest to make room. */
void store_end(struct keeper *keeper, int proc, const char *id, bool kept);

int store_open_folder(int store, const char *id);
int store_read_header(int folder, struct journal_header *header);
int store_open_saved(int folder, const struct journal_entry *entry);
/*
 * Its group and extended attributes, with any ACL. False if we are not in that group, or our user
 * namespace has no name for it or for someone in the ACL.
 */
bool store_copy_attributes(int from, int to);
/* By reflink if it can, and otherwise only if `size` is at most `max_bytes`. */
int store_copy(int from, int to, int64_t size, int64_t max_bytes);
