/* The one table of what a session may ask of the monitor. */
#pragma once

#include "executor/monitor/account.h"

/* For an account's link. False for a message that no sound session sends. */
bool requests_take(struct link *link, const struct frame *frame, struct bytes body,
                   struct passed_fds *fds);
/* A connection has closed: ends what was to end with it, and frees the caller. */
void requests_drop_caller(struct caller *caller);
