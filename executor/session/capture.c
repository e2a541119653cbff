#include "executor/session/capture.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/alloc.h"
#include "lib/io.h"
#include "lib/text.h"

void capture_init(struct capture *capture, uint64_t limit)
{
    *capture = (struct capture){.limit = limit, .fd = -1};
}

/* Where the byte at `offset` is stored, and as many of `length` as follow it without a wrap. */
static struct range locate(const struct capture *capture, uint64_t offset, uint64_t length)
{
    uint64_t head = capture->limit / 2;
    uint64_t index = offset < head ? offset : head + (offset - head) % (capture->limit - head);

    return (struct range){index, MIN(index + length, capture->limit)};
}

static bool is_empty(struct range range)
{
    return range.from >= range.to;
}

static struct range span_both(struct range a, struct range b)
{
    if (is_empty(a) || is_empty(b))
        return is_empty(a) ? b : a;
    return (struct range){MIN(a.from, b.from), MAX(a.to, b.to)};
}

static struct range middle_of(uint64_t total, uint64_t kept)
{
    return total > kept ? (struct range){kept / 2, total - (kept - kept / 2)} : (struct range){0};
}

/* What is left out when at most `max_bytes` are wanted. If nothing is, it lies at the end. */
static struct range find_gap(const struct capture *capture, uint64_t max_bytes)
{
    struct range gap = span_both(middle_of(capture->total + capture->pending, capture->limit),
                                 span_both(capture->lost, middle_of(capture->total, max_bytes)));

    return is_empty(gap) ? (struct range){capture->total, capture->total} : gap;
}

struct range capture_gap(const struct capture *capture)
{
    return find_gap(capture, UINT64_MAX);
}

static void store(struct capture *capture, uint64_t offset, const char *data, size_t length)
{
    if (capture->capacity < MIN(offset + length, capture->limit)) {
        capture->capacity = MAX(MIN(offset + length, capture->limit), capture->capacity * 3 / 2);
        capture->data = xreallocarray(capture->data, capture->capacity, 1);
    }
    for (size_t done = 0; done < length && capture->limit;) {
        struct range place = locate(capture, offset + done, length - done);

        memcpy(capture->data + place.from, data + done, place.to - place.from);
        done += place.to - place.from;
    }
}

void capture_append(struct capture *capture, const char *data, size_t length)
{
    store(capture, capture->total, data, length);
    capture->total += length;
}

struct range capture_begin_write(struct capture *capture, size_t length)
{
    struct range place = locate(capture, capture->total, length);
    struct stat file;

    /* If the file was truncated, this write may leave a hole, which would read as zeros. */
    if (fstat(capture->fd, &file) == 0 &&
        (uint64_t)file.st_size < MIN(capture->total, capture->limit))
        capture->lost =
            span_both(capture->lost, (struct range){(uint64_t)file.st_size, capture->total});
    capture->pending = place.to - place.from;
    return place;
}

void capture_end_write(struct capture *capture, size_t written)
{
    capture->pending = 0;
    capture->total += written;
}

/* If the file cannot be read, the range is lost from then on, and nothing is appended. */
static bool copy_range(struct capture *capture, struct range range, struct buffer *out)
{
    bool opens = capture->in_file && capture->fd < 0 && !is_empty(range);
    CLEANUP_CLOSE int opened = opens ? open(capture->name, O_RDONLY | O_CLOEXEC) : -1;
    size_t start = out->length;

    for (uint64_t at = range.from; at < range.to;) {
        struct range place = locate(capture, at, range.to - at);
        size_t length = place.to - place.from;
        char *room = buffer_reserve(out, length);
        ssize_t got = (ssize_t)length;

        if (capture->in_file)
            got = pread(opens ? opened : capture->fd, room, length, (off_t)place.from);
        else
            memcpy(room, capture->data + place.from, length);
        if (got <= 0) {
            capture->lost = span_both(capture->lost, range);
            buffer_truncate(out, start);
            return false;
        }
        buffer_commit(out, (size_t)got);
        at += (size_t)got;
    }
    return true;
}

