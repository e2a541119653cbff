/*
 * Writes to the master of a terminal without losing any of a long line. In canonical mode the
 * kernel keeps 4,095 bytes of a line, discards the rest, and reports the write as complete. So a
 * long line goes in pieces, each of which is made readable before the next is written.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Starts zeroed. */
struct typing {
    size_t piece_bytes; /* of the current line, since its start or its last full piece */
    int64_t full_ms;    /* when the line first filled a piece, or 0 */
};

/*
 * Like write() on a descriptor that does not block, but returns a negative errno. After
 * -EINPROGRESS, which poll() cannot wait out, try again a little later. It can sleep on a lock.
 */
int typing_write(struct typing *typing, int master, const char *data, size_t length);
