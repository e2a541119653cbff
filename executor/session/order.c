#include "executor/session/order.h"

#include <string.h>

#include "lib/alloc.h"

#define FIRST_RUNS 8
#define MAX_RUNS 32768
#define MAX_HELD_BYTES (64 * (size_t)KIB)
/* Written and not yet added: one read under way, and one full pipe. */
#define MAX_UNREAD_BYTES (2 * (uint64_t)MIB)

struct run {
    uint64_t end;    /* in its stream, of the bytes that it has been given */
    uint64_t limit;  /* past which none of its bytes can lie */
    uint32_t writes; /* whose bytes it has yet to be given */
    int stream;
};

/* The bytes of a forgotten run pass to the next one of its stream. */
static void forget_middle(struct order *order)
{
    const size_t quarter = MAX_RUNS / 4;

    memmove(order->runs + quarter, order->runs + 2 * quarter, 2 * quarter * sizeof(struct run));
    order->count -= quarter;
    order->first_open = MIN(order->first_open, quarter);
}

/* The last run if it is that stream's, else a new one. */
static struct run *last_run(struct order *order, int stream)
{
    if (order->count && order->runs[order->count - 1].stream == stream)
        return &order->runs[order->count - 1];
    if (order->count == MAX_RUNS)
        forget_middle(order);
    if (order->count == order->capacity) {
        order->capacity = MAX(2 * order->capacity, FIRST_RUNS);
        order->runs = xreallocarray(order->runs, order->capacity, sizeof(*order->runs));
    }
    order->runs[order->count] =
        (struct run){.end = order->streams[stream].placed, .stream = stream};
    return &order->runs[order->count++];
}

void order_add_write(struct order *order, int stream)
{
    struct run *run = order->streams[stream].write_is_late ? NULL : last_run(order, stream);

    order->streams[stream].write_is_late = false;
    if (!run)
        return;
    run->writes++;
    run->limit =
        order->streams[stream].placed + order->streams[stream].held.length + MAX_UNREAD_BYTES;
    order->first_open = MIN(order->first_open, order->count - 1);
}

void order_drop_write(struct order *order, int stream)
{
    for (size_t i = order->count; i-- > order->first_open;) {
        if (order->runs[i].stream == stream && order->runs[i].writes) {
            order->runs[i].writes--;
            return;
        }
    }
}

/* What one stream has reported, and not yet been given bytes for. */
struct backlog {
    uint64_t writes, runs;
};

static struct backlog backlog_of(const struct order *order, int stream)
{
    struct backlog open = {0};

    for (size_t i = order->first_open; i < order->count; i++) {
        if (order->runs[i].stream == stream && order->runs[i].writes) {
            open.writes += order->runs[i].writes;
            open.runs++;
        }
    }
    return open;
}

/* Where the last `wanted` lines begin. *found is how many there are, up to that. */
static size_t last_lines(const char *data, size_t length, uint64_t wanted, uint64_t *found)
{
    for (*found = 0; *found < wanted && length > 0; ++*found) {
        const char *newline = memrchr(data, '\n', length - 1);

        length = newline ? (size_t)(newline + 1 - data) : 0;
    }
    return length;
}

static size_t skip_lines(const char *data, size_t length, size_t at, uint64_t lines)
{
    for (; lines > 0 && at < length; lines--) {
        const char *newline = memchr(data + at, '\n', length - at);

        at = newline ? (size_t)(newline + 1 - data) : length;
    }
    return at;
}

/* Which write a flood has reached is unknown, so a run goes on until its bytes must have ended. */
static void extend_first(struct order *order, int stream, uint64_t end)
{
    for (size_t i = order->first_open; i < order->count; i++) {
        struct run *run = &order->runs[i];

        if (run->stream != stream || run->writes == 0)
            continue;
        run->end = MAX(run->end, MIN(end, run->limit));
        run->writes = end < run->limit;
        if (run->writes)
            return;
    }
}

/*
 * Gives each write a line. Lines to spare go to the first, as when `cat` is followed by `echo`. Too
 * few lines, unless the rest are still `behind` in the pipe, are shared by the number of writes: at
 * least one to a run if there are enough, and else each to the run in which it ended.
 */
static void share(struct order *order, int stream, const char *data, size_t length,
                  struct backlog open, bool behind)
{
    uint64_t writes = open.writes, lines, seen = 0, given = 0;
    size_t at = last_lines(data, length, writes, &lines);

