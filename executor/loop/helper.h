/*
 * Starts a helper process from a fresh image, so that it holds nothing of the daemon's memory.
 * The helper finds its end of a SOCK_SEQPACKET pair at HELPER_CHANNEL_FD, has /dev/null for stdin
 * and stdout, a session of its own and default signals, and must exit when the channel closes.
 * The daemon reaps every child itself, and waits a bounded time for them when it stops.
 */
#pragma once

#include "lib/error.h"

#define HELPER_CHANNEL_FD 3

/* Runs the program open at `program`. Returns the daemon's end of the channel, non-blocking. */
int helper_start(int program, const char *const argv[], struct error *error);
