/*
 * A job's one seccomp listener, served by the sandbox's init.
 *
 * The init runs as the caller with no capabilities and sees the job's own mounts. A job can neither
 * trace nor signal it, and Yama lets it read the job's memory, since it is an ancestor. While a
 * handler runs, the init does nothing else, so a handler must never wait for a job.
 *
 * A call that goes on is read again by the kernel, and another thread may have changed it. To
 * enforce something, refuse the call, or make it yourself from the copy in struct call_seen.
 *
 * A signal whose handler lacks SA_RESTART fails a call with EINTR until the broker has taken it up,
 * so ask for as few operations as will do.
 */
#pragma once

#include <poll.h>
#include <sys/queue.h>

#include "executor/launcher/layout.h"
#include "executor/workspace/calls.h"
#include "executor/workspace/lulls.h"
#include "lib/changes.h"

/* A handler's answer is one of these, or a negative errno for the call to fail with. */
enum {
    BROKER_CONTINUE, /* the next handler's turn, and then the kernel's */
    BROKER_DONE      /* the handler has made the call, which returns 0 */
};

struct broker_job;

/* A row of the table in broker.c. All but `wants` may be NULL. */
struct broker_handler {
    /* The operations that it must see in this sandbox. With none, it is never called. */
    unsigned (*wants)(const struct layout *layout);
    /* Each job gets this much zeroed `state`. */
    size_t state_bytes;
    /* For OP_REFUSED the answer is ignored. */
    int (*call)(struct broker_job *job, void *state, const struct call_seen *call);
    /* See broker_announce(). */
    void (*announced)(struct broker_job *job, void *state, const struct call_seen *call);
    /* At the time that it gave to broker_wake_at(). */
    void (*wake)(struct broker_job *job, void *state);
    /*
     * Once, when the job's last process is gone, and in the reverse of the table's order. What it
     * sends or notes is in the job's result. It frees what `state` points to.
     */
    void (*finish)(struct broker_job *job, void *state);
};

#define BROKER_MAX_HANDLERS 4

struct broker {
    const struct layout *layout;
    int proc;    /* of the init's own PID namespace */
    int anchor;  /* a named sandbox's lifeline, or -1 */
    int channel; /* to the daemon */
    struct lull_watch lulls;
    LIST_HEAD(, broker_job) jobs;
    struct pollfd *polled;
    size_t polled_capacity;
};

struct broker_job {
    LIST_ENTRY(broker_job) link;
    struct broker *broker;
    uint64_t stub;
    const struct membership *members;
    struct undo_notice undo; /* zeroed without `undo`, and until the stub sends it */
    /* Sentences for the result's message, with "; " between them. */
    struct buffer note;
    /*
     * False if no call reaches the handlers. A process can have one listener, and some container
     * managers have put theirs on the daemon. Such a job runs under the plain filter.
     */
    bool attended;
    int socket; /* on which the stub sends its listener, and then `undo` */
    int listener;
    bool deserted; /* no process has the filter any more */
    struct {
        unsigned wanted;
        int64_t wake_ms;
        void *state;
    } handlers[BROKER_MAX_HANDLERS];
};

/* For handlers. */

PRINTF_LIKE(2) void broker_note(struct broker_job *job, const char *format, ...);
/* Sends the daemon a message about this job, of at most WIRE_INLINE_BYTES. */
void broker_send(const struct broker_job *job, enum message_type type, const void *body,
                 size_t length);
/* `when_ms` is by clock_now_ms(). It replaces an earlier request. */
void broker_wake_at(struct broker_job *job, const void *state, int64_t when_ms);
/*
 * Call it before the init itself changes the workspace because of a job, so that the change can be
 * listed and undone. `from` is for OP_RENAME and OP_LINK, else NULL. Not needed for the very call
 * that a handler was given.
 */
void broker_announce(struct broker_job *job, enum broker_op operation, const char *from,
                     const char *path);
/* A handler's `state`, for code that the init runs outside the handler. NULL if it wants nothing.
 */
void *broker_state(const struct broker_job *job, const struct broker_handler *handler);

/* For the init. */

/* The operations that any handler wants. */
unsigned broker_wanted(const struct layout *layout);
/* Before the stub is cloned. It is to send its listener to `*stub_socket`, unless that is -1. */
int broker_add(struct broker *broker, uint64_t stub, struct broker_job **added, int *stub_socket);
/* As poll(), but serves the jobs' calls while it waits. */
int broker_poll(struct broker *broker, struct pollfd *watched, size_t count, int wait_ms);
/* Once the job's last process is gone. Only `note` is of use afterwards. */
void broker_finish(struct broker_job *job);
void broker_remove(struct broker_job *job);
