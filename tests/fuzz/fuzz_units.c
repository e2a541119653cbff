/* Any text is a quantity or gets a message; numbers agree with strtold(); printing reads back. */
#include <math.h>

#include "lib/text.h"
#include "lib/units.h"
#include "tests/fuzz/fuzz.h"

/* An exponent of four digits or more is cut short, so strtold() is no guide to it. */
#define ORACLE_MAX_BYTES 64

typedef int parser(const char *text, int64_t *value, struct error *error);

static void check_bare_number(const char *text, int64_t value, int64_t factor)
{
    char *end;
    long double exact = strtold(text, &end) * factor;

    if (*end || strlen(text) > ORACLE_MAX_BYTES)
        return;
    if (exact >= (long double)INT64_MAX)
        REQUIRE(value == INT64_MAX);
    else if (exact > 0)
        REQUIRE(value > 0 && fabsl((long double)value - exact) <= 1 + exact * 1e-17L);
    else
        REQUIRE(value <= 1);
}

/* The value, or -1 if the text was refused. */
static int64_t check_parser(parser *parse, const char *text, int64_t bare_factor)
{
    struct error error = {0};
    int64_t value = -1;
    int result = parse(text, &value, &error);

    if (result < 0) {
        REQUIRE(result == -EINVAL && value == -1 && error.message[0]);
        if (utf8_is_text(text, strlen(text)))
            REQUIRE(utf8_is_text(error.message, strlen(error.message)));
        return -1;
    }
    REQUIRE(value >= 0);
    check_bare_number(text, value, bare_factor);
    return value;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    int64_t ms = check_parser(units_parse_duration, text, SECOND_MS);
    int64_t bytes = check_parser(units_parse_size, text, 1);

    check_parser(units_parse_cpus, text, 1000);
    check_parser(units_parse_count, text, 1);
    if (ms >= 0)
        REQUIRE(check_parser(units_parse_duration, units_duration(ms).text, SECOND_MS) == ms);
    if (bytes >= 0) {
        /* Sizes are printed to a tenth of their unit. */
        int64_t again = check_parser(units_parse_size, units_size(bytes).text, 1);

        REQUIRE(again >= 0 && llabs(again - bytes) <= bytes / 20 + 1);
    }
    free(text);
    return 0;
}
