/*
 * PID 1 of a named sandbox. Its init is replaced when the host changes, but a server's pid has to
 * mean the same to later jobs. So the PID namespace belongs to a process that only reaps orphans,
 * and the sandboxes' inits stay outside it, where no job can signal them.
 */
#pragma once

#include "executor/sandbox/wire.h"

/*
 * Call it from the stage. It starts an anchor in a new namespace, mounts that one's
 * /proc at PIDS, and sets LASTING_PID and LASTING_LIFELINE. The anchor ends, with every process in
 * its namespace, once no copy of the lifeline is open.
 */
int anchor_start(const struct identity *user, struct passed_fds *lasting, struct error *error);
