/*
 * Writes JSON straight into a buffer, which is many times faster than jansson for a job's output.
 * `key` names the member inside an object, and is NULL anywhere else. Commas are implied.
 * Controls and invisible characters are escaped, so what is written is safe to show on a terminal.
 */
#pragma once

#include "lib/buffer.h"

void json_put_object(struct buffer *out, const char *key);
void json_end_object(struct buffer *out);
void json_put_array(struct buffer *out, const char *key);
void json_end_array(struct buffer *out);

void json_put_null(struct buffer *out, const char *key);
void json_put_bool(struct buffer *out, const char *key, bool value);
void json_put_int(struct buffer *out, const char *key, int64_t value);
/* `value` if it is above zero, else null. */
void json_put_positive(struct buffer *out, const char *key, int64_t value);
/* NULL gives null. Invalid UTF-8 becomes U+FFFD. */
void json_put_string(struct buffer *out, const char *key, const char *value);
void json_put_text(struct buffer *out, const char *key, const char *data, size_t length);
void json_put_strings(struct buffer *out, const char *key, const char *const *items, size_t count);
/* A value that is JSON already. */
void json_put_raw(struct buffer *out, const char *key, const char *json, size_t length);
/* The members "data" and "encoding": UTF-8 text as it is, any other bytes as base64. */
void json_put_bytes(struct buffer *out, const char *data, size_t length);
