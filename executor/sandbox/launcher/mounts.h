/* Builds a finished layout on an empty tmpfs, and makes that the root. */
#pragma once

#include "executor/sandbox/launcher/layout.h"

/* The process must have a private mount namespace, and the sources must have been opened in it. */
int mounts_build(const struct layout *layout, struct error *error);
