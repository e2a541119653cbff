/*
 * Searches one stream of a job in a child process, because regcomp() and regexec() can take any
 * amount of time and memory and cannot be interrupted. The server feeds it a chunk at a time.
 */
#pragma once

#include "tools/mcp/jobs.h"

struct mcp_query {
    const char *pattern;
    bool ignore_case;
    size_t context;
    size_t stream;
    int64_t from, to; /* mcp_search_step() moves `from` past what has been searched and shown */
    int64_t room;     /* bytes for the lines found */
};

struct mcp_search {
    struct mcp_query query;
    struct mcp_exchange *shared;
    pid_t child; /* 0 if there is none */
    int socket;  /* readable when mcp_search_step() has work */
};

/* Starts on `query`. Returns 0 or a negative errno; call mcp_search_stop() either way. */
int mcp_search_start(struct mcp_search *search, struct error *error);
/* Appends the lines found since. Returns 1 if it goes on, 0 if it is over, or a negative errno. */
int mcp_search_step(struct mcp_search *search, struct mcp_jobs *jobs, const struct mcp_job *job,
                    struct buffer *out, struct error *error);
void mcp_search_stop(struct mcp_search *search);
