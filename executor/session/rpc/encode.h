/* A job as JSON: the shapes that docs/rpc.md calls the result, the status and a chunk. */
#pragma once

#include "executor/session/job.h"

/*
 * All of these put members into an open object. `delivered` has a bit for each stream that the
 * client has had whole by other means, and that is left out. A result counts as collected.
 */
void encode_result(struct buffer *out, struct job *job, unsigned delivered);
void encode_status(struct buffer *out, struct job *job, bool with_result);

/* A stream's bytes from some offset on. */
struct chunk {
    int stream;
    uint64_t offset, dropped;
    struct buffer bytes;
};

void chunk_read(struct chunk *chunk, struct job *job, int stream, uint64_t offset,
                size_t max_bytes);
void encode_chunk(struct buffer *out, const struct job *job, const struct chunk *chunk);
