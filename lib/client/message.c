/* A message keeps its line as it came, and decodes only the values that are asked for. */
#include <jansson.h>
#include <string.h>

#include "lib/base64.h"
#include "lib/client/client.h"

#define KEY_MAX_BYTES 128
#define INTEGER_MAX_BYTES 24

static const char *const pipe_names[PIPE_COUNT] = {"stdin", "stdout", "stderr"};

static struct json_span find(struct json_span value, const char *path)
{
    while (value.data && *path) {
        char key[KEY_MAX_BYTES];
        size_t length = strcspn(path, ".");

        if (length >= sizeof(key))
            return (struct json_span){0};
        memcpy(key, path, length);
        key[length] = '\0';
        value = json_scan_member(value, key);
        path += length + (path[length] == '.');
    }
    return value;
}

static bool span_equals(struct json_span value, const char *text)
{
    return value.data && value.length == strlen(text) && !memcmp(value.data, text, value.length);
}

static int64_t decode_int(struct json_span value, int64_t fallback)
{
    char digits[INTEGER_MAX_BYTES];
    char *end;

    if (span_equals(value, "true") || span_equals(value, "false"))
        return value.data[0] == 't';
    if (!value.data || value.length >= sizeof(digits))
        return fallback;
    memcpy(digits, value.data, value.length);
    digits[value.length] = '\0';
    errno = 0;

    int64_t number = strtoll(digits, &end, 10);
    return errno || end == digits || *end ? fallback : number;
}

/*
 * NULL unless `value` is a string. Its length may count NULs inside it. jansson could change a long
 * string, for the reason that lib/jsonread.h gives.
 */
static const char *decode_string(struct arena *arena, struct json_span value, size_t *length)
{
    char *string = value.data && value.data[0] == '"' ? arena_alloc(arena, value.length, 1) : NULL;

    if (string)
        *length = json_scan_unquote(value, string);
    return string;
}

static int pipe_named(const char *name)
{
    for (int i = 0; name && i < PIPE_COUNT; i++) {
        if (strcmp(name, pipe_names[i]) == 0)
            return i;
    }
    return -1;
}

static int claim_pipes(struct sandglass_message *message, struct passed_fds *fds)
{
    struct json_span list = find(message->body, "pipes");
    json_auto_t *names = list.data ? json_loadb(list.data, list.length, 0, NULL) : NULL;
    size_t count = MIN(json_array_size(names), fds->count);

    if (list.data && !names)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        int which = pipe_named(json_string_value(json_array_get(names, i)));

        if (which >= 0 && message->pipes[which] < 0)
            message->pipes[which] = fds->fds[i];
        else
            close(fds->fds[i]);
    }
    fds->count -= count;
    memmove(fds->fds, fds->fds + count, fds->count * sizeof(fds->fds[0]));
    return 0;
}

static int read_envelope(struct sandglass_message *message, struct passed_fds *fds)
{
    struct json_span line = {message->line.data, message->line.length};
    size_t length;

    if (message->line.failed)
        return -ENOMEM;
    message->id = decode_int(find(line, "id"), 0);
    message->body = find(line, "result");
    if (message->body.data)
        return 0;

    message->body = find(line, "error");
    if (message->body.data) {
        int64_t code = sandglass_get_int(message, "code", 0);

        message->error_code = code != 0 && code == (int)code ? (int)code : RPC_INTERNAL_ERROR;
        return 0;
    }

    message->body = find(line, "params");
    message->method = decode_string(&message->decoded, find(line, "method"), &length);
    if (!message->method)
        return message->decoded.failed ? -ENOMEM : -EPROTO;
    return strcmp(message->method, "job.pipes") == 0 ? claim_pipes(message, fds) : 0;
}

int message_parse(struct buffer *line, struct passed_fds *fds, struct sandglass_message **message)
{
    struct sandglass_message *parsed = malloc(sizeof(*parsed));

    if (!parsed) {
        buffer_free(line);
        return -ENOMEM;
    }
    *parsed = (struct sandglass_message){.line = *line, .pipes = {-1, -1, -1}};
    *line = (struct buffer){0};

    int status = read_envelope(parsed, fds);
    if (status < 0)
        sandglass_message_free(parsed);
    else
        *message = parsed;
    return status;
}

void sandglass_message_free(struct sandglass_message *message)
{
    if (!message)
        return;
    for (int i = 0; i < PIPE_COUNT; i++)
        fd_close(&message->pipes[i]);
    arena_free(&message->decoded);
    buffer_free(&message->line);
    free(message);
}

int64_t sandglass_message_id(const struct sandglass_message *message)
{
    return message->id;
}

const char *sandglass_message_method(const struct sandglass_message *message)
{
    return message->method;
}

int sandglass_message_error(const struct sandglass_message *message)
{
    return message->error_code;
}

const char *sandglass_get_json(const struct sandglass_message *message, const char *path,
                               size_t *length)
{
    struct json_span value = find(message->body, path);

    *length = value.length;
    return value.data;
}

const char *sandglass_get_string(struct sandglass_message *message, const char *path)
{
    size_t length;

    return decode_string(&message->decoded, find(message->body, path), &length);
}

int64_t sandglass_get_int(const struct sandglass_message *message, const char *path,
                          int64_t fallback)
{
    return decode_int(find(message->body, path), fallback);
}

const void *sandglass_get_bytes(struct sandglass_message *message, const char *path, size_t *length)
{
    struct json_span holder = find(message->body, path);
    struct json_span data = find(holder, "data");

    *length = 0;
    if (!span_equals(find(holder, "encoding"), "\"base64\""))
        return decode_string(&message->decoded, data, length);

    CLEANUP_ARENA struct arena scratch = {0};
    CLEANUP_BUFFER struct buffer bytes = {0};
    size_t encoded_length = 0;
    const char *encoded = decode_string(&scratch, data, &encoded_length);
    if (!encoded || base64_decode(&bytes, encoded, encoded_length) < 0 || bytes.failed)
        return NULL;
    *length = bytes.length;
    return arena_copy(&message->decoded, buffer_string(&bytes), bytes.length);
}

int sandglass_take_pipe(struct sandglass_message *message, const char *name)
{
    int which = pipe_named(name);

    return which < 0 || message->pipes[which] < 0 ? -ENOENT : fd_take(&message->pipes[which]);
}
