/* The `view_image` tool: calls that wait for file.read, beside those that wait for a job. */
#pragma once

#include <sys/queue.h>

#include "tools/mcp/protocol.h"
#include "tools/mcp/session.h"

struct mcp_images {
    struct mcp_session *session;
    LIST_HEAD(, mcp_image) list;
    size_t count;
};

void mcp_images_begin(struct mcp_images *images, const struct mcp_request *request);
/* The call gets no answer. */
void mcp_images_cancel(struct mcp_images *images, const json_t *id);
/* Takes any of the daemon's messages. */
void mcp_images_receive(struct mcp_images *images, struct sandglass_message *message);
/* Answers the calls whose time is up. Returns the milliseconds until the next is, or INT64_MAX. */
int64_t mcp_images_advance(struct mcp_images *images, int64_t now_ms);
/* Fails every call with `why`, or with NULL gives no answer. */
void mcp_images_end(struct mcp_images *images, const char *why);
