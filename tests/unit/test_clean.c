#include "tests/unit/unit.h"

#include "executor/session/clean.h"
#include "lib/text.h"

struct example {
    const char *written, *text;
};

static void assert_cleans(const struct example *examples)
{
    for (; examples->written; examples++) {
        CLEANUP_BUFFER struct buffer out = {0};

        buffer_append_string(&out, "kept");
        clean_append(&out, examples->written, strlen(examples->written));
        assert_memory_equal(buffer_string(&out), "kept", 4);
        assert_string_equal(buffer_string(&out) + 4, examples->text);
    }
}

static void escapes_and_controls_are_dropped(void **state)
{
    (void)state;
    assert_cleans((const struct example[]){
        {"\033[1;31mred\033[m\tok\a\n", "red\tok\n"},
        {"\033[?25lhidden\033[?25h", "hidden"},
        {"\033]0;title\atext", "text"},
        {"\033]8;;file:///a\033\\link\033]8;;\033\\", "link"},
        {"\033]never closed\nnext", "\nnext"},
        {"\033(Bx\033=y", "xy"},
        {"cut\033[3", "cut"},
        {"a\037b\036c\fd\033[5Ce", "a␟b␞c\nd e"},
        {"a\302\233b\177", "ab"},
        {"\377é\355\240\200",
         UTF8_REPLACEMENT "é" UTF8_REPLACEMENT UTF8_REPLACEMENT UTF8_REPLACEMENT},
        {0},
    });
}

static void redrawn_lines_keep_their_last_state(void **state)
{
    (void)state;
    assert_cleans((const struct example[]){
        {"one\r\ntwo\r\r\n", "one\ntwo\n"},
        {"a\n 10% of many\r100%\nb", "a\n100% [overwritten 1 time]\nb"},
        {"50%\r", "50%"},
        {"working\r\033[K", "[overwritten 1 time]"},
        {"error\033[K\n", "error\n"},
        {"old\033[2K\033[1Gnew", "new [overwritten 1 time]"},
        {"é\b-\b\\\bdone", "done [overwritten 3 times]"},
        {"a\n\b\bb", "a\nb"},
        {"top\n1\n2\n\033[2A\033[J3\n4\n", "top\n3 [overwritten 1 time]\n4\n"},
        {"top\n1\n2\n\033[1A\033[2K\033[1A\033[2K3\n", "top\n3 [overwritten 1 time]\n"},
        {"x\n\033[9A\033[Jy", "y [overwritten 1 time]"},
        {"a,1\rb,2\rc,3", "c,3 [overwritten 2 times]"},
        {"é\rè\nx\ry\n", "è [overwritten 1 time]\ny [overwritten 1 time]\n"},
        {"long line\rlong\n", "long [overwritten 1 time]\n"},
        {"a\nb\rc\n\033[2A\033[Jz\n", "z [overwritten 2 times]\n"},
        {0},
    });
}

static void redraws_that_drop_no_text_are_not_marked(void **state)
{
    (void)state;
    assert_cleans((const struct example[]){
        {"same\rsame\r\033[Ksame\r\n", "same\n"},
        {"wait\rwait.\rwait..\n", "wait..\n"},
        {"   \rtext", "text"},
        {"b\bbo\bol\bld\bd", "bold"},
        {"1\n2\n\033[2A\033[J1\n2\n3\n", "1\n2\n3\n"},
        {0},
    });
}

static void lines_that_are_still_on_screen_are_not_lost(void **state)
{
    (void)state;
    assert_cleans((const struct example[]){
        {"a: 1%\nb: 1%\n\033[2A\033[2K\ra: 9%\r\033[2B", "a: 1%\nb: 1%\na: 9%\n"},
        {"result\033[H\033[2Jnext", "result\nnext"},
        {0},
    });
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(escapes_and_controls_are_dropped),
        cmocka_unit_test(redrawn_lines_keep_their_last_state),
        cmocka_unit_test(redraws_that_drop_no_text_are_not_marked),
        cmocka_unit_test(lines_that_are_still_on_screen_are_not_lost),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
