/* The side of a guard (guard.h) that the launcher, the init and its stubs see. */
#pragma once

#include "executor/workspace/broker.h"
#include "executor/workspace/guard.h"

#define GUARD_LINK_POLLED 2
/* A gate takes a zero byte from a stub, or GUARD_LEND or GUARD_RETURN as a byte and its body. */
#define GATE_MAX_BYTES (64 * KIB)

struct guard_link {
    int socket; /* to the guard; -1 if jobs can write nothing of the host's */
    struct guard_shared *shared;
    int tickets; /* see activity_open() */
    int device;  /* /dev/fuse, until the guard has it */
    int group;   /* see activity.h; or -1 */
    int gate[2]; /* a stub sends a pipe's end to the second, and the init closes it when it may go
                  */
    int anchor;  /* a named sandbox's lifeline, borrowed; else -1 */
    int64_t next_read_ms, next_follow_ms;
    bool must_follow;  /* the host has changed a control while a job runs */
    bool lost;         /* the guard has died */
    bool lacks_ticket; /* so there are no events, though a later sandbox may have them */
    /* See guard_series.h. */
    int *elders; /* their gates */
    size_t elder_count;
    const struct strings *grants;
    bool lends;
};

/* For the launcher, before it clones an init, which inherits `link`. */
int guard_link_start(struct guard_link *link, int tickets);
void guard_link_close(struct guard_link *link);

/* For a build: while it is root; from the stage; and once all is mounted. */
int guard_link_prepare(struct guard_link *link, struct layout *layout, struct error *error);
int guard_link_attach(struct guard_link *link, struct layout *layout, struct error *error);
int guard_link_give_proc(const struct guard_link *link, int proc, struct error *error);
/* For an init with no privilege left: if it is a template's, forgets all earlier jobs; starts. */
int guard_link_take_over(struct guard_link *link, struct error *error);
int guard_link_ready(struct guard_link *link, int anchor, struct error *error);
/* As an init ends: true if its template's next init can take the guard over. */
bool guard_link_hand_on(struct guard_link *link);

/* Where the broker is to record lulls; NULL if there are events, or it sees too few calls. */
struct lull_history *guard_link_lulls(const struct guard_link *link, const struct layout *layout);
/* Fills GUARD_LINK_POLLED of `watched`, and returns how long poll() may wait. */
int guard_link_watch(const struct guard_link *link, struct pollfd *watched, int wait_ms);
bool guard_link_is_due(const struct guard_link *link, const struct pollfd *watched);
/* If it is due. `in_use` is whether a job has started that has not been swept after. */
void guard_link_serve(struct guard_link *link, const struct pollfd *watched, bool in_use);

/* Takes in what has happened. False if guard_link_sweep() would have nothing to do. */
bool guard_link_must_sweep(struct guard_link *link);
/* Once a job's last process is gone. With `blind`, the init has itself written for the job. */
void guard_link_sweep(struct guard_link *link, struct broker_job *job, bool blind);
/* Puts what was refused in the job's result. `in_use` is as above, for the other jobs. */
void guard_link_report(struct guard_link *link, struct broker_job *job, bool failed, bool in_use);

/* For a stub: waits until what the user has changed is known as the user's. False if it cannot be.
 */
bool guard_link_pass(const struct guard_link *link);
