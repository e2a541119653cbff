/*
 * All that passes between the monitor and a session. A session's request is a frame and the packed
 * fields of one row of request_tables. It cannot say who is calling: it names a connection, and the
 * monitor knows whose that is.
 */
#pragma once

#include "executor/observer/protocol.h"
#include "executor/protocol/record.h"
#include "executor/protocol/refusal.h"

/* `sandglassd` with this as its only argument runs session_main(). */
#define SESSION_ARGUMENT "--session"

/* For what no client asked, and for the connection through which root looks at a job. */
#define NO_CONNECTION 0

enum request_type {
    /* A client's. Each gets one reply or refusal. Those on jobs are replied to with records. */
    REQUEST_SUBMIT,
    REQUEST_STATUS,
    REQUEST_LIST,
    REQUEST_SIGNAL,
    REQUEST_EXTEND,
    REQUEST_DETACH,
    REQUEST_ALLOW_IDLE,
    REQUEST_CANCEL,
    REQUEST_APPROVE,
    REQUEST_REJECT,
    REQUEST_VISIT, /* the reply carries a socket to the session of the job's owner */
    /* These are replied to with the members of a JSON object. */
    REQUEST_STACKS,
    REQUEST_SANDBOX_OPEN,
    REQUEST_SANDBOX_CLOSE,
    REQUEST_SANDBOX_LIST,
    REQUEST_POLICY_LIST,
    REQUEST_POLICY_GET,
    REQUEST_POLICY_EXPLAIN,
    REQUEST_POLICY_RELOAD,
    REQUEST_GRANTS_LIST,
    REQUEST_GRANTS_ADD,
    REQUEST_GRANTS_REMOVE,
    REQUEST_SETTINGS_GET,
    REQUEST_SETTINGS_SET,
    REQUEST_DAEMON_STATUS,
    /* The session's own, which get no reply. All but the first are about one of its jobs. */
    NOTICE_CLOSED,
    NOTICE_PROGRESS,
    NOTICE_DIAGNOSE,
    NOTICE_ABORT,
    NOTICE_COLLECTED,
    NOTICE_FORGET,
    REQUEST_TYPES,
};

/* What only the session can know of a job. */
struct progress {
    int64_t output_bytes[STREAM_COUNT];
    int64_t progressed_ms; /* when the present quiet spell began */
    int64_t suspect;       /* enum suspicion */
    bool quiet, stalled;
    bool vain;  /* it stalled while active */
    bool look;  /* its system calls are worth reading */
    bool final; /* its streams are closed */
};

/* The fields of all requests. Each has only those of its tables. */
struct params {
    struct call call; /* first, so that the tables of struct call apply */
    const char *id, *name, *message;
    int64_t signal, by_ms, idle_timeout_ms, uid, tool_timeout_ms;
    bool all, reuse, ephemeral, reset;
    bool in_batch; /* so that even a malformed call, whose fault is `message`, makes a job */
    struct progress progress;
    int64_t question, question_at_ms, quiet_since_ms;
    bool stacks;
};

#define MAX_TABLES 6

extern const struct field id_fields[];
extern const struct field *const request_tables[REQUEST_TYPES][MAX_TABLES];

/* False unless `body` is exactly such a request. The strings point into it. */
bool request_unpack(uint32_t type, struct bytes body, struct arena *arena, struct params *params);

enum event_type {
    EVENT_REPLY,
    EVENT_REFUSAL,    /* body: a struct refusal */
    EVENT_DEFERRED,   /* the reply will come later, so the client's next request need not wait */
    EVENT_CONNECTION, /* fds: a socket, or stdin and stdout */
    EVENT_JOB,        /* body: a record; tag: the request that has just made the job, or 0 */
    EVENT_REFRESHED,  /* body: a record, in which nothing has changed that followers are told of */
    EVENT_STREAMS,  /* body: a job's id; fds: as for a launch's `prepared`, replacing any earlier */
    EVENT_EXCERPT,  /* body: a job's id; fd: as for a launch's `checking` */
    EVENT_STARTED,  /* body: a job's id; those streams are the ones that its program has */
    EVENT_RESTORED, /* every job from before this session has been sent */
    EVENT_FORGOTTEN, /* body: a job's id */
    EVENT_SAMPLE,    /* body: a struct sample_event */
    EVENT_DIAGNOSIS, /* body: a struct diagnosis_event */
    EVENT_OBSERVER,  /* body: a job's id; a new observer will not answer its last question */
    EVENT_LIMITS,    /* body: `spool_bytes` after a reload */
    EVENT_STOP,      /* send what clients are owed, and exit */
};

/* The first bytes on the link, with no frame. Its descriptor, if any, is the spool's folder. */
struct session_setup {
    int64_t caller_uid, spool_bytes, memory_bytes;
    int64_t max_output_bytes; /* of one stream in a result, for which that memory has room */
    uid_t uid;                /* to run as */
    gid_t gid;
    int64_t lasting; /* the spool is to outlive the daemon */
};

struct refusal {
    int32_t code; /* enum rpc_code */
    char message[];
};

struct sample_event {
    char id[JOB_ID_BYTES];
    struct sample_report report;
};

struct diagnosis_event {
    char id[JOB_ID_BYTES];
    struct diagnosis_report report;
};
