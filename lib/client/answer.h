/* The daemon's answers as jansson values, for the CLI and the MCP server. */
#pragma once

#include "include/sandglass.h"
#include "lib/jsonread.h"

/* Part of a message, for the caller to release; NULL if it is missing. */
static inline json_t *answer_parse(const struct sandglass_message *message, const char *path)
{
    size_t length;
    const char *text = sandglass_get_json(message, path, &length);

    return text ? json_read(text, length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL) : NULL;
}

/* Members of an object, which may be NULL: "" or 0 if they are missing or of another type. */
static inline const char *member_string(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

static inline int64_t member_int(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static inline void message_cleanup(struct sandglass_message **message)
{
    sandglass_message_free(*message);
}

#define CLEANUP_MESSAGE __attribute__((cleanup(message_cleanup)))
