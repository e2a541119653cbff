/*
 * Starts a helper process from a fresh image, so that it holds nothing of the monitor's memory.
 * The helper finds its end of a socket pair at HELPER_CHANNEL_FD, has /dev/null for stdin
 * and stdout, a session of its own and default signals, and must exit when the channel closes.
 * The monitor reaps every child itself, and waits a bounded time for them when it stops.
 * A plain user's helper that needs capabilities gets them in a user namespace of its own.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "lib/error.h"

#define HELPER_CHANNEL_FD 3

/* Copies a program that lies in memory into a sealed memfd, and returns that. */
int helper_open_image(const char *name, const char *bytes, const char *end, struct error *error);

/*
 * Runs what helper_open_image() returned, or passes its failure on. Returns the monitor's end of
 * the channel, non-blocking. `pid` may be NULL.
 */
int helper_start_image(const char *name, int image, pid_t *pid, struct error *error);
/* The same for `sandglassd ARGUMENT`. */
int helper_start_self(const char *argument, int socket_type, bool needs_capabilities, pid_t *pid,
                      struct error *error);
