/* The scanner and jansson agree on what is JSON and on what it holds. */
#include <jansson.h>

#include "lib/jsonscan.h"
#include "tests/fuzz/fuzz.h"

#define MAX_DEPTH 64
#define LOAD_FLAGS (JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES)

/* Valid JSON that jansson cannot hold, which is why the scanner exists. */
static bool is_beyond_jansson(const json_error_t *error)
{
    enum json_error_code code = json_error_code(error);

    return code == json_error_numeric_overflow || code == json_error_null_byte_in_key ||
           code == json_error_duplicate_key;
}

/* MAX() would walk the value twice at each level. */
static unsigned deeper(unsigned a, unsigned b)
{
    return MAX(a, b);
}

static unsigned depth_of(json_t *value)
{
    unsigned deepest = 0;
    const char *key;
    size_t index;
    json_t *inner;

    json_object_foreach (value, key, inner)
        deepest = deeper(deepest, depth_of(inner));
    json_array_foreach (value, index, inner)
        deepest = deeper(deepest, depth_of(inner));
    return deepest + (json_is_object(value) || json_is_array(value));
}

static void check_same(struct json_span text, const json_t *expected)
{
    json_auto_t *value = json_loadb(text.data, text.length, LOAD_FLAGS, NULL);

    REQUIRE(json_equal(value, expected));
}

static void check_compact(struct json_span text, const json_t *expected)
{
    CLEANUP_BUFFER struct buffer line = {0};

    json_scan_compact(&line, text);
    REQUIRE(line.length <= text.length && !strpbrk(buffer_string(&line), "\r\n\t"));
    check_same((struct json_span){line.data, line.length}, expected);
}

static void check_string(struct json_span text, const json_t *expected)
{
    CLEANUP_BUFFER struct buffer bare = {0}, decoded = {0};

    json_scan_compact(&bare, text);
    buffer_commit(&decoded, json_scan_unquote((struct json_span){bare.data, bare.length},
                                              buffer_reserve(&decoded, bare.length)));
    REQUIRE(decoded.length == json_string_length(expected));
    REQUIRE(memcmp(decoded.data, json_string_value(expected), decoded.length) == 0);
}

static void check_members(struct json_span text, json_t *object)
{
    /* A name written with escapes is not found by its decoded form. */
    bool plain = !memchr(text.data, '\\', text.length);
    const char *key;
    json_t *expected;

    if (!plain)
        return;
    json_object_foreach (object, key, expected)
        check_same(json_scan_member(text, key), expected);
    REQUIRE(!json_scan_member(text, "id").data == !json_object_get(object, "id"));
}

/* What is called portable fits a parser that holds each number in a double. */
static void check_portable(struct json_span text)
{
    json_error_t error;
    json_auto_t *value =
        json_loadb(text.data, text.length, LOAD_FLAGS | JSON_DECODE_INT_AS_REAL, &error);

    REQUIRE(value ||
            (is_beyond_jansson(&error) && json_error_code(&error) != json_error_numeric_overflow));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct json_span text = {(const char *)data, size};
    struct json_span member = json_scan_member(text, "id");
    int verdict = json_scan_check(text, MAX_DEPTH);
    json_error_t error;
    json_auto_t *value = json_loadb(text.data, size, LOAD_FLAGS, &error);

    if (json_scan_is_portable(text))
        check_portable(text);
    if (member.data)
        REQUIRE(member.data > text.data && json_scan_check(member, (unsigned)size) == 0);
    /* jansson loses a NUL that follows a number or a word. */
    if (memchr(data, '\0', size)) {
        REQUIRE(verdict < 0);
    } else if (!value) {
        REQUIRE(verdict < 0 || is_beyond_jansson(&error));
    } else if (depth_of(value) > MAX_DEPTH) {
        REQUIRE(verdict == -E2BIG);
    } else {
        REQUIRE(verdict == 0);
        check_compact(text, value);
        check_members(text, value);
        if (json_is_string(value))
            check_string(text, value);
    }
    return 0;
}
