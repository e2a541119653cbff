/* What each calling uid holds, so that no caller can use up the daemon at another's cost. */
#pragma once

#include <sys/queue.h>

#include "executor/job/host.h"
#include "executor/loop/share.h"
#include "executor/loop/writes.h"

TAILQ_HEAD(job_list, job);

/* Finished jobs, by whether anyone has had the result. */
enum shelf {
    SHELF_UNCOLLECTED,
    SHELF_COLLECTED,
    SHELF_COUNT
};

/* Made on first use, and kept while the daemon lives. */
struct account {
    LIST_ENTRY(account) link;
    uid_t uid;
    int64_t connections, open_requests, unfinished_jobs, named_sandboxes;
    int64_t memory_bytes;
    int64_t handovers; /* of pipes, which stay open here until a client reads on */
    int64_t relays;    /* of finished jobs, which stay open until a client has read them */

    struct share share;        /* of the loop, for all its connections together */
    struct write_count writes; /* to its jobs' pipes, in this second */
    struct lane io_lane;       /* for calls on descriptors that it can make wait */
    struct lane compute_lane;  /* for large requests and results, one at a time */

    struct job_list queued;
    int64_t running;
    struct tool_use *tools;
    uint64_t last_turn; /* when the queue last started one of its jobs */

    struct job_list finished[SHELF_COUNT];
    int64_t finished_bytes[SHELF_COUNT];
};

/* NULL if out of memory. */
struct account *account_get(struct host *host, uid_t uid);
void account_free_all(struct host *host);

/* Replaces the amount in *charged, which one holder has run up so far, with `bytes`. */
void account_charge(struct account *account, size_t *charged, size_t bytes);
bool account_is_full(const struct account *account);
/* Fails with -ENOBUFS if it is full. */
int account_check_memory(const struct account *account, struct error *error);
/* True if its jobs have left so many descriptors open that no more of them should start. */
bool account_is_clogged(const struct account *account);

/* Who is at the other end of a connection. */
struct caller {
    struct identity identity;
    struct account *account;
    pid_t pid;          /* 0 if unknown */
    const char *folder; /* its current folder when it connected, or NULL */
    mode_t umask;       /* likewise */
};
