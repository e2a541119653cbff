#include "lib/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define QUOTED_BYTES 64
#define MAX_EXPONENT 1000
#define NO_BREAK_SPACE "\xc2\xa0"
#define UNIT_SPELLINGS 5

typedef unsigned __int128 wide;

/* digits * 10^exponent. Decimal all the way, so that "0.1s" is exactly 100 ms. */
struct decimal {
    uint64_t digits;
    int64_t exponent;
};

struct unit {
    int64_t factor;
    const char *spellings[UNIT_SPELLINGS];
};

struct quantity {
    const char *noun, *advice;
    int64_t bare_factor; /* of a number without a unit */
    const struct unit *units;
    size_t unit_count;
    bool compound; /* 1h30m */
};

static const struct unit time_units[] = {
    {24 * HOUR_MS, {"d", "day", "days"}},
    {HOUR_MS, {"h", "hr", "hrs", "hour", "hours"}},
    {MINUTE_MS, {"m", "min", "mins", "minute", "minutes"}},
    {SECOND_MS, {"s", "sec", "secs", "second", "seconds"}},
    {1, {"ms", "msec", "msecs", "millisecond", "milliseconds"}},
};

/* GB means GiB, as it does to Docker and the JVM: nobody buys memory in powers of ten. */
static const struct unit size_units[] = {
    {1, {"B", "byte", "bytes"}},           {KIB, {"KiB", "K", "Ki", "KB"}},
    {MIB, {"MiB", "M", "Mi", "MB"}},       {GIB, {"GiB", "G", "Gi", "GB"}},
    {KIB * GIB, {"TiB", "T", "Ti", "TB"}},
};

static const struct quantity duration = {
    .noun = "a duration",
    .advice = "seconds, or a number with a unit, such as 90, 1.5s, 250ms, 5m or 1h30m",
    .bare_factor = SECOND_MS,
    .units = time_units,
    .unit_count = ARRAY_LENGTH(time_units),
    .compound = true,
};
static const struct quantity size = {
    .noun = "a size",
    .advice = "bytes, or a number with a unit, such as 4096, 64M or 2GiB",
    .bare_factor = 1,
    .units = size_units,
    .unit_count = ARRAY_LENGTH(size_units),
};
static const struct quantity cpus = {
    .noun = "a number of CPUs",
    .advice = "a number such as 0.5 or 2",
    .bare_factor = 1000,
};
static const struct quantity whole = {
    .noun = "a whole number",
    .advice = "digits, such as 4096",
    .bare_factor = 1,
};

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static const char *skip_space(const char *at)
{
    for (;;) {
        if (*at == ' ' || *at == '\t')
            at++;
        else if (strncmp(at, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)) == 0)
            at += strlen(NO_BREAK_SPACE);
        else
            return at;
    }
}

static const char *scan_exponent(const char *at, struct decimal *number)
{
    if (*at != 'e' && *at != 'E')
        return at;
    const char *digit = at + 1 + (at[1] == '+' || at[1] == '-');
    int64_t exponent = 0;

    if (!is_digit(*digit))
        return at;
    for (; is_digit(*digit); digit++)
        exponent = MIN(exponent * 10 + (*digit - '0'), MAX_EXPONENT);
    number->exponent += at[1] == '-' ? -exponent : exponent;
    return digit;
}

/* Returns the end of the number, or NULL if there is none. */
static const char *scan_decimal(const char *at, struct decimal *number)
{
    bool fraction = false, any = false;

    *number = (struct decimal){0};
    for (; is_digit(*at) || (*at == '.' && !fraction); at++) {
        if (*at == '.') {
            fraction = true;
            continue;
        }
        any = true;
        if (number->digits < UINT64_MAX / 10) {
            number->digits = number->digits * 10 + (uint64_t)(*at - '0');
            number->exponent -= fraction;
        } else {
            number->exponent += !fraction;
        }
    }
    return any ? scan_exponent(at, number) : NULL;
}

static int64_t scale(struct decimal number, int64_t factor)
{
    wide value = (wide)number.digits * (wide)factor;

    if (value == 0)
        return 0;
    for (; number.exponent > 0 && value < INT64_MAX; number.exponent--)
        value *= 10;
    for (; number.exponent < 0 && value > 0; number.exponent++)
        value = (value + (number.exponent == -1 ? 5 : 0)) / 10;
    return (int64_t)MAX(MIN(value, (wide)INT64_MAX), 1);
}

