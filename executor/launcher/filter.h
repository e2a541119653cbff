/*
 * Puts the calling process under the seccomp filter that seccomp/generate.c made, unless the mode
 * is `none`. Root's job, in any mode, also gets one under which a chown() that needs CAP_CHOWN
 * succeeds and does nothing.
 */
#pragma once

#include "executor/sandbox/wire.h"

int filter_load(const struct plan *plan, struct error *error);
/* For git_parser.c: allows only looking at files, allocating and writing the report. */
int filter_load_for_parser(struct error *error);
