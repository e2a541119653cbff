/* lib/grep.c, against random streams whose lines are known. */
#include "lib/grep.h"
#include "tests/unit/unit.h"

#define ROUNDS 2000
#define MAX_LINES 30

struct seen {
    struct grep grep;
    struct buffer text;
    size_t matches;
    int64_t match_offset;
};

static void describe(struct buffer *out, const struct grep_line *line)
{
    buffer_printf(out, "%s%d@%d%c", line->starts_group ? "--" : "", (int)line->number,
                  (int)line->offset, line->matches ? ':' : '-');
    buffer_append(out, line->text.data, line->text.length);
    buffer_append_byte(out, '\n');
}

static void see(struct grep *grep, const struct grep_line *line)
{
    struct seen *seen = CONTAINER_OF(grep, struct seen, grep);

    assert_true(line->text.length <= grep->piece_bytes);
    describe(&seen->text, line);
    seen->matches += line->matches;
    seen->match_offset = line->matches ? line->offset : seen->match_offset;
}

/* Feeds the stream in chunks of random sizes. The caller frees seen->text. */
static void search(struct seen *seen, const char *pattern, const struct buffer *stream)
{
    seen->grep.show = see;
    assert_int_equal(grep_init(&seen->grep, pattern, false, &(struct error){0}), 0);
    for (size_t at = 0, step; at < stream->length; at += step) {
        step = 1 + chance_below(MIN(stream->length - at, 40));
        grep_feed(&seen->grep, (int64_t)at, stream->data + at, step);
    }
    grep_finish(&seen->grep);
    grep_free(&seen->grep);
}

static void add_random_line(struct buffer *stream, struct grep_line *line)
{
    static const char *const escapes[] = {"\033[1;31m",  "\033[K",           "\033(B",
                                          "\033]0;ab\a", "\033]8;;ab\033\\", "\0337"};

    line->offset = (int64_t)stream->length;
    for (size_t count = 1 + chance_below(6); count > 0; count--) {
        char byte = "aabb \0\xff"[chance_below(7)];

        if (chance_below(3) == 0)
            buffer_append_string(stream, escapes[chance_below(ARRAY_LENGTH(escapes))]);
        buffer_append_byte(stream, byte);
        buffer_append_byte(&line->text, byte);
    }
    buffer_append_string(stream, (const char *[]){"", "\r", "\033]never closed"}[chance_below(3)]);
    line->matches =
        line->text.length >= 2 && !memcmp(line->text.data + line->text.length - 2, "ab", 2);
}

static void matches_and_context_survive_any_chunks_escapes_and_bytes(void **state)
{
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        CLEANUP_BUFFER struct buffer stream = {0}, expected = {0};
        struct grep_line lines[MAX_LINES] = {0};
        int count = (int)chance_below(MAX_LINES), context = (int)chance_below(4), last = -1;
        struct seen seen = {.grep = {.context = context, .piece_bytes = 64}};

        for (int i = 0; i < count; i++) {
            add_random_line(&stream, &lines[i]);
            buffer_append_string(&stream, i + 1 < count || chance_below(2) ? "\n" : "");
        }
        for (int i = 0; i < count; i++) {
            bool wanted = false;

            for (int near = MAX(i - context, 0); near <= MIN(i + context, count - 1); near++)
                wanted |= lines[near].matches;
            lines[i].number = i + 1;
            lines[i].starts_group = context && last >= 0 && last + 1 < i;
            if (wanted) {
                describe(&expected, &lines[i]);
                last = i;
            }
            buffer_free(&lines[i].text);
        }
        search(&seen, "ab$", &stream);
        assert_int_equal(seen.text.length, expected.length);
        assert_memory_equal(buffer_string(&seen.text), buffer_string(&expected), expected.length);
        buffer_free(&seen.text);
    }
}

static void a_word_anywhere_in_a_long_line_is_found_once_and_anchors_hold(void **state)
{
    (void)state;
    for (int before = 0; before < 300; before++) {
        CLEANUP_BUFFER struct buffer stream = {0};
        struct seen word = {.grep = {.context = before % 2, .piece_bytes = 32}}, ends = word;

        buffer_printf(&stream, "<%*sword%*s>\n", before, "", (int)chance_below(100), "");
        search(&word, chance_below(2) ? "word" : ".*w.rd", &stream);
        assert_int_equal(word.matches, 1);
        assert_in_range(before + 1 - word.match_offset, 0, 32 - strlen("word"));
        search(&ends, "^[^<]|[^>]$", &stream);
        assert_int_equal(ends.matches, 0);
        buffer_free(&word.text);
    }
}

static void a_gap_ends_the_line(void **state)
{
    struct seen seen = {.grep = {.show = see, .piece_bytes = 64}};

    (void)state;
    assert_int_equal(grep_init(&seen.grep, "^(A|B|AB)$", true, &(struct error){0}), 0);
    grep_feed(&seen.grep, 0, "a\033[", 3);
    grep_feed(&seen.grep, 100, "b\nc", 3);
    assert_string_equal(seen.text.data, "1@0:a\n1@100:b\n");
    assert_int_equal(grep_position(&seen.grep), 102);
    grep_free(&seen.grep);
    buffer_free(&seen.text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_and_context_survive_any_chunks_escapes_and_bytes),
        cmocka_unit_test(a_word_anywhere_in_a_long_line_is_found_once_and_anchors_hold),
        cmocka_unit_test(a_gap_ends_the_line),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