/* The factor of the unit spelled by `length` letters at `at`, or 0. */
static int64_t find_unit(const struct quantity *quantity, const char *at, size_t length)
{
    for (size_t i = 0; i < quantity->unit_count; i++) {
        const struct unit *unit = &quantity->units[i];

        for (size_t j = 0; j < UNIT_SPELLINGS && unit->spellings[j]; j++)
            if (strlen(unit->spellings[j]) == length &&
                strncasecmp(unit->spellings[j], at, length) == 0)
                return unit->factor;
    }
    return 0;
}

static bool scan_quantity(const struct quantity *quantity, const char *at, int64_t *result)
{
    int64_t total = 0, previous = 0;

    at = skip_space(at);
    at += *at == '+';
    do {
        struct decimal number;
        size_t letters = 0;

        at = scan_decimal(at, &number);
        if (!at)
            return false;
        at = skip_space(at);
        while (isalpha((unsigned char)at[letters]))
            letters++;
        int64_t factor = letters ? find_unit(quantity, at, letters) : quantity->bare_factor;

        at = skip_space(at + letters);
        /* "1h30" could mean minutes or seconds, and "5m5m" is a slip. */
        if (factor == 0 || (previous && (!letters || factor >= previous)))
            return false;
        if (*at && !(letters && quantity->compound))
            return false;
        if (__builtin_add_overflow(total, scale(number, factor), &total))
            total = INT64_MAX;
        previous = factor;
    } while (*at);
    *result = total;
    return true;
}

static int refuse(const struct quantity *quantity, const char *text, struct error *error)
{
    const char *start = skip_space(text);
    const char *cause = "";
    size_t shown = strnlen(text, QUOTED_BYTES);

    while (shown > 0 && (text[shown] & 0xc0) == 0x80)
        shown--;
    if (start[0] == '-' && (is_digit(start[1]) || start[1] == '.'))
        cause = " (it is negative)";
    else if (strchr(text, ','))
        cause = " (a comma is ambiguous)";
    return error_set(error, EINVAL, "\"%.*s%s\" is not %s%s: write %s", (int)shown, text,
                     text[shown] ? "..." : "", quantity->noun, cause, quantity->advice);
}

int units_parse_duration(const char *text, int64_t *ms, struct error *error)
{
    return scan_quantity(&duration, text, ms) ? 0 : refuse(&duration, text, error);
}

int units_parse_size(const char *text, int64_t *bytes, struct error *error)
{
    return scan_quantity(&size, text, bytes) ? 0 : refuse(&size, text, error);
}

int units_parse_cpus(const char *text, int64_t *millis, struct error *error)
{
    return scan_quantity(&cpus, text, millis) ? 0 : refuse(&cpus, text, error);
}

int units_parse_count(const char *text, int64_t *count, struct error *error)
{
    if (strpbrk(text, ".eE") || !scan_quantity(&whole, text, count))
        return refuse(&whole, text, error);
    return 0;
}

/* Writes a count of thousandths without trailing zeros. */
static struct units_text with_fraction(int64_t thousandths, const char *unit)
{
    struct units_text result;
    int length = snprintf(result.text, sizeof(result.text), "%" PRId64 ".%03d", thousandths / 1000,
                          (int)(thousandths % 1000));

    while (result.text[length - 1] == '0')
        length--;
    length -= result.text[length - 1] == '.';
    snprintf(result.text + length, sizeof(result.text) - (size_t)length, " %s", unit);
    return result;
}

struct units_text units_duration(int64_t ms)
{
    ms = MAX(ms, 0);
    if (ms > 0 && ms < SECOND_MS)
        return with_fraction(ms * 1000, "ms");
    if (ms > HOUR_MS && ms % HOUR_MS == 0)
        return with_fraction(ms / HOUR_MS * 1000, "h");
    return with_fraction(ms, "s");
}

struct units_text units_size(int64_t bytes)
{
    const struct unit *unit = &size_units[ARRAY_LENGTH(size_units) - 1];

    bytes = MAX(bytes, 0);
    while (unit > size_units && bytes < unit->factor)
        unit--;
    wide tenths = ((wide)bytes * 10 + (wide)unit->factor / 2) / (wide)unit->factor;

    return with_fraction((int64_t)tenths * 100, unit->spellings[0]);
}
