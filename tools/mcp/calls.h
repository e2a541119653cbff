/*
 * Tool calls in flight. Each sends its request to the daemon and then waits, until the job ends,
 * needs the model's attention, or the call's time is up. Any number wait side by side.
 */
#pragma once

#include <poll.h>

#include "tools/mcp/images.h"
#include "tools/mcp/jobs.h"
#include "tools/mcp/protocol.h"

#define MCP_MAX_SEARCHES 16

struct mcp_calls {
    struct mcp_protocol *protocol;
    struct mcp_jobs jobs;
    struct mcp_images images;
    TAILQ_HEAD(, mcp_call) list;
    size_t count;
};

void mcp_calls_init(struct mcp_calls *calls, struct mcp_protocol *protocol,
                    struct mcp_session *session);
void mcp_calls_free(struct mcp_calls *calls);

void mcp_calls_begin(struct mcp_calls *calls, const struct mcp_request *request);
/* The call gets no answer. If it was `run`, its job is stopped. */
void mcp_calls_cancel(struct mcp_calls *calls, const json_t *id);

/* Fills in the sockets of the searches in progress, and returns their number. */
size_t mcp_calls_watch(const struct mcp_calls *calls, struct pollfd fds[MCP_MAX_SEARCHES]);

/*
 * Takes the daemon's messages and answers every call that is due. Returns the milliseconds until
 * it must be called again, or -1 if only a message or a search can change anything.
 */
int mcp_calls_advance(struct mcp_calls *calls);
