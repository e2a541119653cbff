/* The `read` tool: a range of a job's output, or the lines in it that match, stream by stream. */
#pragma once

#include "tools/mcp/search.h"

struct mcp_read {
    struct mcp_jobs *jobs;
    const struct mcp_job *job;
    const json_t *arguments;
    size_t stream, last_stream;
    struct mcp_search search;
    struct buffer output;
    size_t heading_end; /* in `output`, of the current stream's heading */
};

/* `read` starts zeroed, and borrows the rest. Returns 0 or a negative errno. */
int mcp_read_begin(struct mcp_read *read, struct mcp_jobs *jobs, const struct mcp_job *job,
                   const json_t *arguments, struct error *error);
/*
 * Returns 1 if it waits for search.socket, 0 once `output` is whole, or a negative errno. If
 * `out_of_time`, it ends with what it has found.
 */
int mcp_read_advance(struct mcp_read *read, bool out_of_time, struct error *error);
void mcp_read_free(struct mcp_read *read);
