#include "tests/unit/unit.h"

#include "executor/session/digest.h"
#include "lib/text.h"

#define ROUNDS 2000

static void fill_with_text(struct buffer *text, size_t characters)
{
    static const char *const pieces[] = {"a", "\n", "é", "€", "😀"};

    while (characters--)
        buffer_append_string(text, pieces[chance_below(ARRAY_LENGTH(pieces))]);
}

static void feed_in_pieces(struct capture *capture, const struct buffer *written)
{
    for (size_t at = 0, step; at < written->length; at += step) {
        step = 1 + chance_below(written->length - at);
        capture_append(capture, written->data + at, step);
    }
}

static void assert_head_and_tail(const struct kept *kept, const struct buffer *written)
{
    const char *all = buffer_string(written), *bytes = buffer_string(&kept->bytes);

    assert_int_equal(kept->bytes.length + kept->dropped, written->length);
    assert_memory_equal(bytes, all, kept->seam);
    assert_memory_equal(bytes + kept->seam, all + kept->seam + kept->dropped,
                        kept->bytes.length - kept->seam);
}

static void binary_output_keeps_exactly_its_limit(void **state)
{
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        CLEANUP_BUFFER struct buffer written = {0};
        size_t limit = 2 + chance_below(600);
        struct capture capture;
        struct kept kept;

        buffer_append_byte(&written, '\0');
        for (size_t left = chance_below(2000); left > 0; left--)
            buffer_append_byte(&written, (char)chance_below(256));
        capture_init(&capture, limit);
        feed_in_pieces(&capture, &written);
        capture_copy(&capture, UINT64_MAX, &kept);
        assert_head_and_tail(&kept, &written);
        assert_int_equal(kept.bytes.length, MIN(limit, written.length));
        assert_true(capture.capacity <= limit * 3 / 2);
        buffer_free(&kept.bytes);
        capture_free(&capture);
    }
}

static void assert_pages_are_whole(struct capture *capture, const struct buffer *written)
{
    for (uint64_t offset = 0; offset < written->length;) {
        CLEANUP_BUFFER struct buffer page = {0};
        uint64_t found = capture_read(capture, offset, chance_below(20), true, &page);

        assert_true(found >= offset && found + page.length > offset);
        assert_true(utf8_is_text(page.data, page.length));
        assert_memory_equal(buffer_string(&page), buffer_string(written) + found, page.length);
        offset = found + page.length;
    }
}

static void text_is_only_ever_cut_between_characters(void **state)
{
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        CLEANUP_BUFFER struct buffer written = {0};
        struct capture capture;
        struct kept kept;

        fill_with_text(&written, chance_below(300));
        capture_init(&capture, chance_below(300));
        feed_in_pieces(&capture, &written);
        capture_copy(&capture, UINT64_MAX, &kept);
        assert_head_and_tail(&kept, &written);
        assert_true(utf8_is_text(kept.bytes.data, kept.bytes.length));
        assert_pages_are_whole(&capture, &written);
        buffer_free(&kept.bytes);
        capture_free(&capture);
    }
}

static void half_a_character_is_held_back_until_the_end(void **state)
{
    CLEANUP_BUFFER struct buffer early = {0};
    CLEANUP_BUFFER struct buffer late = {0};
    struct capture capture;

    (void)state;
    capture_init(&capture, 100);
    capture_append(&capture, "a\xe2\x82", 3);
    capture_read(&capture, 0, 100, false, &early);
    capture_read(&capture, 0, 100, true, &late);
    assert_string_equal(buffer_string(&early), "a");
    assert_string_equal(buffer_string(&late), "a\xe2\x82");
    capture_free(&capture);
}

static void digest_fits_its_limit_and_ends_as_stderr_does(void **state)
{
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        CLEANUP_BUFFER struct buffer text = {0};
        size_t max_chars = 200 + chance_below(400);
        struct kept streams[2];

        for (int i = 0; i < 2; i++) {
            CLEANUP_BUFFER struct buffer written = {0};
            struct capture capture;

            fill_with_text(&written, chance_below(600));
            buffer_append_string(&written, i ? "<err>" : "<out>");
            capture_init(&capture, 20 + chance_below(2000));
            feed_in_pieces(&capture, &written);
            capture_copy(&capture, UINT64_MAX, &streams[i]);
            capture_free(&capture);
        }
        digest_append(&text, streams, &(struct order){0}, max_chars);
        assert_true(utf8_is_text(text.data, text.length));
        assert_true(utf8_count(text.data, text.length) <= max_chars);
        assert_non_null(strstr(buffer_string(&text), "<out>\n"));
        assert_string_equal(buffer_string(&text) + text.length - 5, "<err>");
        buffer_free(&streams[0].bytes);
        buffer_free(&streams[1].bytes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(binary_output_keeps_exactly_its_limit),
        cmocka_unit_test(text_is_only_ever_cut_between_characters),
        cmocka_unit_test(half_a_character_is_held_back_until_the_end),
        cmocka_unit_test(digest_fits_its_limit_and_ends_as_stderr_does),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
