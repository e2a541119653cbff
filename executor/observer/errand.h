/*
 * Runs the reads that a job can block. Its memory, its pipes and sockets and most of its files in
 * /proc are behind locks that it holds while it waits, and closing a copy of its socket can linger.
 * So a forked child does the reading, and is abandoned if one job takes it too long.
 *
 * Each caller has a child of its own for each type of errand, which serves its jobs in turn. A job
 * that is slow to read therefore delays only other jobs of the same caller.
 */
#pragma once

#include "lib/buffer.h"

struct observer;
struct subject;

/* The end of one may ask for a later one. */
enum errand_type {
    ERRAND_LIST,
    ERRAND_LOOK,
    ERRAND_DIAGNOSE,
    ERRAND_WEIGH,
    ERRAND_TYPES,
};

struct errand_answer {
    int status; /* negative if it failed, and -ETIMEDOUT if it hung */
    const char *data;
    size_t length;
};

struct errand_calls {
    int64_t patience_ms; /* for each job */
    /* In the child, on its copy of the observer's memory. It appends whole structs to `answer`. */
    int (*run)(const struct observer *observer, struct subject *subject, struct buffer *answer);
    /* In the observer, once for each request, unless the job has been forgotten. */
    void (*done)(struct observer *observer, struct subject *subject, struct errand_answer answer);
};

extern const struct errand_calls list_errand, look_errand, diagnose_errand, weigh_errand;

/* What is kept for each job. */
struct errand_requests {
    bool wanted[ERRAND_TYPES]; /* set one to ask for it */
    int stuck[ERRAND_TYPES];   /* the pidfd of the child that last hung on this job, or -1 */
};

void errand_requests_init(struct errand_requests *requests);
void errand_requests_free(struct errand_requests *requests);

/* Starts what is wanted, for each caller whose last errand of that type is over. */
void errands_start(struct observer *observer);
/* Takes the answers that have come, and gives up on those that are overdue. */
void errands_continue(struct observer *observer);
/* Appends a struct pollfd for each errand that is out, and returns the first of their deadlines. */
int64_t errands_awaited(const struct observer *observer, struct buffer *polled);
void errands_stop(struct observer *observer);
