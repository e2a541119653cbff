/*
 * PID 1 of a named sandbox. A box ends when the host changes, but a server's pid has to mean the
 * same to later jobs. So the PID namespace belongs to a process that only reaps orphans, and the
 * boxes' inits stay outside it, where no job can signal them.
 */
#pragma once

#include "executor/sandbox/wire.h"

/*
 * Both are called from the stage. They put our later children in the anchor's namespace, and its
 * /proc at PIDS. The anchor ends, with every process in there, once no LASTING_LIFELINE is open.
 */
int anchor_start(const struct identity *user, int host_root, struct passed_fds *lasting,
                 struct error *error);
int anchor_join(const struct passed_fds *lasting, struct error *error);
