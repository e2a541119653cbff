/* Finds the name that someone most likely meant. Offer each valid name, then read `best`. */
#pragma once

#include <stddef.h>

struct suggestion {
    const char *typed;
    const char *best; /* NULL if no name was close */
    size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *name);
