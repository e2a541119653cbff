/*
 * A failure's description, written where the cause is known and printed once, at the edge.
 * Functions that take a struct error fill it whenever they return a negative errno.
 */
#pragma once

#include "lib/util.h"

#define ERROR_BYTES 1024

struct error {
    char message[ERROR_BYTES];
};

/* Sets the message and returns -code. */
PRINTF_LIKE(3) int error_set(struct error *error, int code, const char *format, ...);

/* The same, followed by ": " and the text of `code`. */
PRINTF_LIKE(3) int error_system(struct error *error, int code, const char *format, ...);

/* Writes "program: message" to stderr as one line, with control characters made visible. */
PRINTF_LIKE(1) void log_line(const char *format, ...);
/* The same for each line of `lines`. */
void log_lines(const char *lines);