    if (behind && length > 0 && (at > 0 || data[length - 1] != '\n')) {
        extend_first(order, stream, order->streams[stream].placed + length);
        return;
    }
    for (size_t i = order->first_open; i < order->count; i++) {
        struct run *run = &order->runs[i];
        uint64_t due;

        if (run->stream != stream || run->writes == 0)
            continue;
        seen += run->writes;
        due = behind ? MIN(seen, lines) : lines * seen / writes;
        if (!behind && lines - given >= open.runs)
            due = MIN(MAX(due, given + 1), lines - (open.runs - 1));
        due = MAX(due, given);
        open.runs--;
        /* Writes of one byte each, such as a row of dots, need no guess. */
        at = length == writes && !behind ? seen : skip_lines(data, length, at, due - given);
        run->writes = behind ? run->writes - (uint32_t)(due - given) : 0;
        run->end = order->streams[stream].placed + at;
        given = due;
    }
}

static void place(struct order *order, int stream, const char *data, size_t length,
                  enum order_state state)
{
    struct backlog open = backlog_of(order, stream);
    struct run *run = length && !open.writes ? last_run(order, stream) : NULL;

    if (open.writes)
        share(order, stream, data, length, open, state == ORDER_BEHIND);
    order->streams[stream].placed += length;
    /* A write wakes its reader before it queues its signal, and the reader can be the faster. */
    if (run) {
        run->end = order->streams[stream].placed;
        order->streams[stream].write_is_late = state == ORDER_CAUGHT_UP;
    }
    while (order->first_open < order->count && order->runs[order->first_open].writes == 0)
        order->first_open++;
}

/* Places what need not wait for the pipe to be empty, and returns how much that was. */
static size_t place_ready(struct order *order, int stream, const char *data, size_t length,
                          enum order_state state)
{
    if (state == ORDER_BEHIND && length < MAX_HELD_BYTES)
        return 0;
    if (state == ORDER_BEHIND) {
        const char *newline = memrchr(data + length - MAX_HELD_BYTES, '\n', MAX_HELD_BYTES);

        length = newline ? (size_t)(newline + 1 - data) : length;
    }
    place(order, stream, data, length, state);
    return length;
}

void order_add_bytes(struct order *order, int stream, const char *data, size_t length,
                     enum order_state state)
{
    struct buffer *held = &order->streams[stream].held;

    if (held->length == 0) {
        size_t placed = place_ready(order, stream, data, length, state);

        data += placed;
        length -= placed;
    }
    if (length)
        buffer_append(held, data, length);
    if (held->length)
        buffer_drop_front(held, place_ready(order, stream, held->data, held->length, state));
    if (held->length == 0)
        buffer_free(held);
}

void order_add_turn(struct order *order, int stream, uint64_t end)
{
    last_run(order, stream)->end = end;
}

/* Past the runs come the bytes that have none. */
static struct run run_at(const struct order *order, const struct order_cursor *cursor)
{
    struct run run =
        cursor->run < order->count
            ? order->runs[cursor->run]
            : (struct run){.end = UINT64_MAX, .stream = (int)(cursor->run - order->count)};

    if (run.writes && !cursor->awaited[run.stream])
        run = (struct run){.end = UINT64_MAX, .stream = run.stream};
    run.end = MIN(run.end, cursor->totals[run.stream]);
    return run;
}

int order_next(const struct order *order, struct order_cursor *cursor, uint64_t *end)
{
    int stream = -1;

    for (; cursor->run < order->count + STREAM_COUNT; cursor->run++) {
        struct run run = run_at(order, cursor);

        if (run.end > cursor->offsets[run.stream]) {
            if (stream >= 0 && run.stream != stream)
                break;
            *end = stream < 0 ? run.end : MAX(*end, run.end);
            stream = run.stream;
        }
        if (run.writes)
            break;
    }
    return stream;
}

size_t order_held_bytes(const struct order *order)
{
    return order->capacity * sizeof(struct run) + order->streams[STREAM_STDOUT].held.capacity +
           order->streams[STREAM_STDERR].held.capacity;
}

void order_free(struct order *order)
{
    free(order->runs);
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        buffer_free(&order->streams[stream].held);
    *order = (struct order){0};
}
