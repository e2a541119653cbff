/* Runs one real job in a real sandbox, with no daemon, for the doctor. */
#pragma once

#include "executor/loop/loop.h"

/* True if it ran. Either way, `detail` says what happened. */
bool trial_run(struct loop *loop, struct error *detail);
