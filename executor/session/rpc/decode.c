#include "executor/session/rpc/decode.h"

#include <string.h>

#include "executor/bounds.h"
#include "lib/fields_json.h"
#include "lib/jsonread.h"
#include "lib/jsonscan.h"
#include "lib/nearest.h"

#define REFUSE(code, ...) (error_set(error, 0, __VA_ARGS__), (code))

/* The id is echoed as it came, and is found even in a request that is broken further on. */
static bool take_id(struct json_span line, struct arena *arena, struct decoded *decoded)
{
    struct json_span id = json_scan_member(line, "id");

    if (!id.data || id.length > MAX_REQUEST_ID_BYTES || strchr("{[tf", id.data[0]))
        return false;
    decoded->id = arena_copy(arena, id.data, id.length);
    return true;
}

static size_t count_values(struct json_span line)
{
    size_t values = 0;
    bool quoted = false;

    for (size_t at = 0; at < line.length; at++) {
        char byte = line.data[at];

        at += byte == '\\';
        quoted ^= byte == '"';
        values += !quoted && (byte == ',' || byte == '[' || byte == '{');
    }
    return values;
}

static int parse(struct json_span line, struct decoded *decoded, struct error *error)
{
    const size_t flags =
        JSON_REJECT_DUPLICATES | JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL;
    json_error_t cause;

    if (json_scan_check(line, MAX_REQUEST_DEPTH) == -E2BIG)
        return REFUSE(RPC_LIMIT, "the request nests deeper than the limit of %d",
                      MAX_REQUEST_DEPTH);
    if (count_values(line) > MAX_REQUEST_VALUES)
        return REFUSE(RPC_LIMIT, "the request has more than the limit of %d values",
                      MAX_REQUEST_VALUES);
    decoded->document = json_read(line.data, line.length, flags, &cause);
    if (!decoded->document)
        return REFUSE(RPC_PARSE_ERROR, "not valid JSON at byte %d: %s", cause.position, cause.text);
    return 0;
}

static const char *plain_string(json_t *value)
{
    const char *text = json_string_value(value);

    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

static int check_envelope(json_t *request, bool has_id, struct error *error)
{
    const char *version = plain_string(json_object_get(request, "jsonrpc"));
    const char *name;
    json_t *value;

    if (json_is_array(request))
        return REFUSE(RPC_INVALID_REQUEST, "batches are not supported: send one request a line");
    if (!json_is_object(request))
        return REFUSE(RPC_INVALID_REQUEST, "a request must be an object");
    json_object_foreach (request, name, value)
        if (strcmp(name, "jsonrpc") != 0 && strcmp(name, "id") != 0 &&
            strcmp(name, "method") != 0 && strcmp(name, "params") != 0)
            return REFUSE(RPC_INVALID_REQUEST, "unknown field \"%.100s\"", name);
    if (!version || strcmp(version, "2.0") != 0)
        return REFUSE(RPC_INVALID_REQUEST, "jsonrpc: must be \"2.0\"");
    if (!has_id && json_object_get(request, "id"))
        return REFUSE(RPC_INVALID_REQUEST, "id: must be a number, or a string of up to %d bytes",
                      MAX_REQUEST_ID_BYTES - 2);
    if (!plain_string(json_object_get(request, "method")))
        return REFUSE(RPC_INVALID_REQUEST, "method: must be a string");
    return 0;
}

static int find_method(const char *name, struct decoded *decoded, struct error *error)
{
    struct nearest nearest = {.wrong = name};

    for (const struct method *const *table = all_methods; *table; table++)
        for (decoded->method = *table; decoded->method->name; decoded->method++)
            if (strcmp(decoded->method->name, name) == 0)
                return 0;
    decoded->method = NULL;
    for (const struct method *const *table = all_methods; *table; table++)
        for (const struct method *method = *table; method->name; method++)
            nearest_offer(&nearest, method->name);
    if (!nearest.best)
        return REFUSE(RPC_NO_METHOD, "unknown method \"%.100s\"; rpc.discover lists them", name);
    return REFUSE(RPC_NO_METHOD, "unknown method \"%.100s\"; did you mean \"%s\"?", name,
                  nearest.best);
}

static int decode_params(json_t *params, struct arena *arena, struct decoded *decoded,
                         struct error *error)
{
    const struct field *const *tables = method_tables(decoded->method);

    if (params && !json_is_object(params) && !json_is_null(params) &&
        !(json_is_array(params) && json_array_size(params) == 0))
        return REFUSE(RPC_INVALID_PARAMS, "params: must be an object, with parameters by name");
    fields_reset(tables, &decoded->params);
    return fields_decode(tables, params, &decoded->params, arena, error) < 0 ? RPC_INVALID_PARAMS
                                                                             : 0;
}

int decode_request(const char *line, size_t length, struct arena *arena, struct decoded *decoded,
                   struct error *error)
{
    struct json_span text = {line, length};
    json_t *request;
    bool has_id;
    int code;

    *decoded = (struct decoded){.id = "null"};
    has_id = take_id(text, arena, decoded);
    code = parse(text, decoded, error);
    request = decoded->document;
    if (code == 0)
        code = check_envelope(request, has_id, error);
    if (code != 0)
        return code;
    if (!has_id)
        decoded->id = NULL;
    code = find_method(json_string_value(json_object_get(request, "method")), decoded, error);
    return code ? code : decode_params(json_object_get(request, "params"), arena, decoded, error);
}
