#include "lib/base64.h"

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void base64_encode(struct buffer *out, const void *data, size_t length)
{
    const unsigned char *in = data;
    size_t encoded = (length + 2) / 3 * 4;
    char *to = buffer_reserve(out, encoded);

    if (!to)
        return;
    for (size_t at = 0; at < length; at += 3) {
        size_t left = length - at;
        uint32_t group = (uint32_t)in[at] << 16 | (left > 1 ? (uint32_t)in[at + 1] << 8 : 0) |
                         (left > 2 ? in[at + 2] : 0);

        *to++ = digits[group >> 18];
        *to++ = digits[group >> 12 & 63];
        *to++ = left > 1 ? digits[group >> 6 & 63] : '=';
        *to++ = left > 2 ? digits[group & 63] : '=';
    }
    buffer_commit(out, encoded);
}

static int digit_value(char digit)
{
    if (digit >= 'A' && digit <= 'Z')
        return digit - 'A';
    if (digit >= 'a' && digit <= 'z')
        return digit - 'a' + 26;
    if (digit >= '0' && digit <= '9')
        return digit - '0' + 52;
    return digit == '+' ? 62 : digit == '/' ? 63 : -1;
}

int base64_decode(struct buffer *out, const char *text, size_t length)
{
    size_t written = 0;
    uint32_t bits = 0;
    unsigned held = 0;
    char *to;

    if (length % 4 != 0)
        return -EINVAL;
    for (int padding = 0; padding < 2 && length && text[length - 1] == '='; padding++)
        length--;
    to = buffer_reserve(out, length);
    if (!to)
        return -ENOMEM;
    for (size_t at = 0; at < length; at++) {
        int value = digit_value(text[at]);

        if (value < 0) {
            buffer_commit(out, 0);
            return -EINVAL;
        }
        bits = bits << 6 | (uint32_t)value;
        held += 6;
        if (held >= 8) {
            held -= 8;
            to[written++] = (char)(bits >> held);
        }
    }
    buffer_commit(out, written);
    return 0;
}
