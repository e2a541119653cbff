/* Base64 as in RFC 4648, with padding. */
#pragma once

#include "lib/buffer.h"

void base64_encode(struct buffer *out, const void *data, size_t length);

/* Appends the decoded bytes. Returns 0, or -EINVAL if `text` is not base64. */
int base64_decode(struct buffer *out, const char *text, size_t length);
