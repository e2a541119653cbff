/*
 * The order in which a job wrote to its two streams, in bounded memory. A zeroed struct is empty.
 *
 * The sequence of writes is known, but not their sizes. Bytes that were read between two writes are
 * placed exactly. When one read holds writes from both sides of a write to the other stream, it is
 * divided between lines: one line to a write, which is a guess where writes are not whole lines.
 */
#pragma once

#include "executor/protocol/record.h"

struct order {
    /* Each of writes to one stream. Past a limit, those in the middle are forgotten. */
    struct run *runs;
    size_t count, capacity;
    size_t first_open; /* no run before this one has writes whose bytes are yet to be placed */
    struct {
        uint64_t placed;    /* the offset up to which bytes belong to runs */
        struct buffer held; /* the bytes after that */
        bool write_is_late; /* the bytes of the next write to be reported are placed already */
    } streams[STREAM_COUNT];
};

void order_add_write(struct order *order, int stream);
/* Takes back the stream's last write, which was only the closing of its pipe. */
void order_drop_write(struct order *order, int stream);

enum order_state {
    ORDER_BEHIND,     /* the pipe holds more */
    ORDER_CAUGHT_UP,  /* with these bytes, those of every write so far have been added */
    ORDER_INCOMPLETE, /* likewise, but not every write was reported */
};

void order_add_bytes(struct order *order, int stream, const char *data, size_t length,
                     enum order_state state);

/* For an order that was stored: the stream's turn comes next, and lasts until that offset. */
void order_add_turn(struct order *order, int stream, uint64_t end);

/* A reader's place. It sets all but `run`, which starts at 0, and moves `offsets` as it reads. */
struct order_cursor {
    uint64_t offsets[STREAM_COUNT], totals[STREAM_COUNT];
    bool awaited[STREAM_COUNT]; /* more is about to be read, which later output must not overtake */
    size_t run;
};

/* The stream that comes next, with the offset at which its turn ends; or -1 if none does yet. */
int order_next(const struct order *order, struct order_cursor *cursor, uint64_t *end);

size_t order_held_bytes(const struct order *order);
void order_free(struct order *order);
