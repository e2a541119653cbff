/* Whatever a job writes, and however it is cut, a model gets plain text of bounded length. */
#include "executor/session/clean.h"
#include "executor/session/digest.h"
#include "lib/text.h"
#include "tests/fuzz/fuzz.h"

#define EARLIER_TEXT "earlier\ntext"
/* Enough for the markers that say what was left out. */
#define MIN_RESULT_CHARS 300
/* A character and a backspace can become a mark. */
#define MAX_GROWTH (sizeof(" [overwritten 1 time]") / 2)

static bool is_clean(const char *data, size_t length)
{
    for (size_t at = 0, step; at < length; at += step) {
        uint32_t code = 0;

        step = utf8_decode(data + at, length - at, &code);
        if (step == 0 || (code < ' ' && code != '\n' && code != '\t') ||
            (code >= 0x7f && code < 0xa0))
            return false;
    }
    return true;
}

static void check_cleaner(const char *data, size_t length)
{
    CLEANUP_BUFFER struct buffer alone = {0};
    CLEANUP_BUFFER struct buffer after = {0};

    clean_append(&alone, data, length);
    REQUIRE(is_clean(alone.data, alone.length));
    REQUIRE(alone.length <= length * MAX_GROWTH);
    if (is_clean(data, length))
        REQUIRE(alone.length == length && memcmp(buffer_string(&alone), data, length) == 0);

    /* No escape sequence reaches back into what the buffer held. */
    buffer_append_string(&after, EARLIER_TEXT);
    clean_append(&after, data, length);
    REQUIRE(strncmp(after.data, EARLIER_TEXT, strlen(EARLIER_TEXT)) == 0);
    REQUIRE(strcmp(after.data + strlen(EARLIER_TEXT), buffer_string(&alone)) == 0);
}

/* Captures the stream in pieces, and checks that exactly its head and tail are kept. */
static void keep(const char *data, size_t length, size_t limit, size_t piece, struct kept *kept)
{
    struct capture capture;

    capture_init(&capture, limit);
    for (size_t at = 0; at < length; at += piece)
        capture_append(&capture, data + at, MIN(piece, length - at));
    capture_copy(&capture, limit, kept);
    capture_free(&capture);

    const char *bytes = buffer_string(&kept->bytes);
    size_t tail = kept->bytes.length - kept->seam;

    REQUIRE(kept->bytes.length <= limit && kept->bytes.length + kept->dropped == length);
    REQUIRE(length > limit || kept->dropped == 0);
    REQUIRE(memcmp(bytes, data, kept->seam) == 0);
    REQUIRE(memcmp(bytes + kept->seam, data + length - tail, tail) == 0);
}

/* Takes the bytes of both streams in turns, with writes and states that the output itself picks. */
static void interleave(struct order *order, const char *output, size_t split, size_t length)
{
    size_t at[] = {0, split}, ends[] = {split, length};

    for (size_t i = 0; i < length; i++) {
        unsigned pick = (uint8_t)output[i], stream = pick & 1;
        size_t bytes = MIN(pick >> 4, ends[stream] - at[stream]);

        if (pick & 2) {
            order_add_write(order, (int)stream);
            continue;
        }
        order_add_bytes(order, (int)stream, output + at[stream], bytes, (pick >> 2 & 3) % 3);
        at[stream] += bytes;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct {
        uint8_t limit, piece, chars, split;
    } choice;
    CLEANUP_BUFFER struct buffer text = {0};
    struct kept streams[2] = {0};
    struct order order = {0};

    check_cleaner((const char *)data, size);
    if (size < sizeof(choice))
        return 0;
    memcpy(&choice, data, sizeof(choice));
    const char *output = (const char *)data + sizeof(choice);
    size_t length = size - sizeof(choice);
    size_t split = length * choice.split / UINT8_MAX;
    size_t max_chars = MIN_RESULT_CHARS + choice.chars;

    keep(output, split, choice.limit * 7U, choice.piece + 1U, &streams[0]);
    keep(output + split, length - split, choice.limit * 7U, choice.piece + 1U, &streams[1]);
    interleave(&order, output, split, length);
    digest_append(&text, streams, &order, max_chars);
    order_free(&order);
    REQUIRE(is_clean(text.data, text.length));
    REQUIRE(utf8_count(buffer_string(&text), text.length) <= max_chars);
    buffer_free(&streams[0].bytes);
    buffer_free(&streams[1].bytes);
    return 0;
}
