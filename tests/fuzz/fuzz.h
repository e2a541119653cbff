/* What the fuzz targets share. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "lib/util.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void fuzz_require(bool holds, const char *property, const char *file, int line)
{
    if (holds)
        return;
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, property);
    abort();
}

/* Unlike assert(), no build flag turns it off. */
#define REQUIRE(property) fuzz_require(property, #property, __FILE__, __LINE__)
