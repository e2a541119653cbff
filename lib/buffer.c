#include "lib/buffer.h"

#include <stdio.h>
#include <string.h>

#include "lib/alloc.h"

#define FIRST_CAPACITY_BYTES 256

char *buffer_reserve(struct buffer *buffer, size_t extra)
{
    size_t capacity;
    char *data;

    if (buffer->failed || extra > SIZE_MAX / 4 - buffer->length) {
        buffer->failed = true;
        return NULL;
    }
    if (buffer->data && buffer->length + extra < buffer->capacity)
        return buffer->data + buffer->length;
    capacity = MAX(buffer->capacity * 2, FIRST_CAPACITY_BYTES);
    capacity = MAX(capacity, buffer->length + extra + 1);
    data = xreallocarray(buffer->data, capacity, 1);
    if (!data) {
        buffer->failed = true;
        return NULL;
    }
    data[buffer->length] = '\0';
    buffer->data = data;
    buffer->capacity = capacity;
    return data + buffer->length;
}

void buffer_commit(struct buffer *buffer, size_t added)
{
    buffer->length += added;
    buffer->data[buffer->length] = '\0';
}

void buffer_append(struct buffer *buffer, const void *data, size_t length)
{
    char *room = length ? buffer_reserve(buffer, length) : NULL;

    if (!room)
        return;
    memcpy(room, data, length);
    buffer_commit(buffer, length);
}

void buffer_append_string(struct buffer *buffer, const char *string)
{
    buffer_append(buffer, string, strlen(string));
}

void buffer_append_byte(struct buffer *buffer, char byte)
{
    buffer_append(buffer, &byte, 1);
}

void buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments)
{
    va_list copy;
    char *room;
    int length;

    va_copy(copy, arguments);
    length = vsnprintf(NULL, 0, format, copy);
    va_end(copy);
    room = buffer_reserve(buffer, length < 0 ? SIZE_MAX : (size_t)length);
    if (!room)
        return;
    vsnprintf(room, (size_t)length + 1, format, arguments);
    buffer_commit(buffer, (size_t)length);
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(buffer, format, arguments);
    va_end(arguments);
}

const char *buffer_string(const struct buffer *buffer)
{
    return buffer->data ? buffer->data : "";
}

void buffer_truncate(struct buffer *buffer, size_t length)
{
    if (length >= buffer->length)
        return;
    buffer->length = length;
    buffer->data[length] = '\0';
}

void buffer_drop_front(struct buffer *buffer, size_t length)
{
    length = MIN(length, buffer->length);
    if (length == 0)
        return;
    memmove(buffer->data, buffer->data + length, buffer->length - length);
    buffer_truncate(buffer, buffer->length - length);
}

void buffer_move(struct buffer *to, struct buffer *from)
{
    free(to->data);
    *to = *from;
    *from = (struct buffer){0};
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}
