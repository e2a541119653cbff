/* A job as JSON: the shapes that docs/rpc.md calls the result, the status and a chunk. */
#pragma once

#include "executor/job/job.h"
#include "executor/rpc/connection.h"

extern const char *const stream_names[];

/*
 * All of these put members into an open object. `to` is the connection whose message `out` is;
 * with NULL, a result has no output and a status no result. `delivered` has a bit for each stream
 * that the client has had whole by other means, and that is left out.
 */
void encode_result(struct buffer *out, struct connection *to, struct job *job, unsigned delivered);
void encode_status(struct buffer *out, struct connection *to, struct job *job);

/* A stream's bytes from some offset on. */
struct chunk {
    int stream;
    uint64_t offset, dropped;
    struct buffer bytes;
};

void chunk_read(struct chunk *chunk, const struct job *job, int stream, uint64_t offset,
                size_t max_bytes);
void encode_chunk(struct buffer *out, const struct job *job, const struct chunk *chunk);
