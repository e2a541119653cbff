#include "executor/job/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "executor/job/clean.h"
#include "lib/text.h"

struct part {
    struct buffer text;
    size_t chars;
    size_t chars_before_seam, chars_after_seam; /* both are `chars` if no byte was dropped */
    uint64_t dropped;
};

static void part_clean(struct part *part, const struct kept *kept)
{
    const char *data = buffer_string(&kept->bytes);
    size_t seam = kept->dropped ? kept->seam : kept->bytes.length;

    *part = (struct part){.dropped = kept->dropped};
    clean_append(&part->text, data, seam);
    part->chars_before_seam = utf8_count(part->text.data, part->text.length);
    part->chars = part->chars_after_seam = part->chars_before_seam;
    if (kept->dropped) {
        size_t before = part->text.length;

        clean_append(&part->text, data + seam, kept->bytes.length - seam);
        part->chars_after_seam =
            utf8_count(buffer_string(&part->text) + before, part->text.length - before);
        part->chars += part->chars_after_seam;
    }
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

static void part_append(struct buffer *out, const struct part *part, size_t share)
{
    const char *text = buffer_string(&part->text);
    size_t room, head, tail, from;

    out->failed |= part->text.failed;
    if (!part->dropped && part->chars <= share) {
        buffer_append(out, text, part->text.length);
        return;
    }
    room = share - MIN(share, longest_marker(part));
    tail = MIN(room - MIN(room / 2, part->chars_before_seam), part->chars_after_seam);
    head = MIN(room - tail, part->chars_before_seam);
    from = tail_offset(&part->text, tail);
    buffer_append(out, text, utf8_offset(text, part->text.length, head));
    buffer_append_string(out, marker_for(part->chars - head - tail, part->dropped).text);
    buffer_append(out, text + from, part->text.length - from);
}

void digest_append(struct buffer *out, const struct kept streams[2], size_t max_chars)
{
    struct part first, second;
    size_t second_share;
    bool separate;

    part_clean(&first, &streams[0]);
    part_clean(&second, &streams[1]);
    separate = first.chars && second.chars && first.text.data[first.text.length - 1] != '\n';
    max_chars -= MIN(max_chars, separate);
    second_share = max_chars - MIN(part_wanted(&first), max_chars / 2);
    second_share = MIN(second_share, part_wanted(&second));
    part_append(out, &first, max_chars - second_share);
    if (separate)
        buffer_append_byte(out, '\n');
    part_append(out, &second, second_share);
    buffer_free(&first.text);
    buffer_free(&second.text);
}
