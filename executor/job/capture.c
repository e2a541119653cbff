#include "executor/job/capture.h"

#include <string.h>

#include "lib/text.h"

#define FIRST_CAPACITY_BYTES 256
#define FLOOR_BYTES (16 * (size_t)KIB)

void capture_init(struct capture *capture, size_t limit)
{
    *capture = (struct capture){.limit = limit};
}

static size_t head_bytes(const struct capture *capture)
{
    return capture->limit / 2;
}

static size_t ring_bytes(const struct capture *capture)
{
    return capture->limit - head_bytes(capture);
}

/* Where the byte at `offset` is stored. *run is how many more follow it without a wrap. */
static char *locate(const struct capture *capture, uint64_t offset, size_t *run)
{
    size_t head = head_bytes(capture);
    size_t index = offset < head ? offset : head + (offset - head) % ring_bytes(capture);

    *run = capture->limit - index;
    return capture->data + index;
}

/* Nothing has wrapped while the capacity is below the limit, so the limit can still be lowered. */
static void grow(struct capture *capture, size_t extra)
{
    size_t capacity = MAX(capture->capacity * 2, FIRST_CAPACITY_BYTES);
    char *data;

    if (capture->capacity == capture->limit || capture->total + extra <= capture->capacity)
        return;
    capacity = MIN(MAX(capacity, capture->total + extra), capture->limit);
    data = realloc(capture->data, capacity);
    if (data) {
        capture->data = data;
        capture->capacity = capacity;
    } else {
        capture->limit = capture->capacity;
    }
}

void capture_append(struct capture *capture, const char *data, size_t length)
{
    grow(capture, length);
    while (length && capture->limit) {
        size_t run;
        char *to = locate(capture, capture->total, &run);

        if (capture->total >= head_bytes(capture) && length > ring_bytes(capture)) {
            run = length - ring_bytes(capture); /* these would only be overwritten */
        } else {
            run = MIN(run, length);
            memcpy(to, data, run);
        }
        capture->total += run;
        data += run;
        length -= run;
    }
    capture->total += length;
}

void capture_stop_growing(struct capture *capture)
{
    capture->limit = MIN(capture->limit, MAX(capture->capacity, FLOOR_BYTES));
}

void capture_free(struct capture *capture)
{
    free(capture->data);
    *capture = (struct capture){0};
}

void capture_copy_range(const struct capture *capture, uint64_t from, uint64_t to,
                        struct buffer *out)
{
    while (from < to) {
        size_t run;
        const char *data = locate(capture, from, &run);

        run = MIN(run, to - from);
        buffer_append(out, data, run);
        from += run;
    }
}

/* The offsets that are no longer kept, widened to whole characters. Empty if all is kept. */
struct gap {
    uint64_t from, to;
};

static struct gap find_gap(const struct capture *capture, bool whole_characters)
{
    struct gap gap = {head_bytes(capture), capture->total - ring_bytes(capture)};
    size_t run;

    if (capture->total <= capture->limit)
        return (struct gap){capture->total, capture->total};
    if (!whole_characters)
        return gap;
    gap.from = utf8_whole_length(capture->data, gap.from);
    for (int i = 1; i < UTF8_MAX_BYTES && gap.to < capture->total; i++)
        gap.to += (*locate(capture, gap.to, &run) & 0xc0) == 0x80;
    return gap;
}

static void copy_around(const struct capture *capture, struct gap gap, struct kept *kept)
{
    buffer_truncate(&kept->bytes, 0);
    capture_copy_range(capture, 0, gap.from, &kept->bytes);
    kept->seam = kept->bytes.length;
    kept->dropped = gap.to - gap.from;
    capture_copy_range(capture, gap.to, capture->total, &kept->bytes);
}

void capture_copy(const struct capture *capture, struct kept *kept)
{
    struct gap exact = find_gap(capture, false);

    *kept = (struct kept){0};
    copy_around(capture, find_gap(capture, true), kept);
    if (kept->dropped != exact.to - exact.from &&
        !utf8_is_text(kept->bytes.data, kept->bytes.length))
        copy_around(capture, exact, kept);
}

uint64_t capture_read(const struct capture *capture, uint64_t offset, size_t max_bytes, bool ended,
                      struct buffer *out)
{
    struct gap gap = find_gap(capture, true);
    uint64_t oldest_in_ring = find_gap(capture, false).to;
    size_t start = out->length;
    uint64_t end, stop;

    offset = MIN(offset, capture->total);
    if (offset >= gap.from && offset < oldest_in_ring)
        offset = gap.to;
    end = offset < gap.from ? gap.from : capture->total;
    stop = MIN(end, offset + MAX(max_bytes, UTF8_MAX_BYTES));
    capture_copy_range(capture, offset, stop, out);
    if (out->length > start && (stop < end || (stop == capture->total && !ended)))
        buffer_truncate(out, start + utf8_whole_length(out->data + start, out->length - start));
    return offset;
}
