/* cmocka, with the headers that must come before it. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

/* From 0 to bound - 1, and the same sequence on every run. */
static inline size_t chance_below(size_t bound)
{
    static unsigned short seed[3] = {2024, 7, 1};

    return (size_t)nrand48(seed) % bound;
}
