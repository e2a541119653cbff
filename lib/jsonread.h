/*
 * Parses JSON with jansson, safely when memory is short. If jansson cannot grow its buffer for a
 * token, it drops a byte and reads on: a path or a command would then be another one.
 *
 * This replaces jansson's allocator for the whole process, so libsandglass must not use it.
 */
#pragma once

#include <jansson.h>

/*
 * As json_loadb(). On failure errno is ENOMEM or EINVAL, and `fault`, which may be NULL, has the
 * words for either.
 */
json_t *json_read(const char *text, size_t length, size_t flags, json_error_t *fault);
json_t *json_read_string(const char *text);
