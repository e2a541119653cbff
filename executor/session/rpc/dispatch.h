/* Where a client's lines become requests. */
#pragma once

#include "executor/session/rpc/connection.h"

/* Serves a client that the monitor has passed on, and takes over `fds`. */
void dispatch_connection(struct session *session, uint32_t number, struct passed_fds *fds);
