/*
 * What a method is, and how it answers. Each methods_*.c file exports one table of them.
 *
 * A handler answers exactly once, at once or later, with request_begin() and request_end() or with
 * request_fail(). Either frees the request and its parameters, as does a helper that fails it. If
 * the connection closes first, `abandon` is called and the request is freed; without `abandon` it
 * stays valid, and its answer is thrown away.
 */
#pragma once

#include "executor/job/account.h"
#include "executor/rpc/connection.h"
#include "lib/codes.h"
#include "lib/fields_json.h"
#include "lib/jsonwrite.h"

struct request {
    struct tie tie;
    struct host *host;
    const struct caller *caller; /* NULL once the connection has closed */
    const char *id;              /* as JSON; NULL for a notification */
    struct arena arena;          /* holds the request itself, and may hold a handler's state */
    struct account *account;
    size_t charged_bytes;
    size_t document_bytes; /* for a handler to charge, if it keeps a FIELD_ITEMS */
    struct buffer discarded;
    void (*abandon)(struct request *request);
    void *state; /* the handler's own */
};

#define METHOD_MAX_TABLES 5

/* A table ends with an entry that has no name. */
struct method {
    const char *name;
    const char *summary;
    void (*handle)(struct request *request, void *params);
    const char *result; /* the name of its schema in schemas.json */
    const struct field *fields[METHOD_MAX_TABLES + 1];
    size_t params_size;
    void (*prepare)(void *params); /* if set, runs on the zeroed parameters before decoding */
    bool root_only;
};

extern const struct method run_methods[], batch_methods[], job_methods[], follow_methods[],
    sandbox_methods[], policy_methods[], settings_methods[], daemon_methods[];
/* All of those, ending with NULL. */
extern const struct method *const method_tables[];

/* Put the members of the answer, which is an object, into the buffer; then end. */
struct buffer *request_begin(struct request *request);
void request_end(struct request *request);
/* The connection that the answer goes to; NULL if it will be thrown away. */
struct connection *request_recipient(const struct request *request);
PRINTF_LIKE(3)
void request_fail(struct request *request, enum rpc_code code, const char *format, ...);
/* Fails with the code that matches a negative errno from the job or policy modules. */
void request_fail_with(struct request *request, int result, const struct error *error);

/* The same for a notification's parameters. `fds`, which may be NULL, are taken over. */
struct buffer *notification_begin(struct connection *connection, const char *method);
void notification_end(struct connection *connection, struct passed_fds *fds);
