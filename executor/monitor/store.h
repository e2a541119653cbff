/*
 * The daemon's folder inside the state folder: its journal, and a spool for each caller. A daemon
 * that serves a socket has `spool`. A private one takes `spool.00000000` and leaves it empty for
 * the next, as freeing folders waits for the disk. If that is in use it has `spool.RANDOM`, and
 * removes it. Each holds a lock on its folder, so one that can be locked is a dead daemon's.
 */
#pragma once

#include <sys/types.h>

#include "executor/protocol/record.h"

struct store {
    int parent, dir; /* -1 if there is no usable state folder */
    char name[sizeof("spool.12345678")];
    bool lasting;
    struct buffer dead; /* the descriptors of dead private daemons' folders, which we have locked */
};

/* Gets each job that this folder's last daemon, or a dead private one, owed something. */
typedef void store_found(void *owner, const struct job_record *record);

struct store *store_open(const char *state_dir, bool lasting, store_found *found, void *owner);
/* Unlocks the dead private daemons' folders, and removes them if our journal has what they owed. */
void store_sweep(struct store *store, bool taken_over);
/* Makes the caller's spool if need be, for `owner` alone, and opens it. */
int store_open_spool(const struct store *store, uid_t caller, uid_t owner);
/* Appends the uid_t of each caller whose spool holds files. */
void store_list_spools(const struct store *store, struct buffer *uids);
void store_close(struct store *store);
