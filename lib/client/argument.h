/* Arguments and paths in requests. Linux allows them any bytes, and JSON does not. */
#pragma once

#include "lib/buffer.h"

/* Like json_put_string(), but what is not UTF-8 goes as {"base64": "..."}. */
void argument_put(struct buffer *out, const char *key, const char *value);
