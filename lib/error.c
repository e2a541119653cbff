#include "lib/error.h"

#include <stdio.h>
#include <string.h>

#include "lib/io.h"
#include "lib/text.h"

/* Kept free so that a long path cannot push the cause off the end of a message. */
#define CAUSE_BYTES 64

__attribute__((format(printf, 3, 0))) static size_t
format_message(struct error *error, size_t capacity, const char *format, va_list arguments)
{
    int wanted = vsnprintf(error->message, capacity, format, arguments);
    size_t length;

    if (wanted >= 0 && (size_t)wanted < capacity)
        return (size_t)wanted;
    length = wanted < 0 ? 0 : utf8_whole_length(error->message, capacity - sizeof("..."));
    memcpy(error->message + length, "...", sizeof("..."));
    return length + strlen("...");
}

int error_set(struct error *error, int code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    format_message(error, ERROR_BYTES, format, arguments);
    va_end(arguments);
    return -abs(code);
}

int error_system(struct error *error, int code, const char *format, ...)
{
    va_list arguments;
    size_t length;

    va_start(arguments, format);
    length = format_message(error, ERROR_BYTES - CAUSE_BYTES, format, arguments);
    va_end(arguments);
    snprintf(error->message + length, ERROR_BYTES - length, ": %s", strerror(abs(code)));
    return -abs(code);
}

void log_line(const char *format, ...)
{
    CLEANUP_BUFFER struct buffer message = {0};
    CLEANUP_BUFFER struct buffer line = {0};
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(&message, format, arguments);
    va_end(arguments);
    buffer_printf(&line, "%s: ", program_invocation_short_name);
    text_append_printable(&line, message.data, message.length);
    buffer_append_byte(&line, '\n');
    io_write_all(STDERR_FILENO, line.data, line.length);
}

void log_lines(const char *lines)
{
    for (; *lines; lines += *lines == '\n') {
        size_t length = strcspn(lines, "\n");

        log_line("%.*s", (int)length, lines);
        lines += length;
    }
}
