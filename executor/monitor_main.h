/* The monitor's life: starting, serving, and stopping with a result for every job. */
#pragma once

#include "executor/options.h"
#include "lib/codes.h"

/* Returns the process's exit status. */
int monitor_main(const struct options *options);
