#include "lib/jsonwrite.h"

#include <inttypes.h>
#include <string.h>

#include "lib/base64.h"
#include "lib/text.h"

/* Input is escaped a slice at a time, into room reserved for the worst case: \u0001. */
#define SLICE_BYTES 4096
#define MAX_ESCAPE_BYTES 6

static char *escape_unit(char *to, uint32_t unit)
{
    to = mempcpy(to, "\\u", 2);
    for (int shift = 12; shift >= 0; shift -= 4)
        *to++ = "0123456789abcdef"[unit >> shift & 15];
    return to;
}

static char *escape_character(char *to, uint32_t code)
{
    static const char short_forms[] = {
        ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't', ['"'] = '"', ['\\'] = '\\'};

    if (code < sizeof(short_forms) && short_forms[code]) {
        *to++ = '\\';
        *to++ = short_forms[code];
        return to;
    }
    if (code <= 0xffff)
        return escape_unit(to, code);
    to = escape_unit(to, 0xd800 + ((code - 0x10000) >> 10));
    return escape_unit(to, 0xdc00 + (code & 0x3ff));
}

static void append_escaped(struct buffer *out, const char *data, size_t length)
{
    for (size_t at = 0; at < length;) {
        size_t end = MIN(length, at + SLICE_BYTES);
        /* The last character can reach past the slice, and need a surrogate pair. */
        char *start = buffer_reserve(out, (end - at + 1) * MAX_ESCAPE_BYTES), *to = start;

        if (!start)
            return;
        while (at < end) {
            unsigned char byte = (unsigned char)data[at];
            uint32_t code = byte;
            size_t step = 1;

            if (byte >= ' ' && byte < 0x7f && byte != '"' && byte != '\\')
                *to++ = (char)byte;
            else if (byte >= 0x80 && (step = utf8_decode(data + at, length - at, &code)) == 0)
                to = mempcpy(to, UTF8_REPLACEMENT, strlen(UTF8_REPLACEMENT));
            else if (code < 0x80 || text_is_invisible(code))
                to = escape_character(to, code);
            else
                to = mempcpy(to, data + at, step);
            at += MAX(step, 1);
        }
        buffer_commit(out, (size_t)(to - start));
    }
}

static void put_quoted(struct buffer *out, const char *data, size_t length)
{
    buffer_append_byte(out, '"');
    append_escaped(out, data, length);
    buffer_append_byte(out, '"');
}

/* The last byte written tells whether a value came just before this one. */
static void put_key(struct buffer *out, const char *key)
{
    if (out->length && !strchr("{[:,\n", out->data[out->length - 1]))
        buffer_append_byte(out, ',');
    if (!key)
        return;
    put_quoted(out, key, strlen(key));
    buffer_append_byte(out, ':');
}

void json_put_raw(struct buffer *out, const char *key, const char *json, size_t length)
{
    put_key(out, key);
    buffer_append(out, json, length);
}

static void put_literal(struct buffer *out, const char *key, const char *literal)
{
    json_put_raw(out, key, literal, strlen(literal));
}

void json_put_object(struct buffer *out, const char *key)
{
    put_literal(out, key, "{");
}

void json_end_object(struct buffer *out)
{
    buffer_append_byte(out, '}');
}

void json_put_array(struct buffer *out, const char *key)
{
    put_literal(out, key, "[");
}

void json_end_array(struct buffer *out)
{
    buffer_append_byte(out, ']');
}

void json_put_null(struct buffer *out, const char *key)
{
    put_literal(out, key, "null");
}

void json_put_bool(struct buffer *out, const char *key, bool value)
{
    put_literal(out, key, value ? "true" : "false");
}

void json_put_int(struct buffer *out, const char *key, int64_t value)
{
    put_key(out, key);
    buffer_printf(out, "%" PRId64, value);
}

void json_put_positive(struct buffer *out, const char *key, int64_t value)
{
    if (value > 0)
        json_put_int(out, key, value);
    else
        json_put_null(out, key);
}

void json_put_text(struct buffer *out, const char *key, const char *data, size_t length)
{
    put_key(out, key);
    put_quoted(out, data, length);
}

void json_put_string(struct buffer *out, const char *key, const char *value)
{
    if (value)
        json_put_text(out, key, value, strlen(value));
    else
        json_put_null(out, key);
}

void json_put_strings(struct buffer *out, const char *key, const char *const *items, size_t count)
{
    json_put_array(out, key);
    for (size_t i = 0; i < count; i++)
        json_put_string(out, NULL, items[i]);
    json_end_array(out);
}

void json_put_bytes(struct buffer *out, const char *data, size_t length)
{
    bool is_text = utf8_is_text(data, length);

    put_literal(out, "data", "\"");
    if (is_text)
        append_escaped(out, data, length);
    else
        base64_encode(out, data, length);
    buffer_append_byte(out, '"');
    json_put_string(out, "encoding", is_text ? "utf-8" : "base64");
}
