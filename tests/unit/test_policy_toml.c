/* A fault of toml++ that toml.cc corrects. It shows only under UBSan. */
#include "lib/text.h"
#include "policy/toml.h"
#include "tests/unit/policy_support.h"

#define FIRST_SURROGATE 0xd800
#define LAST_SURROGATE 0xdfff

/* The value of the one key in the text that the three parts make, or NULL if it is refused. */
static const char *value_of(struct arena *arena, const char *head, const char *character,
                            const char *tail)
{
    CLEANUP_BUFFER struct buffer text = {0};
    struct toml_failure failure;
    struct toml_node root;

    buffer_printf(&text, "%s%s%s", head, character, tail);
    int result = toml_parse(text.data, text.length, arena, &root, &failure);

    if (result == -EINVAL)
        return NULL;
    assert_int_equal(result, 0);
    assert_int_equal(root.count, 1);
    return root.children[0].text;
}

/* toml++ takes these for indentation too, which suits text pasted from a web page. */
static bool is_wide_space(uint32_t code)
{
    return code == 0xa0 || code == 0x1680 || code == 0x180e || (code >= 0x2000 && code <= 0x200b) ||
           code == 0x202f || code == 0x205f || code == 0x2060 || code == 0x3000 || code == 0xfeff;
}

static void any_character_can_stand_where_white_space_is_looked_for(void **state)
{
    (void)state;
    for (uint32_t code = 0x80; code <= 0x10000; code++) {
        CLEANUP_ARENA struct arena arena = {0};
        char character[UTF8_MAX_BYTES + 1] = {0};

        if (code >= FIRST_SURROGATE && code <= LAST_SURROGATE)
            continue;
        utf8_write(character, code);
        const char *value = value_of(&arena, "a = \"\"\"\\\n  ", character, "\"\"\"");

        assert_non_null(value);
        assert_string_equal(value, is_wide_space(code) ? "" : character);
        assert_null(value_of(&arena, "a = \"\"\"\\", character, "\"\"\""));
        assert_null(value_of(&arena, "a = 1'", character, "'"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_character_can_stand_where_white_space_is_looked_for),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
