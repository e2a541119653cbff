/* A session's state, and its requests to the monitor. */
#pragma once

#include "executor/protocol/link.h"
#include "executor/protocol/messages.h"

TAILQ_HEAD(job_list, job);

struct session {
    struct loop *loop;
    struct session_setup setup;
    struct link link;
    TAILQ_HEAD(asks, ask) asks;
    uint32_t last_tag;

    struct id_table jobs_by_id;
    struct job_list jobs; /* oldest first */
    struct spool *spool;
    struct writes *writes;
    int enlarged_pipes;

    LIST_HEAD(, connection) connections;
    LIST_HEAD(, visit) visits;
    int64_t open_requests, unsent_bytes, unsent_handovers;
    int64_t memory_bytes, measured_ms;
};

/* A request that awaits the monitor's reply. */
struct ask {
    /* `type` is EVENT_REPLY, EVENT_REFUSAL or EVENT_DEFERRED, after which it goes on waiting. */
    void (*replied)(struct ask *ask, enum event_type type, struct bytes body,
                    struct passed_fds *fds);
    void (*made)(struct ask *ask, struct job *job); /* for REQUEST_SUBMIT, before the reply */
    uint32_t tag;                                   /* 0 unless it waits */
    TAILQ_ENTRY(ask) link;
};

/* `ask` is NULL for a notice. */
void session_send(struct session *session, enum request_type type, uint32_t connection,
                  const struct params *params, struct ask *ask);
struct ask *session_find_ask(struct session *session, uint32_t tag);
/* Its reply will be ignored. Harmless if it does not wait. */
void session_drop_ask(struct session *session, struct ask *ask);

/* True if the heap is at the caller's limit. Unless `now`, the answer can be a moment old. */
bool session_is_full(struct session *session, bool now);
