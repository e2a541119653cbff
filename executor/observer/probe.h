/*
 * A probe is a forked child that makes the reads that a job can block. process_vm_readv(), FIONREAD
 * and most files in /proc/PID take locks that the job can hold while it sleeps, and close() on a
 * copy of its socket can wait for SO_LINGER. A probe that spends too long on one job is killed.
 *
 * Each caller has one probe of each type at a time, which reads its jobs in turn. A job that is
 * slow to read therefore delays only other jobs of the same caller.
 */
#pragma once

#include "lib/buffer.h"

struct observer;
struct watched_job;

/* One type's `done` may request a later type. */
enum probe_type {
    PROBE_LIST,
    PROBE_SNAPSHOT,
    PROBE_DIAGNOSIS,
    PROBE_STACKS,
    PROBE_PSS,
    PROBE_TYPES,
};

struct probe_answer {
    int status; /* negative if it failed, and -ETIMEDOUT if it hung */
    const char *data;
    size_t length;
};

struct probe_calls {
    int64_t timeout_ms; /* for each job */
    /* In the child, on its copy of the observer's memory. It appends whole structs to `answer`. */
    int (*run)(const struct observer *observer, struct watched_job *job, struct buffer *answer);
    /* In the observer, once for each request, unless the job has been forgotten. */
    void (*done)(struct observer *observer, struct watched_job *job, struct probe_answer answer);
};

extern const struct probe_calls list_probe, snapshot_probe, diagnosis_probe, stacks_probe,
    pss_probe;

/* What is kept for each job. */
struct probe_requests {
    bool wanted[PROBE_TYPES]; /* set one to ask for it */
    int stuck[PROBE_TYPES];   /* the pidfd of the child that last hung on this job, or -1 */
};

void probe_requests_init(struct probe_requests *requests);
void probe_requests_free(struct probe_requests *requests);

/* Starts what is wanted, for each caller that has no probe of that type running. False if nothing
 * is. */
bool probes_start(struct observer *observer);
/* Takes the answers that have come, and gives up on those that are overdue. */
void probes_continue(struct observer *observer);
/* Appends a struct pollfd for each running probe, and returns the first of their deadlines. */
int64_t probes_awaited(const struct observer *observer, struct buffer *polled);
void probes_stop(struct observer *observer);
