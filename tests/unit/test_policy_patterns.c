/* The sorted set of patterns, against fnmatch() on each pattern in turn. */
#include <fnmatch.h>
#include <string.h>

#include "policy/patterns.h"
#include "tests/unit/policy_support.h"

/* Bytes on both sides of the star, and one that is negative as a char. */
static const char *const patterns[] = {"*",   "a",  "a*",  "a#",    "a#*",    "ab",
                                       "ab*", "b*", "abb", "a\xe9", "a\xe9*", "#"};
static const char *const names[] = {"",    "#",    "##",  "*",     "a",      "a#",
                                    "a#b", "a*",   "a*b", "aa",    "ab",     "aba",
                                    "abb", "abbb", "b",   "a\xe9", "a\xe9#", "c"};

static void assert_matches_as_a_list_would(const struct strings *list, struct arena *arena)
{
    struct patterns set = patterns_make(arena, list->items, list->count);

    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        const char *variable = arena_printf(arena, "%s=b", names[i]);
        bool expected = false;

        for (size_t j = 0; j < list->count; j++)
            expected |= fnmatch(list->items[j], names[i], 0) == 0;
        assert_int_equal(patterns_match(&set, variable, strlen(names[i])), expected);
    }
}

static void every_choice_of_overlapping_patterns_matches_as_a_list_would(void **state)
{
    (void)state;
    for (unsigned choice = 0; choice < 1U << ARRAY_LENGTH(patterns); choice++) {
        CLEANUP_ARENA struct arena arena = {0};
        struct strings list = {0};

        /* Backwards, and some of them twice. */
        for (size_t i = ARRAY_LENGTH(patterns) * 3 / 2; i-- > 0;)
            if (choice >> i % ARRAY_LENGTH(patterns) & 1)
                strings_add(&arena, &list, patterns[i % ARRAY_LENGTH(patterns)]);
        assert_matches_as_a_list_would(&list, &arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_choice_of_overlapping_patterns_matches_as_a_list_would),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
