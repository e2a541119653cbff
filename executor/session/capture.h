/*
 * One output stream, in memory or in a file, addressed by offset in the whole stream. Up to `limit`
 * bytes lie in order. After that the first half stays, and the second is a ring.
 */
#pragma once

#include "lib/buffer.h"

struct range {
    uint64_t from, to;
};

struct capture {
    uint64_t total;
    uint64_t limit;    /* its owner may change this while neither is below `total` */
    size_t pending;    /* being written to the file, over what it held */
    struct range lost; /* to a crash or a failing disk, besides what the limit drops */
    char *data;
    size_t capacity;
    bool in_file;
    int fd;        /* -1 while the file is closed */
    char name[16]; /* by which it is then opened */
};

void capture_init(struct capture *capture, uint64_t limit);
/* For one in memory. */
void capture_append(struct capture *capture, const char *data, size_t length);
/* For one in a file: where the next bytes go, and how many of `length` fit there. */
struct range capture_begin_write(struct capture *capture, size_t length);
void capture_end_write(struct capture *capture, size_t written);

/* The bytes that it no longer has. If there are none, an empty range at the end. */
struct range capture_gap(const struct capture *capture);

/* Moves it into a new file, `fd`, which it takes over only on success. */
int capture_move_to_file(struct capture *capture, int fd);
/* Moves it into memory, keeping no more than `limit` of its head and tail. */
void capture_move_to_memory(struct capture *capture, uint64_t limit);
void capture_free(struct capture *capture);

/* A stream's head and tail. The bytes that were dropped belong at `seam`. */
struct kept {
    struct buffer bytes;
    size_t seam;
    uint64_t dropped;
};

/* Up to `max_bytes`. If the cut split a character of what is otherwise text, that is dropped too.
 */
void capture_copy(struct capture *capture, uint64_t max_bytes, struct kept *kept);

/*
 * Appends up to `max_bytes` from the first kept offset at or after `offset`, and returns that
 * offset. A last character that is not whole is held back, unless `ended` says no more will come.
 */
uint64_t capture_read(struct capture *capture, uint64_t offset, size_t max_bytes, bool ended,
                      struct buffer *out);
