/*
 * The memory that a sandbox keeps whether or not a process maps it: the tmpfs of its temporary
 * folders, and its System V segments. The kernel does not say which job of a named sandbox filled
 * them, so a ledger gives each job only the growth that cannot be a neighbour's.
 *
 * Reading them need take no lock that a job can hold while it sleeps, so the daemon's loop may do
 * it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "executor/observer/members.h"

/* The other jobs of a named sandbox. Zeroed if nothing is known of them. */
struct neighbours {
    int64_t roster; /* a checksum that changes when one starts or ends */
    int64_t cpu_us;
};

struct stores {
    dev_t tmpfs; /* 0 if it has none */
    bool has_segments;
    bool alone; /* the sandbox was built for this one job */
    int64_t bytes;
    struct neighbours before, after; /* as read before and after `bytes` */
};

struct stores_reader {
    int cgroup_dir;
    const struct members *own;
    bool may_block; /* without it, neighbours that have no cgroup may seem to have changed */
};

/* `pids` holds the job's processes. Fails if they have gone, or the job has no sandbox. */
int stores_read(const struct stores_reader *reader, const struct buffer *pids, bool alone,
                struct stores *stores);

/* A zeroed struct is a ledger that has had no reading. */
struct ledger {
    bool open;
    int64_t bytes;                /* as last read */
    struct neighbours neighbours; /* as read just before `bytes` */
    int64_t lowest_bytes; /* of all its readings: what lies above is new since the job began */
    int64_t own_bytes;
};

void ledger_enter(struct ledger *ledger, const struct stores *stores);
/* Of `bytes` in the stores that the job is seen to use, those that no earlier job can have left. */
int64_t ledger_newer_part(const struct ledger *ledger, int64_t bytes);
