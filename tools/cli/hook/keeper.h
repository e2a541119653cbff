/*
 * A session's sandbox outlasts each command, and hosts do not say reliably when a session is over.
 * So the sandbox is ephemeral, and a keeper process holds its connection until the host exits.
 */
#pragma once

#include "tools/cli/command.h"

/*
 * Calls sandbox.open with `params`, and leaves call->client to a keeper that follows the process
 * `host`. Then it connects again. Returns 0, or reports and gives EXIT_ERROR.
 */
int keeper_open(struct invocation *call, pid_t host, const char *params);
