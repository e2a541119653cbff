/* Allocation that does not return a failure. Buffers and arenas take their memory here too. */
#pragma once

#include <stdbool.h>

#include "lib/util.h"

/*
 * Called when malloc() has failed; true has it tried again. By default it ends the process. The
 * monitor waits instead. Only libsandglass, which lives in a host's process, returns false: it gets
 * NULL, and `failed` in its buffers and arenas.
 */
extern bool (*alloc_failed)(void);

__attribute__((malloc)) void *xcalloc(size_t count, size_t size);
void *xreallocarray(void *old, size_t count, size_t size);
char *xstrdup(const char *text);