int capture_move_to_file(struct capture *capture, int fd)
{
    int result = io_write_all(fd, capture->data, MIN(capture->total, capture->limit));

    if (result < 0)
        return result;
    capture_free(capture);
    capture->in_file = true;
    capture->fd = fd;
    return 0;
}

/* Returns the gap that it has copied around. */
static struct range copy_around(struct capture *capture, uint64_t max_bytes, struct buffer *out)
{
    struct range gap;

    do {
        gap = find_gap(capture, max_bytes);
        buffer_truncate(out, 0);
    } while (!copy_range(capture, (struct range){0, gap.from}, out) ||
             !copy_range(capture, (struct range){gap.to, capture->total}, out));
    return gap;
}

void capture_move_to_memory(struct capture *capture, uint64_t limit)
{
    CLEANUP_BUFFER struct buffer kept = {0};
    struct range gap = copy_around(capture, MIN(limit, capture->limit), &kept);

    capture_free(capture);
    capture->limit = MIN(limit, capture->limit);
    capture->pending = 0;
    capture->lost = is_empty(gap) ? (struct range){0} : gap;
    capture->capacity = MIN(capture->total, capture->limit);
    capture->data = xcalloc(capture->capacity, 1);
    store(capture, 0, kept.data, gap.from);
    store(capture, gap.to, buffer_string(&kept) + gap.from, kept.length - gap.from);
}

void capture_free(struct capture *capture)
{
    free(capture->data);
    capture->data = NULL;
    capture->capacity = 0;
    capture->in_file = false;
    fd_close(&capture->fd);
}

/* The bytes at the start of `data` that belong to a character which began before it. */
static size_t count_trailers(const char *data, size_t length)
{
    size_t count = 0;

    while (count < MIN(length, UTF8_MAX_BYTES - 1) && (data[count] & 0xc0) == 0x80)
        count++;
    return count;
}

void capture_copy(struct capture *capture, uint64_t max_bytes, struct kept *kept)
{
    struct buffer bytes = {0};
    struct range gap = copy_around(capture, max_bytes, &bytes);
    const char *data = buffer_string(&bytes);
    size_t head = utf8_whole_length(data, gap.from);
    size_t tail = gap.from + count_trailers(data + gap.from, bytes.length - gap.from);

    *kept = (struct kept){bytes, gap.from, gap.to - gap.from};
    if (is_empty(gap) || head == tail || !utf8_is_text(data, head) ||
        !utf8_is_text(data + tail, bytes.length - tail))
        return;
    memmove(bytes.data + head, data + tail, bytes.length - tail);
    buffer_truncate(&kept->bytes, bytes.length - (tail - head));
    kept->seam = head;
    kept->dropped += tail - head;
}

/* The gap, widened to whole characters. */
static struct range widen(struct capture *capture, struct range gap)
{
    CLEANUP_BUFFER struct buffer before = {0};
    CLEANUP_BUFFER struct buffer after = {0};

    if (is_empty(gap))
        return gap;
    copy_range(capture, (struct range){gap.from - MIN(gap.from, UTF8_MAX_BYTES), gap.from},
               &before);
    copy_range(capture, (struct range){gap.to, MIN(gap.to + UTF8_MAX_BYTES, capture->total)},
               &after);
    return (struct range){gap.from - before.length + utf8_whole_length(before.data, before.length),
                          gap.to + count_trailers(after.data, after.length)};
}

uint64_t capture_read(struct capture *capture, uint64_t offset, size_t max_bytes, bool ended,
                      struct buffer *out)
{
    size_t start = out->length;
    uint64_t end, stop;

    offset = MIN(offset, capture->total);
    do {
        struct range exact = capture_gap(capture), gap = widen(capture, exact);

        if (offset >= gap.from && offset < exact.to)
            offset = gap.to;
        end = offset < gap.from ? gap.from : capture->total;
        stop = MIN(end, offset + MAX(max_bytes, UTF8_MAX_BYTES));
    } while (!copy_range(capture, (struct range){offset, stop}, out));
    if (out->length > start && (stop < end || (stop == capture->total && !ended)))
        buffer_truncate(out, start + utf8_whole_length(out->data + start, out->length - start));
    return offset;
}
