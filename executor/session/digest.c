#include "executor/session/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "executor/session/clean.h"
#include "lib/alloc.h"
#include "lib/text.h"

/* One stream's text. */
struct part {
    struct buffer text;
    size_t seam; /* where in `text` the dropped bytes belong */
    uint64_t dropped;
    size_t chars;
    size_t chars_before_seam, chars_after_seam; /* both are `chars` if no byte was dropped */
    size_t head_end, tail_start;                /* the text between these is left out */
    size_t omitted_chars;
    bool needs_marker;
    size_t appended;
};

/* A stream's turn, which lasts until that offset in its text. */
struct turn {
    int stream;
    size_t end;
};

struct digest {
    struct part parts[STREAM_COUNT];
    struct turn *turns;
    size_t count;
    struct turn *last_with_text;
};

/* The other stream's text starts a new line. */
static void add_turn(struct digest *digest, int stream, const char *data, size_t length)
{
    struct buffer *text = &digest->parts[stream].text, *other = &digest->parts[!stream].text;
    struct turn *turn = &digest->turns[digest->count++], *last = digest->last_with_text;
    size_t before = text->length;

    clean_append(text, data, length);
    *turn = (struct turn){stream, text->length};
    if (text->length == before)
        return;
    if (last && last->stream != stream && other->data[other->length - 1] != '\n') {
        buffer_append_byte(other, '\n');
        last->end = other->length;
    }
    digest->last_with_text = turn;
}

/* Where the byte at that offset of the stream is kept, or would have been. */
static size_t kept_index(const struct kept *kept, uint64_t offset)
{
    return offset <= kept->seam ? offset : MAX(offset, kept->seam + kept->dropped) - kept->dropped;
}

/* Cleans a stream between two offsets, and on to the end of a character. Returns where it ended. */
static uint64_t add_range(struct digest *digest, int stream, const struct kept *kept, uint64_t from,
                          uint64_t to)
{
    const char *data = buffer_string(&kept->bytes);
    size_t start = kept_index(kept, from);

    if (to > kept->seam)
        to = MAX(to, kept->seam + kept->dropped);
    for (int i = 1; i < UTF8_MAX_BYTES && to != kept->seam; i++)
        to += (data[kept_index(kept, to)] & 0xc0) == 0x80;
    if (kept->dropped && from <= kept->seam && to > kept->seam) {
        add_turn(digest, stream, data + start, kept->seam - start);
        digest->parts[stream].seam = digest->parts[stream].text.length;
        start = kept->seam;
    }
    add_turn(digest, stream, data + start, kept_index(kept, to) - start);
    return to;
}

static void part_count(struct part *part)
{
    part->chars = utf8_count(part->text.data, part->text.length);
    part->chars_before_seam = part->chars_after_seam = part->chars;
    if (part->dropped) {
        part->chars_before_seam = utf8_count(part->text.data, part->seam);
        part->chars_after_seam = part->chars - part->chars_before_seam;
    }
}

static void digest_clean(struct digest *digest, const struct kept streams[STREAM_COUNT],
                         const struct order *order)
{
    struct order_cursor cursor = {0};
    uint64_t end;

    for (int i = 0; i < STREAM_COUNT; i++) {
        digest->parts[i].dropped = streams[i].dropped;
        cursor.totals[i] = streams[i].bytes.length + streams[i].dropped;
    }
    for (int i; (i = order_next(order, &cursor, &end)) >= 0;)
        cursor.offsets[i] = add_range(digest, i, &streams[i], cursor.offsets[i], end);
    for (int i = 0; i < STREAM_COUNT; i++)
        part_count(&digest->parts[i]);
}

struct marker {
    char text[96];
};

static struct marker marker_for(size_t chars, uint64_t bytes)
{
    char cut[40] = "", dropped[32] = "";
    struct marker marker;

    if (chars)
        snprintf(cut, sizeof(cut), "%zu characters%s", chars, bytes ? " and " : "");
    if (bytes)
        snprintf(dropped, sizeof(dropped), "%" PRIu64 " bytes", bytes);
    snprintf(marker.text, sizeof(marker.text), "\n[... %s%s omitted ...]\n", cut, dropped);
    return marker;
}

static size_t longest_marker(const struct part *part)
{
    return strlen(marker_for(part->chars, part->dropped).text);
}

static size_t part_wanted(const struct part *part)
{
    return part->chars + (part->dropped ? longest_marker(part) : 0);
}

/* Where the last `chars` characters begin. */
static size_t tail_offset(const struct buffer *text, size_t chars)
{
    size_t at = text->length;

    while (chars && at)
        chars -= (text->data[--at] & 0xc0) != 0x80;
    return at;
}

static void part_cut(struct part *part, size_t share)
{
    size_t room, head, tail;

    part->head_end = part->tail_start = part->text.length;
    part->needs_marker = part->dropped || part->chars > share;
    if (!part->needs_marker)
        return;
    room = share - MIN(share, longest_marker(part));
    tail = MIN(room - MIN(room / 2, part->chars_before_seam), part->chars_after_seam);
    head = MIN(room - tail, part->chars_before_seam);
    part->head_end = utf8_offset(part->text.data, part->text.length, head);
    part->tail_start = tail_offset(&part->text, tail);
    part->omitted_chars = part->chars - head - tail;
}

static void append_until(struct buffer *out, struct part *part, size_t end)
{
    if (end <= part->appended)
        return;
    buffer_append(out, part->text.data + part->appended, end - part->appended);
    part->appended = end;
}

static void append_turn(struct buffer *out, struct part *part, size_t end)
{
    if (part->needs_marker && end >= part->head_end) {
        append_until(out, part, part->head_end);
        buffer_append_string(out, marker_for(part->omitted_chars, part->dropped).text);
        part->appended = part->tail_start;
        part->needs_marker = false;
    }
    append_until(out, part, end);
}

void digest_append(struct buffer *out, const struct kept streams[STREAM_COUNT],
                   const struct order *order, size_t max_chars)
{
    /* Each stream has a turn for each run, one for its seam, and one for bytes without a run. */
    struct digest digest = {.turns = xcalloc(order->count + 2 * STREAM_COUNT, sizeof(struct turn))};
    struct part *first = &digest.parts[STREAM_STDOUT], *second = &digest.parts[STREAM_STDERR];
    size_t second_share;

    digest_clean(&digest, streams, order);
    second_share = max_chars - MIN(part_wanted(first), max_chars / 2);
    second_share = MIN(second_share, part_wanted(second));
    part_cut(first, max_chars - second_share);
    part_cut(second, second_share);
    for (size_t i = 0; i < digest.count; i++)
        append_turn(out, &digest.parts[digest.turns[i].stream], digest.turns[i].end);
    buffer_free(&first->text);
    buffer_free(&second->text);
    free(digest.turns);
}
