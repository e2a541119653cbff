#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "executor/liveness/novelty.h"

#define WRITES_MAX 6

static enum novelty_grade feed(struct novelty *novelty, const char *text)
{
    return novelty_feed(novelty, 0, text, strlen(text));
}

static void the_last_write_gets_its_grade(void **state)
{
    static const struct {
        const char *name;
        enum novelty_grade grade;
        const char *writes[WRITES_MAX];
    } rows[] = {
        {"a new line", OUTPUT_NEW, {"one\n", "two\n"}},
        {"the same line", OUTPUT_REPEATED, {"one\n", "one\n"}},
        {"the same but for numbers", OUTPUT_REPEATED, {"try  9 at 1.5\n", "try 10 at 12.25\n"}},
        {"a cycle of lines", OUTPUT_REPEATED, {"a\n", "b\n", "a\n"}},
        {"a terminal's line ends", OUTPUT_REPEATED, {"one\r\n", "one\r\n", "one\r\n"}},
        {"a line that starts with a return", OUTPUT_REPEATED, {"\rone\n", "\rone\n", "\rone\n"}},
        {"blank lines", OUTPUT_REPEATED, {"\n", "\n"}},
        {"dots", OUTPUT_NEW, {".", ".", "."}},
        {"a spinner", OUTPUT_REDRAWN, {"\r-", "\r+", "\r-"}},
        {"a spinner that returns last", OUTPUT_REDRAWN, {"-\r", "+\r", "-\r"}},
        {"a spinner on backspaces", OUTPUT_REDRAWN, {"wait -", "\b+", "\b-", "\b+"}},
        {"a spinner that leaves dots", OUTPUT_NEW, {"-", "\b.-", "\b.-", "\b.-"}},
        {"a coloured spinner",
         OUTPUT_REDRAWN,
         {"\033[1G\033[31m-", "\033[1G+", "\033[1G\033[32m-"}},
        {"a spinner on two lines",
         OUTPUT_REDRAWN,
         {"\033[2A-\nb\n", "\033[2A+\nb\n", "\033[2A-\nb\n"}},
        {"a screen redrawn", OUTPUT_REDRAWN, {"\033[H\033[2Ja\nb\n", "\033[H\033[2Ja\nb\n"}},
        {"lines after a clear", OUTPUT_NEW, {"\033[H\033[2J", "same\n", "same\n"}},
        {"a window title", OUTPUT_REDRAWN, {"\033]0;one\a", "\033]0;two\a"}},
        {"a progress bar", OUTPUT_NEW, {"\r 10%", "\r 20%"}},
        {"the next file's bar", OUTPUT_NEW, {"\r 10%", "\r 20%", "\n", "\r 10%"}},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        struct novelty novelty = {0};
        enum novelty_grade grade = OUTPUT_NEW;

        for (const char *const *write = rows[i].writes; *write; write++)
            grade = feed(&novelty, *write);
        if (grade != rows[i].grade)
            fail_msg("%s: graded %d", rows[i].name, grade);
    }
}

static void a_spinner_is_one_even_byte_by_byte(void **state)
{
    static const char turn[] = "\033[2K\r\xe2\xa0\x8b wait\033[2K\r\xe2\xa0\x99 wait";
    struct novelty novelty = {0};

    (void)state;
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < strlen(turn); i++) {
            enum novelty_grade grade = novelty_feed(&novelty, 0, &turn[i], 1);

            if (round > 0)
                assert_int_equal(grade, OUTPUT_REDRAWN);
        }
    }
}

static void a_flood_passes_as_new_until_the_budget_is_renewed(void **state)
{
    struct novelty novelty = {0};

    (void)state;
    feed(&novelty, "y\n");
    for (int i = 1; i < NOVELTY_BUDGET_BYTES / 2; i++)
        assert_int_equal(feed(&novelty, "y\n"), OUTPUT_REPEATED);
    assert_int_equal(feed(&novelty, "y\n"), OUTPUT_NEW);
    novelty_renew_budget(&novelty);
    assert_int_equal(feed(&novelty, "y\n"), OUTPUT_REPEATED);
}

static void the_prompt_is_the_last_line_with_text(void **state)
{
    struct novelty novelty = {0};
    char line[NOVELTY_TAIL_BYTES + 1];

    (void)state;
    novelty_last_line(&novelty, line);
    assert_string_equal(line, "");
    for (int i = 0; i < 100; i++)
        feed(&novelty, "earlier output\n");
    feed(&novelty, "  \033[1mDelete\033[0m");
    feed(&novelty, " it? \r\n\033[?25h");
    novelty_last_line(&novelty, line);
    assert_string_equal(line, "Delete it?");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_write_gets_its_grade),
        cmocka_unit_test(a_spinner_is_one_even_byte_by_byte),
        cmocka_unit_test(a_flood_passes_as_new_until_the_budget_is_renewed),
        cmocka_unit_test(the_prompt_is_the_last_line_with_text),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
