/* Makes the standard streams of a job's first process: pipes, or a terminal. */
#pragma once

#include "executor/sandbox/wire.h"

/* `far_ends` gets the descriptors for the daemon, in the order of MESSAGE_STARTED. */
int streams_open(const struct command *command, struct passed_fds *far_ends);
