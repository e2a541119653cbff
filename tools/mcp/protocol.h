/*
 * MCP's methods, with no I/O: a line in, lines appended to a buffer out. Revisions up to
 * 2025-11-25 open with `initialize`; from 2026-07-28 each request names its own. Both are served.
 */
#pragma once

#include <jansson.h>

#include "lib/buffer.h"

struct mcp_protocol {
    struct buffer out; /* lines for the client */
    json_t *tools;     /* what tools/list answers */
    const char *instructions;
    bool initialized, takes_batches, elicits;
};

enum mcp_action {
    MCP_NOTHING, /* answered already, or needs no answer */
    MCP_CALL,    /* tools/call, which the caller answers */
    MCP_CANCEL,  /* the client no longer wants an answer to `id` */
    MCP_ANSWER,  /* the client's `reply` to a `question` from mcp_elicit() */
    MCP_BATCH,   /* `root` is an array, each of whose members goes to mcp_decode_member() */
};

struct mcp_request {
    json_t *root; /* owns the rest */
    json_t *id, *progress_token, *arguments;
    json_t *question, *reply; /* also in a stateless call that comes again with the reply */
    const struct mcp_tool *tool;
    struct mcp_batch *batch; /* NULL if it came alone */
    struct buffer *out;      /* where its answer goes */
    bool stateless;          /* revision 2026-07-28 */
    bool elicits;            /* its client can put a question to the person */
};

/* Whatever it returns, release `request` afterwards. The arguments of a call are valid. */
enum mcp_action mcp_decode(struct mcp_protocol *protocol, const char *line, size_t length,
                           struct mcp_request *request);
enum mcp_action mcp_decode_member(struct mcp_protocol *protocol, const struct mcp_request *batch,
                                  size_t index, struct mcp_request *request);
/* For a copy of the request, which is then released too. A batch is answered when all are. */
void mcp_request_hold(const struct mcp_request *request);
void mcp_request_release(struct mcp_request *request);

/* Answers a call. `structured` is borrowed, and NULL if the call got no further than an error. */
void mcp_answer_call(const struct mcp_request *request, const char *text, json_t *structured,
                     bool is_error);

void mcp_answer_image(const struct mcp_request *request, const char *caption,
                      const char *media_type, const struct buffer *image);

/*
 * Has the client show the person a form. For a stateless call that is the answer, and the client
 * calls again. Any other still needs one, and the reply comes as MCP_ANSWER.
 */
void mcp_elicit(struct mcp_protocol *protocol, const struct mcp_request *call,
                const json_t *question, const char *message, const json_t *form);

/* `progress` must be higher each time. */
void mcp_send_progress(struct mcp_protocol *protocol, const struct mcp_request *request,
                       int64_t progress, const char *message);
