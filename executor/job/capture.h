/* One output stream's head and tail, in bounded memory, addressed by offset in the whole stream. */
#pragma once

#include "lib/buffer.h"

/* Once `limit` bytes are in, the first half stays and the second is a ring. */
struct capture {
    char *data;
    size_t capacity, limit;
    uint64_t total;
};

void capture_init(struct capture *capture, size_t limit);
void capture_append(struct capture *capture, const char *data, size_t length);
/* Lowers the limit to the memory that it has already, or to a small floor. */
void capture_stop_growing(struct capture *capture);
void capture_free(struct capture *capture);

/* Appends the bytes between two offsets, all of which must still be kept. */
void capture_copy_range(const struct capture *capture, uint64_t from, uint64_t to,
                        struct buffer *out);

/* All that is kept. The bytes that were dropped belong at `seam`. */
struct kept {
    struct buffer bytes;
    size_t seam;
    uint64_t dropped;
};

/* If the cut split a character of what is otherwise text, the pieces count as dropped. */
void capture_copy(const struct capture *capture, struct kept *kept);

/*
 * Appends up to `max_bytes` from the first kept offset at or after `offset`, and returns that
 * offset. A last character that is not whole is held back, unless `ended` says no more will come.
 */
uint64_t capture_read(const struct capture *capture, uint64_t offset, size_t max_bytes, bool ended,
                      struct buffer *out);
