/*
 * Checks and slices JSON text without building it. This passes on what jansson would choke on or
 * change: megabytes of output, and a tool's own JSON with its long numbers and repeated keys.
 */
#pragma once

#include "lib/buffer.h"

/* A value inside a larger text. `data` is NULL if there is none. */
struct json_span {
    const char *data;
    size_t length;
};

/* 0 if `text` is one value and white space, -E2BIG if it nests past `max_depth`, else -EINVAL. */
int json_scan_check(struct json_span text, unsigned max_depth);

/* One value that is neither too deep nor holds too large a number for common parsers. */
bool json_scan_is_portable(struct json_span text);

/* The first member named `key` of the object in `text`. Escapes in names are not decoded. */
struct json_span json_scan_member(struct json_span text, const char *key);

/* Decodes a checked string into `to`, which has as much room as it, and returns the length. */
size_t json_scan_unquote(struct json_span string, char *to);

/* Appends checked JSON without its white space, so that it fits on one line. */
void json_scan_compact(struct buffer *out, struct json_span text);
