/*
 * Tells output that says something new from output that repeats itself, however it is split into
 * writes. A zeroed struct is ready, and a flood costs next to nothing.
 */
#pragma once

#include "executor/liveness/screen.h"

#define NOVELTY_TAIL_BYTES 160
#define NOVELTY_BUDGET_BYTES (16 * KIB) /* for each sample: more passes as progress, unread */

struct novelty {
    struct screen screens[2];
    bool skipping[2]; /* the stream has passed the budget, and has yet to start a line */
    struct row_memory memory;
    size_t spent;
    size_t tail_length;
    char tail[NOVELTY_TAIL_BYTES];
};

/*
 * The worth of the best thing in `data`. Whatever exceeds the budget is not read: it is always
 * progress, but only the part that was read can be news.
 */
struct worth novelty_feed(struct novelty *novelty, int stream, const char *data, size_t length);
/*
 * Part of an old line looks new, so a row that was left unfinished is graded only here: once the
 * output has `paused`, or at the second call.
 */
enum grade novelty_settle(struct novelty *novelty, bool paused);
void novelty_renew_budget(struct novelty *novelty);
void novelty_free(struct novelty *novelty);

/* The last line that holds any text, without escapes; "" if there is none. */
void novelty_last_line(const struct novelty *novelty, char line[NOVELTY_TAIL_BYTES + 1]);
