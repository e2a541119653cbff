/*
 * A set of patterns, each a name, or the start of one and a star. A call can bring 65,536 names
 * and a policy 1,024 patterns to a list, so a name is looked up and not tried against each.
 */
#pragma once

#include "lib/arena.h"

/* A zeroed set matches nothing. */
struct patterns {
    const char **items; /* sorted, and no name matches two */
    size_t count;
};

/* Borrows the strings. */
struct patterns patterns_make(struct arena *arena, const char *const *items, size_t count);

/* Whether `length` bytes of `name` match any of them. */
bool patterns_match(const struct patterns *patterns, const char *name, size_t length);
