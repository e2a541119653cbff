/* Puts the calling process under the seccomp filter that seccomp/generate.c made. */
#pragma once

#include "executor/sandbox/wire.h"

int filter_load(const struct plan *plan, struct error *error);
