#include "lib/jsonscan.h"

#include <float.h>
#include <string.h>

#include "lib/text.h"

/* Bounds the recursion of json_scan_member(), whose caller gives no depth limit. */
#define MEMBER_MAX_DEPTH 512
/* Some parsers stop at 128 levels, those of the enclosing message included. */
#define PORTABLE_MAX_DEPTH 100

struct scanner {
    const char *at, *end;
    bool portable; /* refuse a number that a double cannot hold */
};

static bool is_space(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

static void skip_space(struct scanner *scanner)
{
    while (scanner->at < scanner->end && is_space(*scanner->at))
        scanner->at++;
}

static bool take(struct scanner *scanner, char byte)
{
    if (scanner->at == scanner->end || *scanner->at != byte)
        return false;
    scanner->at++;
    return true;
}

static bool take_token(struct scanner *scanner, char byte)
{
    skip_space(scanner);
    return take(scanner, byte);
}

static bool take_word(struct scanner *scanner, const char *word)
{
    size_t length = strlen(word);

    if ((size_t)(scanner->end - scanner->at) < length || memcmp(scanner->at, word, length) != 0)
        return false;
    scanner->at += length;
    return true;
}

static bool take_digits(struct scanner *scanner)
{
    const char *start = scanner->at;

    while (scanner->at < scanner->end && *scanner->at >= '0' && *scanner->at <= '9')
        scanner->at++;
    return scanner->at > start;
}

static bool take_number(struct scanner *scanner)
{
    take(scanner, '-');
    if (!take(scanner, '0') && !take_digits(scanner))
        return false;
    if (take(scanner, '.') && !take_digits(scanner))
        return false;
    if (!take(scanner, 'e') && !take(scanner, 'E'))
        return true;
    if (!take(scanner, '+'))
        take(scanner, '-');
    return take_digits(scanner);
}

/* Goes by digits and exponent alone, so the largest doubles, from 1e308, are refused too. */
static bool is_in_range(const char *number, const char *end)
{
    int64_t digits = 0, exponent = 0;
    const char *at = number + (*number == '-');
    bool negative;

    for (; at < end && *at >= '0' && *at <= '9'; at++)
        digits++;
    while (at < end && *at != 'e' && *at != 'E')
        at++;
    negative = end - at > 1 && at[1] == '-';
    for (; !negative && at < end; at++)
        if (*at >= '0' && *at <= '9')
            exponent = MIN(exponent * 10 + (*at - '0'), DBL_MAX_10_EXP);
    return digits + exponent <= DBL_MAX_10_EXP;
}

/* The value of four hex digits, or -1. */
static long take_hex(struct scanner *scanner)
{
    char digits[5] = {0};

    if (scanner->end - scanner->at < 4)
        return -1;
    memcpy(digits, scanner->at, 4);
    scanner->at += 4;
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

/* A character, or -1. Many clients could not parse half a surrogate pair, so that is refused. */
static long take_escape(struct scanner *scanner)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    long high, low;

    if (!take(scanner, 'u')) {
        for (size_t i = 0; letters[i]; i++)
            if (take(scanner, letters[i]))
                return meanings[i];
        return -1;
    }
    high = take_hex(scanner);
    if (high < 0xd800 || high > 0xdfff)
        return high;
    if (high > 0xdbff || !take_word(scanner, "\\u"))
        return -1;
    low = take_hex(scanner);
    return low >= 0xdc00 && low <= 0xdfff ? 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff)) : -1;
}

static bool take_string(struct scanner *scanner)
{
    if (!take(scanner, '"'))
        return false;
    for (;;) {
        const char *at = scanner->at;
        size_t step;

        while (at < scanner->end && (signed char)*at >= ' ' && *at != '"' && *at != '\\')
            at++;
        scanner->at = at;
        if (take(scanner, '"'))
            return true;
        if (take(scanner, '\\')) {
            if (take_escape(scanner) < 0)
                return false;
            continue;
        }
        step = utf8_decode(at, (size_t)(scanner->end - at), NULL);
        if (step < 2)
            return false;
        scanner->at += step;
    }
}

