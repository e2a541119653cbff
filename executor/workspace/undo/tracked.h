/* The paths that a running job has touched: what each was before, and what the job left there. */
#pragma once

#include <sys/queue.h>

#include "executor/workspace/undo/store.h"

struct tracked {
    struct change change;
    int64_t place;        /* in the journal */
    struct tracked *next; /* of them all, newest first */
    struct tracked *twin; /* in a ring: the other names that the same file had before the job */
    bool was_written;     /* its old file, by whatever name */
    bool is_kept;         /* its old content, even if the job does not change it */
    /* While it is not settled: */
    TAILQ_ENTRY(tracked) waiting;
    struct waiting_list *waits_in; /* or NULL, if only for the job's end */
    int64_t due_ms;
    pid_t thread; /* that touched it last, and by which system call */
    int call_number;
    int64_t user_ticks; /* see writers.h */
};

TAILQ_HEAD(waiting_list, tracked);

struct membership;

struct tracking {
    struct keeper keeper;
    struct arena arena;
    int proc;
    const struct membership *members;
    struct tracked *all;
    void *by_path, *by_inode; /* tsearch() trees; the second is of the files that were there */
    struct waiting_list recent, busy;
    int64_t hashed_bytes;
    bool lost_a_file; /* set by tracking_preserve() if it could not */
    pid_t thread;     /* of the call that is being handled */
    int call_number;
};

/* Returns store_begin()'s result. */
int tracking_begin(struct tracking *tracking, const struct layout *layout, int proc,
                   const struct membership *members, const char *id);
/* The job is about to change what is at `path`, which is put in `now`. NULL after a gap. */
struct tracked *tracking_touch(struct tracking *tracking, const char *path, struct version *now);
/* It is about to write the file at `path`, or to remove that name of it if it is `doomed`. */
void tracking_preserve(struct tracking *tracking, const char *path, const struct version *now,
                       bool doomed);
/* Saves what is at `path` unless it has been touched, and keeps that though the job leaves it
 * alone. */
void tracking_keep(struct tracking *tracking, const char *path);
/*
 * Records what the job has left at the paths that it is done with, so that a later edit by somebody
 * else is not taken for the job's.
 */
void tracking_settle(struct tracking *tracking);
/* The same with no delay, as `folder` may be about to be locked. */
void tracking_settle_now(struct tracking *tracking, const char *folder);
/* When tracking_settle() is next due, or INT64_MAX. */
int64_t tracking_next_ms(const struct tracking *tracking);
/* Once the job is gone: settles everything, and discards what was saved for nothing. */
void tracking_finish(struct tracking *tracking);
void tracking_free(struct tracking *tracking);
