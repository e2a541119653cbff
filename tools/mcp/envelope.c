#include "tools/mcp/envelope.h"

#include "lib/jsonread.h"

void mcp_envelope_feed(struct mcp_envelope *envelope, const char *data, size_t length)
{
    for (size_t at = 0; at < length; at++) {
        char byte = data[at];

        if (!envelope->quoted && (byte == '}' || byte == ']') && envelope->depth > 0)
            envelope->depth--;
        if (envelope->depth <= 1 && envelope->length < sizeof(envelope->text))
            envelope->text[envelope->length++] = byte;
        if (!envelope->quoted && (byte == '{' || byte == '['))
            envelope->depth++;
        if (byte == '"' && !envelope->escaped)
            envelope->quoted = !envelope->quoted;
        envelope->escaped = byte == '\\' && !envelope->escaped;
    }
}

json_t *mcp_envelope_id(const struct mcp_envelope *envelope)
{
    json_auto_t *root = json_read(envelope->text, envelope->length, 0, NULL);

    return json_object_get(root, "method") ? json_incref(json_object_get(root, "id")) : NULL;
}
