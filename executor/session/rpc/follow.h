/* A connection's lasting interest in a job. */
#pragma once

#include "executor/session/rpc/encode.h"
#include "executor/session/rpc/request.h"

struct follow_options {
    bool states;   /* send job.state at each change before the end */
    bool output;   /* send job.output from `offsets`, and job.state at the end too */
    int64_t pipes; /* send job.pipes with these, a bit for each enum pipe_name */
    uint64_t offsets[STREAM_COUNT];
    struct request *to_answer; /* gets the result after the last output, in place of job.state */
};

/* The output that was written next after `offsets`. False, with no chunk, if there is none yet. */
bool follow_read_next(struct chunk *chunk, struct job *job, const uint64_t offsets[STREAM_COUNT],
                      size_t max_bytes);

/* Ends by itself with the job or the connection. Sends nothing from inside this call. */
void follow_start(struct connection *connection, struct job *job,
                  const struct follow_options *options);
