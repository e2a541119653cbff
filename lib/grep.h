/*
 * Searches one stream, line by line, for a POSIX extended regular expression. The stream comes in
 * chunks cut anywhere, and may hold any bytes. Terminal escapes, and a carriage return at the end
 * of a line, are removed first. Memory is bounded, but regcomp() and regexec() are not.
 */
#pragma once

#include <regex.h>

#include "lib/buffer.h"
#include "lib/error.h"

#define GREP_MAX_CONTEXT 100
#define GREP_MAX_PATTERN_BYTES 1024

struct grep_line {
    struct buffer text;     /* with no newline */
    int64_t number, offset; /* from 1; of its first byte in the stream */
    bool matches;           /* else it is context */
    bool starts_group;      /* context was asked for, and lines since the last shown were skipped */
};

struct grep {
    /* The caller sets these three, and zeroes the rest. */
    void (*show)(struct grep *grep, const struct grep_line *line);
    size_t context;
    size_t piece_bytes; /* a longer line is taken as several, which overlap by a quarter of this */

    regex_t regex;
    const char *literal; /* the pattern, if memmem() can look for it, which is faster */
    struct grep_line ring[GREP_MAX_CONTEXT + 1];
    size_t count;      /* lines ended so far */
    size_t shown;      /* `count` after the last one shown */
    size_t show_until; /* `count` at the end of the last match's context */
    int64_t newlines, offset, overlap_offset;
    int escape;
    bool continued; /* the current piece is not the first of its line */
    bool exhausted; /* regexec() ran out of memory, so a match may have been missed */
};

/* Borrows `pattern`. Returns 0, or -EINVAL with nothing to free. */
int grep_init(struct grep *grep, const char *pattern, bool ignore_case, struct error *error);
void grep_free(struct grep *grep);

/* Takes the bytes at that offset of the stream. If some were skipped, the line ends there. */
void grep_feed(struct grep *grep, int64_t offset, const char *data, size_t length);
/* Searches a last line that has no newline. */
void grep_finish(struct grep *grep);
/* The offset of the first line that has not been searched yet. */
int64_t grep_position(struct grep *grep);
