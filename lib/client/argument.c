#include "lib/client/argument.h"

#include <string.h>

#include "lib/base64.h"
#include "lib/jsonwrite.h"
#include "lib/text.h"

void argument_put(struct buffer *out, const char *key, const char *value)
{
    size_t length = strlen(value);

    if (utf8_is_text(value, length)) {
        json_put_text(out, key, value, length);
        return;
    }
    json_put_object(out, key);
    json_put_raw(out, "base64", "\"", 1);
    base64_encode(out, value, length);
    buffer_append_string(out, "\"}");
}