static int scan_value(struct scanner *scanner, unsigned depth_left);

static int scan_container(struct scanner *scanner, char closer, unsigned depth_left)
{
    if (depth_left == 0)
        return -E2BIG;
    if (take_token(scanner, closer))
        return 0;
    do {
        int result;

        skip_space(scanner);
        if (closer == '}' && !(take_string(scanner) && take_token(scanner, ':')))
            return -EINVAL;
        result = scan_value(scanner, depth_left - 1);
        if (result < 0)
            return result;
    } while (take_token(scanner, ','));
    return take(scanner, closer) ? 0 : -EINVAL;
}

static int scan_value(struct scanner *scanner, unsigned depth_left)
{
    const char *number;

    if (take_token(scanner, '{'))
        return scan_container(scanner, '}', depth_left);
    if (take(scanner, '['))
        return scan_container(scanner, ']', depth_left);
    if (scanner->at < scanner->end && *scanner->at == '"')
        return take_string(scanner) ? 0 : -EINVAL;
    if (take_word(scanner, "true") || take_word(scanner, "false") || take_word(scanner, "null"))
        return 0;
    number = scanner->at;
    if (!take_number(scanner))
        return -EINVAL;
    return scanner->portable && !is_in_range(number, scanner->at) ? -ERANGE : 0;
}

static struct scanner scanner_of(struct json_span text)
{
    const char *start = text.data ? text.data : "";

    return (struct scanner){.at = start, .end = start + (text.data ? text.length : 0)};
}

static int scan_whole(struct scanner scanner, unsigned max_depth)
{
    int result = scan_value(&scanner, max_depth);

    if (result < 0)
        return result;
    skip_space(&scanner);
    return scanner.at == scanner.end ? 0 : -EINVAL;
}

int json_scan_check(struct json_span text, unsigned max_depth)
{
    return scan_whole(scanner_of(text), max_depth);
}

bool json_scan_is_portable(struct json_span text)
{
    struct scanner scanner = scanner_of(text);

    scanner.portable = true;
    return scan_whole(scanner, PORTABLE_MAX_DEPTH) == 0;
}

struct json_span json_scan_member(struct json_span text, const char *key)
{
    struct scanner scanner = scanner_of(text);
    size_t key_length = strlen(key);

    for (char opener = '{'; take_token(&scanner, opener); opener = ',') {
        const char *name, *value;
        bool wanted;

        skip_space(&scanner);
        name = scanner.at;
        if (!take_string(&scanner))
            break;
        wanted =
            (size_t)(scanner.at - name) == key_length + 2 && memcmp(name + 1, key, key_length) == 0;
        if (!take_token(&scanner, ':'))
            break;
        skip_space(&scanner);
        value = scanner.at;
        if (scan_value(&scanner, MEMBER_MAX_DEPTH) < 0)
            break;
        if (wanted)
            return (struct json_span){value, (size_t)(scanner.at - value)};
    }
    return (struct json_span){0};
}

size_t json_scan_unquote(struct json_span string, char *to)
{
    struct scanner scanner = {.at = string.data + 1, .end = string.data + string.length - 1};
    char *end = to;

    for (;;) {
        const char *escape = memchr(scanner.at, '\\', (size_t)(scanner.end - scanner.at));

        end = mempcpy(end, scanner.at, (size_t)((escape ? escape : scanner.end) - scanner.at));
        if (!escape)
            return (size_t)(end - to);
        scanner.at = escape + 1;
        end = utf8_write(end, (uint32_t)take_escape(&scanner));
    }
}

void json_scan_compact(struct buffer *out, struct json_span text)
{
    char *to = buffer_reserve(out, text.length);
    bool quoted = false, escaped = false;
    size_t written = 0;

    if (!to)
        return;
    for (size_t at = 0; at < text.length; at++) {
        char byte = text.data[at];

        if (quoted || !is_space(byte))
            to[written++] = byte;
        if (byte == '"' && !escaped)
            quoted = !quoted;
        escaped = byte == '\\' && !escaped;
    }
    buffer_commit(out, written);
}
