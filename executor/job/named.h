/*
 * Named sandboxes: a box that lasts across one caller's jobs. One ends when it is closed, when it
 * has had no job for its idle time, at the cap, or if its init dies.
 */
#pragma once

#include "executor/job/account.h"

struct named;

/* Takes over the spec, even on failure. `call` is what the spec was resolved from. */
int named_open(struct host *host, const struct caller *caller, const char *name,
               const struct call *call, struct job_spec *spec, int64_t idle_timeout_ms,
               struct named **out, struct error *error);
/* Cancels its jobs with `why`. It ends, from the loop, once they are gone. */
void named_close(struct named *named, const char *why);

/* One of this uid's that is not closing, or NULL. */
struct named *named_find(struct host *host, uid_t uid, const char *name);
/* Walks those that are not closing, starting from NULL. */
struct named *named_next(struct host *host, struct named *named);

struct named_facts {
    const char *name;
    const struct job_spec *spec;
    uid_t uid;
    int64_t jobs, age_ms, idle_ms, idle_timeout_ms;
    const char *ending; /* why it is closing, or NULL */
};

struct named_facts named_facts(const struct named *named);
/* NULL until it is built. */
struct shared *named_box(const struct named *named);

/* Fills in what a call for a job in this sandbox leaves out. */
void named_complete_call(const struct named *named, struct call *call);
/* Fails with -EACCES unless the job would be confined exactly as the sandbox is. */
int named_admit(const struct named *named, const struct job_spec *spec, struct error *error);
/*
 * For a job that is admitted. An idle sandbox follows the call's variables, or without them those
 * that it was opened with. A busy one cannot, and fails with -EACCES if git would notice.
 */
int named_take_variables(struct named *named, const struct job_spec *spec, struct error *error);
void named_enter(struct named *named);
void named_leave(struct named *named);
/* Starts its idle time afresh. */
void named_touch(struct named *named);

/* Told when the sandbox is built, and when it ends, at which it must stop listening. */
struct named_listener {
    void (*notify)(struct named_listener *listener, bool ended);
    struct named *named;
    LIST_ENTRY(named_listener) link;
};

void named_listen(struct named *named, struct named_listener *listener,
                  void (*notify)(struct named_listener *listener, bool ended));
void named_unlisten(struct named_listener *listener);
