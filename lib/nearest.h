/* Finds the valid name that a mistyped one was probably meant to be. */
#pragma once

#include <stddef.h>

/* Set `wrong`, offer each valid name, then read `best`: NULL if none is close. */
struct nearest {
    const char *wrong;
    const char *best;
    size_t distance;
};

void nearest_offer(struct nearest *search, const char *name);
