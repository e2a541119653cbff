/*
 * Parses JSON with jansson, on the memory of alloc.h. If jansson could not grow its buffer for a
 * token, it would drop a byte and read on: a path or a command would then be another one.
 *
 * This replaces jansson's allocator for the whole process, so libsandglass must not use it.
 */
#pragma once

#include <jansson.h>

/* As json_loadb(). */
json_t *json_read(const char *text, size_t length, size_t flags, json_error_t *fault);
json_t *json_read_string(const char *text);
