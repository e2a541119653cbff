/*
 * Tells output that says something new from output that repeats itself, however it is split into
 * writes. A zeroed struct is ready, and a flood costs next to nothing.
 */
#pragma once

#include <stdbool.h>

#include "lib/util.h"

/* In rising order of worth. */
enum novelty_grade {
    OUTPUT_REDRAWN,  /* a frame that was shown before: a spinner */
    OUTPUT_REPEATED, /* a line that was shown before, numbers aside */
    OUTPUT_NEW,
};

#define NOVELTY_MEMORY 128 /* frames, and lines: more than any spinner's or retry's cycle */
#define NOVELTY_TAIL_BYTES 160
#define NOVELTY_BUDGET_BYTES (16 * KIB)

struct seen_hashes {
    uint32_t hashes[NOVELTY_MEMORY];
    uint32_t count;
};

struct novelty_stream {
    uint32_t exact, wordy; /* hashes of the text since the last break: whole, and without numbers */
    uint32_t column;
    uint32_t rows_above; /* how far the cursor was moved up into old output */
    uint32_t parameter;  /* of the escape sequence being read */
    uint8_t escape;
    bool overwriting, in_number, unjudged;
};

struct novelty {
    struct novelty_stream streams[2];
    struct seen_hashes frames, lines;
    size_t spent;
    size_t tail_length;
    char tail[NOVELTY_TAIL_BYTES];
};

/* The grade of the best thing in `data`. Whatever exceeds the budget passes as new, unread. */
enum novelty_grade novelty_feed(struct novelty *novelty, int stream, const char *data,
                                size_t length);
void novelty_renew_budget(struct novelty *novelty);

/* The last line that holds any text, without escapes; "" if there is none. */
void novelty_last_line(const struct novelty *novelty, char line[NOVELTY_TAIL_BYTES + 1]);
