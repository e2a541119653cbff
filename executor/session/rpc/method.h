/* What a method is, and the parameters of them all. Each methods_*.c file exports one table. */
#pragma once

#include <jansson.h>

#include "executor/protocol/messages.h"

enum pipe_name {
    PIPE_STDIN,
    PIPE_STDOUT,
    PIPE_STDERR,
    PIPE_COUNT
};
extern const char *const pipe_names[];

struct method_params {
    struct params common; /* first, so that the monitor's tables apply */

    struct bytes input;
    int64_t rows, cols, pipes;
    bool notify, follows;
    json_t *items;

    const char *signal;
    int64_t offsets[STREAM_COUNT];
    int64_t timeout_ms, until, stream, offset, max_bytes, encoding;
    bool eof;

    struct strings paths;
    bool force, list, escape;

    const char *path;
    int64_t mode;
    bool tree, more, parents;
};

#define METHOD_FIELD(name, type, member, ...)                                                      \
    FIELD(name, type, struct method_params, member, __VA_ARGS__)

struct job;
struct request;

/* A table ends with an entry that has no name. */
struct method {
    const char *name;
    const char *summary;
    void (*handle)(struct request *request);
    const char *result;     /* the name of its schema in schemas.json */
    enum request_type asks; /* of the monitor, for a handler that several methods share */
    const struct field *fields[MAX_TABLES]; /* if there are none, those of that request */
};

extern const struct method run_methods[], job_methods[], follow_methods[], file_methods[],
    daemon_methods[];
/* All of those, ending with NULL. */
extern const struct method *const all_methods[];

/* `data` and `encoding`, for request_decode_input(). */
extern const struct field data_fields[];
/* If that job, which may be NULL, is a file.read, it keeps nothing more for its client. */
void transfer_abandon(struct job *job);

/* Its tables of parameters. */
static inline const struct field *const *method_tables(const struct method *method)
{
    return method->fields[0] ? method->fields : request_tables[method->asks];
}
