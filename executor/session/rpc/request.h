/*
 * A request, from its decoding to its answer. A handler answers exactly once, at once or later,
 * with request_begin() and request_end() or with request_fail(). Either frees the request, and so
 * does the closing of its connection.
 */
#pragma once

#include "executor/session/job.h"
#include "executor/session/rpc/connection.h"
#include "executor/session/rpc/method.h"
#include "lib/jsonwrite.h"

typedef void request_step(struct request *request, struct bytes reply, struct passed_fds *fds);

struct request {
    struct attachment attachment;
    struct session *session;
    const struct method *method;
    struct method_params params;
    const char *id;     /* as JSON; NULL for a notification */
    struct bytes line;  /* valid until the handler returns, or after request_keep_line() */
    struct arena arena; /* holds the request itself */
    struct buffer discarded;

    /* For a handler that answers later. Freeing the request stops each of these. */
    struct ask ask;
    request_step *replied;
    bool holds_lines;
    bool is_overtaken; /* it asks many times, so the next lines need not wait for it */
    struct job_listener listener;
    struct timer timer;
    void (*put)(struct request *request, struct buffer *out);
    void (*release)(struct request *request); /* frees `state` */
    void *state;
};

/* Takes over the arena, which holds `id`. */
struct request *request_new(struct connection *connection, const char *id, struct arena *arena);
void request_keep_line(struct request *request);
/* Leaves the bytes that `data` and `encoding` stand for in params.input. */
int request_decode_input(struct request *request, struct error *error);
/* With no answer. */
void request_free(struct request *request);

/*
 * Sends the monitor a request. A refusal fails this one; a reply goes to `replied`. The client's
 * next line waits until then, so that its requests take effect in their order. With ask.made set,
 * the request outlives its connection until that is called, which must clear it.
 */
void request_ask(struct request *request, enum request_type type, const struct params *params,
                 request_step *replied);
/* A handler that asks the monitor, and answers with the members that it replies. */
void request_forward(struct request *request);

/* Put the members of the answer, which is an object, into the buffer; then end. */
struct buffer *request_begin(struct request *request);
/* The same for the members of an error. */
struct buffer *request_begin_failure(struct request *request, enum rpc_code code,
                                     const char *message);
void request_end(struct request *request);
/* Answers with the members that `put` writes, as soon as the client can take them. */
void request_answer(struct request *request, void (*put)(struct request *, struct buffer *));
PRINTF_LIKE(3)
void request_fail(struct request *request, enum rpc_code code, const char *format, ...);
/* Fails with the code that matches a negative errno. */
void request_fail_with(struct request *request, int result, const struct error *error);

/* The same for a notification's parameters. `fds`, which may be NULL, are taken over. */
struct buffer *notification_begin(struct connection *connection, const char *method);
void notification_end(struct connection *connection, struct passed_fds *fds);
