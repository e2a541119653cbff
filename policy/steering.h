/* The variables through which the loader, shells, interpreters and build tools run other code. */
#pragma once

#include "policy/patterns.h"

/* Their names, made once for each policy. A program's own variables are not known. */
struct patterns steering_patterns(struct arena *arena);

/* Whether `length` bytes of `name` are one of them. */
bool steering_includes(const struct patterns *steering, const char *name, size_t length);
