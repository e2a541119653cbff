/*
 * Without fanotify, a broker can still tell some of the user's changes from a job's. A lull is a
 * time in which no job is in a call that makes, moves, links or opens a file for writing. A file
 * that was born in a lull, and has not changed since that lull, is none of this sandbox's jobs'.
 * If it is another's, that one's guard takes it back: see taken_back.h.
 *
 * The calls' paths are of no use here, as a job can change them after the broker has read them.
 */
#pragma once

#include <stdbool.h>

#include "lib/buffer.h"

#define LULLS_KEPT 16384

/* By the clock of the files' time stamps. */
struct lull {
    int64_t from_ns, to_ns;
};

/* It lies in memory that the init and its guard share. */
struct lull_history {
    uint64_t count;
    struct lull ring[LULLS_KEPT];
};

/* For the init. */

struct lull_watch {
    struct lull_history *history; /* NULL if the broker does not see all such calls */
    struct buffer threads;        /* the pid_t of each that may still be in one */
    int64_t check_ms;             /* when to look at those; 0 during a lull */
};

/* Before the broker lets a call go on. With `thread` 0: the broker sees a job's calls from now. */
void lulls_note_call(struct lull_watch *watch, int proc, pid_t thread);
/* Begins a lull if it can. Returns when to call it again, or INT64_MAX. */
int64_t lulls_check(struct lull_watch *watch, int proc, int64_t now_ms);

/* For the guard. The end of the lull in which `path` was born and last changed, or 0. */
int64_t lulls_find(const struct lull_history *history, const char *path);
/* True if `folder` has been where it is since before `time_ns`. */
bool lulls_folder_predates(const char *folder, int64_t time_ns);
