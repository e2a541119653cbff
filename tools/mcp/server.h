/* The stdio transport: one poll() loop over the client's two streams and the daemon. */
#pragma once

#include "tools/mcp/session.h"

/* Serves until stdin ends. Returns 0, or a negative errno if it could not go on. */
int mcp_serve(struct mcp_session *session, struct error *error);
