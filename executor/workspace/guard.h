/*
 * A sandbox's guard: the process that keeps jobs from planting a command for the host to run.
 *
 * It serves git's folder and the protected paths to the sandbox (vetfs.h), and looks over the rest
 * of the workspace when a job ends (sweep.h). It runs as the caller with no capability, sees the
 * host's mounts, and is outside the jobs' PID namespace, where they can neither see nor signal it.
 */
#pragma once

#include "executor/launcher/host.h"
#include "executor/workspace/activity.h"
#include "executor/workspace/guard_order.h"
#include "executor/workspace/lulls.h"
#include "executor/workspace/refusals.h"

/* The `value` of each message between an init and its guard. */
enum guard_message {
    /* To the guard, which does not answer. */
    GUARD_PLAN,   /* body: a plan */
    GUARD_ORDER,  /* body: a struct guard_order; fd: /dev/fuse, if anything is served */
    GUARD_PROC,   /* fd: the /proc of whoever mounted what is served */
    GUARD_SURVEY, /* a sandbox is built, so note what there is */
    GUARD_RESUME,
    GUARD_LEND,   /* body: a newer sandbox's grants, each with its NUL; see guard_series.h */
    GUARD_RETURN, /* the same, once its jobs have ended */
    /* To the guard, which ends each with GUARD_DONE. */
    GUARD_FOLLOW, /* jobs are running: note the user's changes, and leave theirs for later */
    GUARD_ADOPT,  /* no job has run since the last sweep, so every change is the user's */
    GUARD_SWEEP,
    GUARD_SWEEP_BLIND, /* events do not tell whose the changes are */
    GUARD_REPORT,      /* the answer's body is a struct refusals */
    /* To the init, which answers the first two with GUARD_RESUME. */
    GUARD_RENAMING, /* body: two paths, each with its NUL */
    GUARD_CREATING, /* body: a path */
    GUARD_DONE,
};

/* The memory that the two share, with the init's stubs. Nothing in it can mislead an init's code.
 */
struct guard_shared {
    struct activity activity;
    atomic_bool surveyed;
    atomic_bool busy;              /* the init has taken events that are not yet dealt with */
    atomic_bool job_may_run;       /* if the init goes now, the guard must sweep */
    atomic_bool has_elders;        /* see guard_series.h */
    struct host_rewrites rewrites; /* of settings, in which only harmless ones changed */
    struct refusals refusals;
    struct lull_history lulls;
};

struct guard {
    struct arena arena; /* lasts as long as the process */
    struct guard_order order;
    size_t ordered_protected; /* how many of order.protected came with it */
    struct strings borrowed;  /* see GUARD_LEND; each is from malloc() */
    struct guard_shared *shared;
    int init;
    size_t open_files; /* its limit */
    int proc;          /* in which FUSE's pids have their meaning */
    int device;        /* /dev/fuse, or -1 */
    /* Called before a sweep changes a file. `from` is NULL unless that is by renaming. */
    void (*announce)(struct guard *guard, const char *from, const char *path);
    /* For each served path: itself, and the folder that holds it. Negative if it has gone. */
    int *roots, *root_parents;
};

/* Call it in a child of the launcher. */
_Noreturn void guard_main(int init, struct guard_shared *shared);
