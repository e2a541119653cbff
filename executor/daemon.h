/* The daemon's life: starting, serving, and stopping with a result for every job. */
#pragma once

#include "executor/options.h"

#define EXIT_CANNOT_SERVE 125

/* Returns the process's exit status. */
int daemon_main(const struct options *options);
