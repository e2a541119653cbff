/* The variables through which the loader, shells, interpreters and build tools run other code. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whether `length` bytes of `name` are one of them. A program's own variables are not known. */
bool steering_includes(const char *name, size_t length);
