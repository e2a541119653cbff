/*
 * Finds the id of a request that cannot be parsed: one that is too long to keep, or whose
 * parameters hold half a surrogate pair or a 30-digit integer. A refusal without the id would leave
 * the client waiting for that call until its own timeout.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define ENVELOPE_MAX_BYTES 512

/* A message with everything below its top level left out. It starts zeroed. */
struct mcp_envelope {
    char text[ENVELOPE_MAX_BYTES];
    size_t length, depth;
    bool quoted, escaped;
};

void mcp_envelope_feed(struct mcp_envelope *envelope, const char *data, size_t length);

/* The request's id, for the caller to release; NULL if there is none. */
json_t *mcp_envelope_id(const struct mcp_envelope *envelope);
