#include "tests/unit/unit.h"

#include <jansson.h>
#include <signal.h>

#include "lib/base64.h"
#include "lib/error.h"
#include "lib/jsonscan.h"
#include "lib/jsonwrite.h"
#include "lib/signals.h"
#include "lib/text.h"

static struct json_span span(const char *text)
{
    return (struct json_span){text, strlen(text)};
}

static void any_bytes_survive_being_written_as_json(void **state)
{
    (void)state;
    for (int round = 0; round < 2000; round++) {
        CLEANUP_BUFFER struct buffer bytes = {0};
        CLEANUP_BUFFER struct buffer out = {0};
        CLEANUP_BUFFER struct buffer back = {0};
        const char *data, *encoding;
        json_t *parsed;

        for (size_t left = chance_below(12); left > 0; left--)
            buffer_append_byte(&bytes, (char)chance_below(round % 2 ? 128 : 256));
        json_put_object(&out, NULL);
        json_put_bytes(&out, bytes.data, bytes.length);
        json_put_text(&out, "lossy", bytes.data, bytes.length);
        json_end_object(&out);
        parsed = json_loads(buffer_string(&out), JSON_ALLOW_NUL, NULL);
        assert_int_equal(json_unpack(parsed, "{ssss}", "data", &data, "encoding", &encoding), 0);
        if (strcmp(encoding, "base64") == 0)
            assert_int_equal(base64_decode(&back, data, strlen(data)), 0);
        else
            buffer_append_string(&back, data);
        assert_int_equal(back.length, bytes.length);
        assert_memory_equal(buffer_string(&back), buffer_string(&bytes), bytes.length);
        json_decref(parsed);
    }
}

static void base64_matches_rfc_4648_and_refuses_the_rest(void **state)
{
    static const char *const invalid[] = {"Zg", "Zg=a", "Z===", "Zm9\n", "Zg==Zg=="};
    CLEANUP_BUFFER struct buffer out = {0};

    (void)state;
    for (size_t length = 1; length <= 3; length++)
        base64_encode(&out, "foo", length);
    assert_string_equal(buffer_string(&out), "Zg==Zm8=Zm9v");
    for (size_t i = 0; i < ARRAY_LENGTH(invalid); i++)
        assert_int_equal(base64_decode(&out, invalid[i], strlen(invalid[i])), -EINVAL);
}

static void scanner_tells_json_from_what_only_looks_like_it(void **state)
{
    static const char *const valid[] = {"0", " -1.5E+999\n", "\"\\ud83d\\ude00é\"", "[[],{}]"};
    static const char *const invalid[] = {
        "",        "01",       "1.",           "[1,]",        "{\"a\"}", "1 2",
        "\"\\x\"", "\"a\nb\"", "\"\xc0\x80\"", "\"\\ud83d\"", "nul",     "{1:2}"};

    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(valid); i++)
        assert_int_equal(json_scan_check(span(valid[i]), 2), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(invalid); i++)
        assert_int_equal(json_scan_check(span(invalid[i]), 2), -EINVAL);
    assert_int_equal(json_scan_check(span("[[[]]]"), 2), -E2BIG);
}

static void scanner_slices_a_member_of_the_outer_object_alone(void **state)
{
    struct json_span text =
        span("{\"a\": {\"id\": 1}, \"b\": \"\\\"id\", \"id\": [2, \"x \\\\\" ]}");
    CLEANUP_BUFFER struct buffer out = {0};

    (void)state;
    json_scan_compact(&out, json_scan_member(text, "id"));
    assert_string_equal(buffer_string(&out), "[2,\"x \\\\\"]");
    assert_null(json_scan_member(text, "i").data);
}

static void every_character_is_unquoted_as_jansson_escaped_it(void **state)
{
    (void)state;
    for (uint32_t code = 0; code <= 0x10ffff; code += code < 0x1000 ? 1 : 0xff) {
        char text[UTF8_MAX_BYTES + 2] = "/", back[32];
        size_t length = (size_t)(utf8_write(text + 1, code) - text);
        json_auto_t *string = json_stringn(text, length);
        CLEANUP_FREE char *quoted =
            json_dumps(string, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_ESCAPE_SLASH);
        uint32_t decoded;

        if (code >= 0xd800 && code <= 0xdfff)
            continue;
        assert_int_equal(utf8_decode(text + 1, length - 1, &decoded), length - 1);
        assert_int_equal(decoded, code);
        assert_int_equal(json_scan_unquote(span(quoted), back), length);
        assert_memory_equal(back, text, length);
    }
}

static void printable_text_cannot_drive_a_terminal(void **state)
{
    static const char hostile[] = "é\033[2J\n\0\377\302\233\342\200\217";
    CLEANUP_BUFFER struct buffer out = {0};

    (void)state;
    text_append_printable(&out, hostile, sizeof(hostile) - 1);
    assert_string_equal(buffer_string(&out), "é\\x1b[2J\\n\\x00\\xff\\u009b\\u200f");
}

static void abridged_text_is_cut_between_characters(void **state)
{
    CLEANUP_BUFFER struct buffer out = {0};

    (void)state;
    text_append_abridged(&out, "a\né", 4);
    text_append_abridged(&out, " béé", 5);
    assert_string_equal(buffer_string(&out), "a\\né bé...");
}

static void long_error_keeps_its_cause(void **state)
{
    struct error error;

    (void)state;
    assert_int_equal(error_system(&error, ENOENT, "%5000s", "path"), -ENOENT);
    assert_non_null(strstr(error.message, "...: No such file or directory"));
}

static void every_signal_name_parses_back(void **state)
{
    (void)state;
    for (int signal = 1; signal < NSIG; signal++)
        assert_int_equal(signal_parse(signal_name(signal).text), signal);
    assert_int_equal(signal_parse("int"), SIGINT);
    assert_int_equal(signal_parse("0"), -EINVAL);
    assert_int_equal(signal_parse("4294967305"), -EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_bytes_survive_being_written_as_json),
        cmocka_unit_test(base64_matches_rfc_4648_and_refuses_the_rest),
        cmocka_unit_test(scanner_tells_json_from_what_only_looks_like_it),
        cmocka_unit_test(scanner_slices_a_member_of_the_outer_object_alone),
        cmocka_unit_test(every_character_is_unquoted_as_jansson_escaped_it),
        cmocka_unit_test(printable_text_cannot_drive_a_terminal),
        cmocka_unit_test(abridged_text_is_cut_between_characters),
        cmocka_unit_test(long_error_keeps_its_cause),
        cmocka_unit_test(every_signal_name_parses_back),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
