/* An init's work once its sandbox is built: starts stubs, passes on signals, reaps and reports. */
#pragma once

#include "executor/launcher/init.h"

/* Returns once the daemon has hung up and every job is dead. */
int supervise(struct init *init, struct error *error);
