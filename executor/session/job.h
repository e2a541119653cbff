/*
 * A job in its session: a copy of the monitor's record, and the streams and the verdict, which only
 * the session has. It is reference-counted; whoever listens to it holds it.
 */
#pragma once

#include <sys/ioctl.h>

#include "executor/liveness/verdict.h"
#include "executor/session/capture.h"
#include "executor/session/order.h"
#include "executor/session/session.h"
#include "executor/session/typing.h"
#include "executor/session/writes.h"

enum job_event {
    JOB_STARTED, /* a listener may take `pipes` */
    JOB_CHANGED, /* its state or its diagnosis, short of the end */
    JOB_QUIET,   /* follows the JOB_CHANGED of a new diagnosis or a reported stall */
    JOB_SUSPECT, /* follows the JOB_CHANGED with which it becomes so */
    JOB_OUTPUT,
    JOB_INPUT_TAKEN,
    JOB_STREAM_CLOSED,
    JOB_DONE,
};

/* From inside `notify`, a listener may stop listening, but must not stop another. */
struct job_listener {
    void (*notify)(struct job_listener *listener, enum job_event event);
    struct job *job;
    TAILQ_ENTRY(job_listener) link;
};

/* A stream that holds this much is not read further. */
#define HELD_OUTPUT_BYTES ((size_t)MIB)

/* One of its outputs. */
struct stream {
    struct job *job;
    struct reader *reader; /* NULL before the start and after the end */
    struct capture capture;
    bool is_held; /* for file.read: its bytes wait in `held`, and the capture only counts */
    struct buffer held;
    bool blocked; /* the client that it is relayed to or held for is behind */
    bool disk_failed, wrap_recorded;
};

/* Its stdin: what it has not taken yet, even from before it starts. */
struct input {
    struct writer *writer; /* NULL before the start and after the end */
    int sink;              /* for the writer, until the job has started; else -1 */
    struct buffer pending;
    size_t pending_sent;
    uint64_t accepted, taken;
    struct winsize size;
    bool resized, mid_line;
    bool ended;  /* nothing more is accepted */
    bool closed; /* nothing more will be taken */
};

struct job {
    struct job_record record;
    struct arena arena; /* the record's strings */
    struct session *session;
    unsigned references;
    TAILQ_HEAD(, job_listener) listeners;
    TAILQ_ENTRY(job) age;

    /* Set by whoever submitted it. */
    bool pipe_stdin, pipe_output[STREAM_COUNT]; /* to hand over with JOB_STARTED */
    int64_t batch_share_bytes;                  /* if above zero, a lower `max_output` */

    /* For file.read and file.write. */
    enum {
        TRANSFERS_NOTHING,
        TRANSFERS_OUT,
        TRANSFERS_IN,
        TRANSFERS_TREE_IN,
    } transfer;
    struct holding *holding;
    bool has_last_piece;
    bool abandoned; /* what it has read may have been dropped */

    struct stream streams[STREAM_COUNT];
    struct order order;
    struct input input;
    struct passed_fds pipes; /* stdin, stdout, stderr, as far as they were asked for */
    struct tracker *tracker; /* from its start until it is done */
    bool quiet_is_news, suspect_is_news;
    char prompt[NOVELTY_TAIL_BYTES +
                1]; /* its last line, if it was diagnosed as waiting for input */

    /* Between the monitor's word that it has ended and the last of its output. */
    bool ending, cut_short;
    struct job_listener own_listener;
    struct timer last_read;

    /* The spool's. */
    struct job_list *shelf;
    TAILQ_ENTRY(job) on_shelf;
    int64_t disk_bytes, memory_bytes, finished_ms;
};

/* Takes a record from the front of `in`, for a job that has one reference and is in no list. */
struct job *job_unpack(struct session *session, struct bytes *in);
/* Has the session keep it, and takes over that reference. */
void job_add(struct job *job);
void job_remove(struct job *job);
/* One of the session's; NULL if there is none. */
struct job *session_find_job(const struct session *session, const char *id);

void job_hold(struct job *job);
void job_release(struct job *job);

void job_listen(struct job *job, struct job_listener *listener,
                void (*notify)(struct job_listener *listener, enum job_event event));
void job_unlisten(struct job_listener *listener);
void job_notify(struct job *job, enum job_event event);

bool job_is_done(const struct job *job);
/* Sends the monitor a notice about it. */
void job_tell_monitor(const struct job *job, enum request_type type, struct params params);
