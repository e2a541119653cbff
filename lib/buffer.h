/*
 * A growing run of bytes, always followed by a NUL once it holds any. A zeroed struct is empty.
 * Only in libsandglass (see alloc.h) can an allocation fail. That sets `failed` and drops all later
 * appends, so it checks once, at the end.
 */
#pragma once

#include <stdarg.h>
#include <stdbool.h>

#include "lib/util.h"

struct buffer {
    char *data;
    size_t length;
    size_t capacity;
    bool failed;
};

/* Room for `extra` bytes past the end, or NULL. Follow it with buffer_commit(). */
char *buffer_reserve(struct buffer *buffer, size_t extra);
void buffer_commit(struct buffer *buffer, size_t added);

void buffer_append(struct buffer *buffer, const void *data, size_t length);
void buffer_append_string(struct buffer *buffer, const char *string);
void buffer_append_byte(struct buffer *buffer, char byte);
PRINTF_LIKE(2) void buffer_printf(struct buffer *buffer, const char *format, ...);
__attribute__((format(printf, 2, 0))) void buffer_vprintf(struct buffer *buffer, const char *format,
                                                          va_list arguments);

/* The contents as a C string: "" when empty. */
const char *buffer_string(const struct buffer *buffer);
void buffer_truncate(struct buffer *buffer, size_t length);
void buffer_drop_front(struct buffer *buffer, size_t length);
/* Frees what `to` held, and leaves `from` empty. */
void buffer_move(struct buffer *to, struct buffer *from);
void buffer_free(struct buffer *buffer);

#define CLEANUP_BUFFER __attribute__((cleanup(buffer_free)))
