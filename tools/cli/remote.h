/* Reaching the daemon from a command. Each function returns 0, or reports and gives EXIT_ERROR. */
#pragma once

#include "lib/client/answer.h"
#include "tools/cli/command.h"

enum remote_need {
    REMOTE_LASTING, /* a daemon that was there before the command and stays after it */
    REMOTE_START,   /* one that stays after it, started if need be */
    REMOTE_ANY,     /* a private one will do */
};

/* Refuses options that name two daemons. */
int remote_check_choice(const struct invocation *call);

/* Sets call->client, following --socket, --policy and $SANDGLASS_SOCKET. */
int remote_connect(struct invocation *call, enum remote_need need);

/*
 * Calls a method, first connecting to a lasting daemon if there is no connection yet. `params`
 * holds an open JSON object, which this closes; it and `answer` may be NULL.
 */
int remote_call(struct invocation *call, const char *method, struct buffer *params,
                struct sandglass_message **answer);

/* The same, and prints the answer: as it came with --json, else as `present` words it. */
typedef void presenter(struct invocation *call, json_t *answer, struct buffer *out);
int remote_show(struct invocation *call, const char *method, struct buffer *params,
                presenter *present);
/* The same with REMOTE_ANY. */
int remote_show_from_any(struct invocation *call, const char *method, struct buffer *params,
                         presenter *present);

/* Opens the parameters of a method that takes a job's `id`. */
void remote_begin_job(struct buffer *params, const char *id);

/* Reports the failure that a sandglass_*() function returned as `code`. */
int remote_fail(const struct invocation *call, int code);

/* Becomes sandglassd with these arguments, which end with NULL. Returns only on failure. */
int remote_exec_daemon(struct invocation *call, const char *const arguments[]);
