/* A job as JSON: the shapes that docs/rpc.md calls the result, the status and a chunk. */
#pragma once

#include "executor/job/job.h"

extern const char *const stream_names[];

/* These put members into an object that the caller has opened, and may add to. */
void encode_result(struct buffer *out, struct job *job);
void encode_status(struct buffer *out, struct job *job, bool with_result);

/* A stream's bytes from some offset on. */
struct chunk {
    int stream;
    uint64_t offset, dropped;
    struct buffer bytes;
};

void chunk_read(struct chunk *chunk, const struct job *job, int stream, uint64_t offset,
                size_t max_bytes);
/* Puts a whole object. */
void encode_chunk(struct buffer *out, const struct job *job, const struct chunk *chunk);
