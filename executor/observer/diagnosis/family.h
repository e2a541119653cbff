/* A job's processes, each with the wait that best explains it, and the chain that links them. */
#pragma once

#include "executor/observer/diagnosis/wait.h"

struct member {
    int32_t pid, parent_pid;
    int32_t shown_pid; /* as the job sees it */
    int64_t born_ms;
    char name[16];
    bool background; /* started by a shell with & */
    bool repeats;    /* its main thread keeps waking */
    bool has_waiter; /* some thread waits for a child */
    int32_t awaited; /* which child, as the job sees it; 0 for any */
    struct wait wait;

    /* Set by family_find_cause(). */
    bool visited;
    bool searched;           /* for its `opposite` */
    struct member *waiter;   /* the member that waits for this one */
    struct member *opposite; /* holds the lock, or the other end of the pipe */
};

struct family {
    const struct job_history *job;
    struct member *members; /* oldest first, so the job's main process leads */
    size_t count;
    bool truncated; /* the job has more processes or threads than were read */
    unsigned searches;
};

/* The caller frees `members`. */
void family_read(const struct job_history *job, struct family *family, struct prospect *prospect);

/* Follows the waits from the main process, and returns the member at their end. */
struct member *family_find_cause(struct family *family);
