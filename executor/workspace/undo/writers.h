/* Whether a job may still be changing a file. `proc` is of our own PID namespace. */
#pragma once

#include <stdbool.h>

#include "lib/util.h"

struct membership;

/* True if one of them has `path` open or mapped to write, or that is not known. */
bool writers_in_job(const struct membership *members, const char *path);

/*
 * We never hear of a call's end, so this asks the thread. `user_ticks` is its own memory between
 * two questions about one call, and starts at -1.
 */
bool writers_may_be_in_call(int proc, pid_t thread, int call_number, int64_t *user_ticks);
