#include "tools/mcp/protocol.h"

#include <string.h>

#include "lib/error.h"
#include "lib/jsonwrite.h"
#include "lib/units.h"
#include "tools/mcp/tools.h"

#define META_VERSION "io.modelcontextprotocol/protocolVersion"
#define META_CAPABILITIES "io.modelcontextprotocol/clientCapabilities"
#define META_SERVER "io.modelcontextprotocol/serverInfo"

enum {
    PARSE_ERROR = -32700,
    INVALID_REQUEST = -32600,
    METHOD_NOT_FOUND = -32601,
    INVALID_PARAMS = -32602,
    UNSUPPORTED_VERSION = -32022,
};

/* Newest first. To a server that has only tools, the oldest three differ in nothing that matters.
 */
static const char *const revisions[] = {"2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26",
                                        "2024-11-05"};
enum {
    REVISION_STATELESS,
    REVISION_HANDSHAKE
};

/* Whether `value` is that string. A JSON string may hold a NUL, so strcmp() alone will not do. */
static bool string_is(const json_t *value, const char *text)
{
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}

static int revision_find(const json_t *name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(revisions); i++)
        if (string_is(name, revisions[i]))
            return (int)i;
    return -1;
}

static bool is_identifier(const json_t *value)
{
    return json_is_string(value) || json_is_integer(value);
}

static void put_value(struct buffer *out, const char *key, const json_t *value)
{
    CLEANUP_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);

    if (text)
        json_put_raw(out, key, text, strlen(text));
    else
        out->failed = true;
}

static void put_server_info(struct buffer *out, const char *key)
{
    json_put_object(out, key);
    json_put_string(out, "name", "sandglass");
    json_put_string(out, "title", "Sandglass");
    json_put_string(out, "version", SANDGLASS_VERSION);
    json_end_object(out);
}

/* Opens a message and the object `body` in it. MCP leaves out an id that could not be read. */
static void message_begin(struct buffer *out, const json_t *id, const char *method,
                          const char *body)
{
    buffer_append_string(out, "{\"jsonrpc\":\"2.0\"");
    if (id)
        put_value(out, "id", id);
    if (method)
        json_put_string(out, "method", method);
    json_put_object(out, body);
}

static void message_end(struct buffer *out)
{
    buffer_append_string(out, "}}\n");
}

static void result_begin(struct buffer *out, const struct mcp_request *request)
{
    message_begin(out, request->id, NULL, "result");
    if (!request->stateless)
        return;
    json_put_string(out, "resultType", "complete");
    json_put_object(out, "_meta");
    put_server_info(out, META_SERVER);
    json_end_object(out);
}

PRINTF_LIKE(4)
static enum mcp_action refuse(struct buffer *out, const json_t *id, int code, const char *format,
                              ...)
{
    CLEANUP_BUFFER struct buffer message = {0};
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(&message, format, arguments);
    va_end(arguments);
    message_begin(out, id, NULL, "error");
    json_put_int(out, "code", code);
    json_put_string(out, "message", buffer_string(&message));
    message_end(out);
    return MCP_NOTHING;
}

static void refuse_revision(struct buffer *out, const json_t *id, const json_t *requested)
{
    message_begin(out, id, NULL, "error");
    json_put_int(out, "code", UNSUPPORTED_VERSION);
    json_put_string(out, "message", "unsupported protocol version");
    json_put_object(out, "data");
    json_put_strings(out, "supported", revisions, ARRAY_LENGTH(revisions));
    put_value(out, "requested", requested);
    json_end_object(out);
    message_end(out);
}

static void put_introduction(struct mcp_protocol *protocol)
{
    json_put_object(&protocol->out, "capabilities");
    json_put_object(&protocol->out, "tools");
    json_end_object(&protocol->out);
    json_end_object(&protocol->out);
    json_put_string(&protocol->out, "instructions", protocol->instructions);
}

/* These answers are fixed while the server runs, but name one user's workspace and policy. */
static void put_cache_hints(struct buffer *out)
{
    json_put_int(out, "ttlMs", 5 * MINUTE_MS);
    json_put_string(out, "cacheScope", "private");
}

static enum mcp_action on_initialize(struct mcp_protocol *protocol, struct mcp_request *request,
                                     json_t *params)
{
    json_t *asked = json_object_get(params, "protocolVersion");
    int revision = revision_find(asked);

    if (!json_is_string(asked))
        return refuse(&protocol->out, request->id, INVALID_PARAMS,
                      "protocolVersion must be a string");
    protocol->initialized = true;
    result_begin(&protocol->out, request);
    json_put_string(&protocol->out, "protocolVersion",
                    revisions[MAX(revision, REVISION_HANDSHAKE)]);
    put_server_info(&protocol->out, "serverInfo");
    put_introduction(protocol);
    message_end(&protocol->out);
    return MCP_NOTHING;
}

static enum mcp_action on_discover(struct mcp_protocol *protocol, struct mcp_request *request,
                                   json_t *params)
{
    (void)params;
    result_begin(&protocol->out, request);
    json_put_strings(&protocol->out, "supportedVersions", revisions, ARRAY_LENGTH(revisions));
    put_introduction(protocol);
    put_cache_hints(&protocol->out);
    message_end(&protocol->out);
    return MCP_NOTHING;
}

static enum mcp_action on_ping(struct mcp_protocol *protocol, struct mcp_request *request,
                               json_t *params)
{
    (void)params;
    result_begin(&protocol->out, request);
    message_end(&protocol->out);
    return MCP_NOTHING;
}

static enum mcp_action on_list(struct mcp_protocol *protocol, struct mcp_request *request,
                               json_t *params)
{
    if (json_is_string(json_object_get(params, "cursor")))
        return refuse(&protocol->out, request->id, INVALID_PARAMS,
                      "unknown cursor: the tools fit on one page");
    result_begin(&protocol->out, request);
    put_value(&protocol->out, "tools", protocol->tools);
    if (request->stateless)
        put_cache_hints(&protocol->out);
    message_end(&protocol->out);
    return MCP_NOTHING;
}

static enum mcp_action on_call(struct mcp_protocol *protocol, struct mcp_request *request,
                               json_t *params)
{
    json_t *name = json_object_get(params, "name");
    json_t *token = json_object_get(json_object_get(params, "_meta"), "progressToken");
    struct error error;

    if (!json_is_string(name))
        return refuse(&protocol->out, request->id, INVALID_PARAMS, "name must be a string");
    for (size_t i = 0; i < TOOL_COUNT; i++)
        if (string_is(name, mcp_tools[i].name))
            request->tool = &mcp_tools[i];
    if (!request->tool)
        return refuse(&protocol->out, request->id, INVALID_PARAMS, "unknown tool \"%.64s\"",
                      json_string_value(name));

    request->arguments = json_object_get(params, "arguments");
    if (json_is_null(request->arguments))
        request->arguments = NULL;
    if (request->arguments && !json_is_object(request->arguments))
        return refuse(&protocol->out, request->id, INVALID_PARAMS, "arguments must be an object");
    /* The model can mend these, so they are the tool's errors and not the protocol's. */
    if (mcp_tool_check(request->tool, request->arguments, &error) < 0) {
        mcp_answer_call(protocol, request, error.message, NULL, true);
        return MCP_NOTHING;
    }
    request->progress_token = is_identifier(token) ? token : NULL;
    return MCP_CALL;
}

/* How far a client has come when it sends a request. */
enum phase {
    FRESH = 1,
    INITIALIZED = 2,
    STATELESS = 4
};

static const struct method {
    const char *name;
    unsigned phases;
    enum mcp_action (*handle)(struct mcp_protocol *, struct mcp_request *, json_t *params);
} methods[] = {
    {"initialize", FRESH | INITIALIZED, on_initialize},
    {"ping", FRESH | INITIALIZED, on_ping},
    {"server/discover", STATELESS, on_discover},
    {"tools/list", INITIALIZED | STATELESS, on_list},
    {"tools/call", INITIALIZED | STATELESS, on_call},
};

static enum mcp_action dispatch(struct mcp_protocol *protocol, struct mcp_request *request,
                                const json_t *name, json_t *params)
{
    json_t *meta = json_object_get(params, "_meta");
    json_t *version = json_object_get(meta, META_VERSION);
    enum phase phase = protocol->initialized || version ? INITIALIZED : FRESH;
    struct buffer *out = &protocol->out;

    if (version && !json_is_string(version))
        return refuse(out, request->id, INVALID_PARAMS, META_VERSION " must be a string");
    if (version && revision_find(version) < 0) {
        refuse_revision(out, request->id, version);
        return MCP_NOTHING;
    }
    if (revision_find(version) == REVISION_STATELESS) {
        if (!json_is_object(json_object_get(meta, META_CAPABILITIES)))
            return refuse(out, request->id, INVALID_PARAMS, "_meta lacks " META_CAPABILITIES);
        request->stateless = true;
        phase = STATELESS;
    }
    for (const struct method *method = methods; method < methods + ARRAY_LENGTH(methods);
         method++) {
        if (!string_is(name, method->name))
            continue;
        if (method->phases & phase)
            return method->handle(protocol, request, params);
        if (phase == FRESH)
            return refuse(out, request->id, INVALID_PARAMS,
                          "_meta lacks " META_VERSION ", and there was no initialize");
    }
    return refuse(out, request->id, METHOD_NOT_FOUND, "unknown method \"%.64s\"",
                  json_string_value(name));
}

static enum mcp_action notice(struct mcp_request *request, const json_t *name, const json_t *params)
{
    request->id = json_object_get(params, "requestId");
    return string_is(name, "notifications/cancelled") && is_identifier(request->id) ? MCP_CANCEL
                                                                                    : MCP_NOTHING;
}

static bool is_blank(const char *line, size_t length)
{
    while (length > 0 && (*line == ' ' || *line == '\t' || *line == '\r')) {
        line++;
        length--;
    }
    return length == 0;
}

static enum mcp_action refuse_unparsed(struct buffer *out, const char *line, size_t length,
                                       const json_error_t *fault)
{
    struct mcp_envelope envelope = {0};

    mcp_envelope_feed(&envelope, line, length);
    CLEANUP_JSON json_t *id = mcp_envelope_id(&envelope);
    return refuse(out, is_identifier(id) ? id : NULL, PARSE_ERROR, "not JSON: %s", fault->text);
}

enum mcp_action mcp_decode(struct mcp_protocol *protocol, const char *line, size_t length,
                           struct mcp_request *request)
{
    struct buffer *out = &protocol->out;
    json_t *root, *name, *params;
    json_error_t fault;

    *request = (struct mcp_request){0};
    if (is_blank(line, length))
        return MCP_NOTHING;
    root = request->root = json_loadb(line, length, JSON_DECODE_ANY | JSON_ALLOW_NUL, &fault);
    if (!root)
        return refuse_unparsed(out, line, length, &fault);
    if (!json_is_object(root))
        return refuse(out, NULL, INVALID_REQUEST, "a message must be one JSON object");

    name = json_object_get(root, "method");
    params = json_object_get(root, "params");
    /* We ask nothing, so a response is stray. To answer it could start an endless exchange. */
    if (!name && (json_object_get(root, "result") || json_object_get(root, "error")))
        return MCP_NOTHING;
    request->id = json_object_get(root, "id");
    if (request->id && !is_identifier(request->id))
        return refuse(out, NULL, INVALID_REQUEST, "id must be a string or an integer");
    if (!string_is(json_object_get(root, "jsonrpc"), "2.0"))
        return refuse(out, request->id, INVALID_REQUEST, "jsonrpc must be \"2.0\"");
    if (!json_is_string(name))
        return refuse(out, request->id, INVALID_REQUEST, "method must be a string");
    if (!request->id)
        return notice(request, name, params);
    if (params && !json_is_object(params) && !json_is_null(params))
        return refuse(out, request->id, INVALID_PARAMS, "params must be an object");
    return dispatch(protocol, request, name, params);
}

void mcp_request_release(struct mcp_request *request)
{
    json_decref(request->root);
    *request = (struct mcp_request){0};
}

void mcp_refuse_oversized(struct mcp_protocol *protocol, const struct mcp_envelope *envelope,
                          size_t limit_bytes)
{
    CLEANUP_JSON json_t *id = mcp_envelope_id(envelope);

    refuse(&protocol->out, is_identifier(id) ? id : NULL, INVALID_REQUEST,
           "a message may be at most %s", units_size((int64_t)limit_bytes).text);
}

void mcp_answer_call(struct mcp_protocol *protocol, const struct mcp_request *request,
                     const char *text, json_t *structured, bool is_error)
{
    struct buffer *out = &protocol->out;

    result_begin(out, request);
    json_put_array(out, "content");
    json_put_object(out, NULL);
    json_put_string(out, "type", "text");
    json_put_string(out, "text", text);
    json_end_object(out);
    json_end_array(out);
    if (structured)
        put_value(out, "structuredContent", structured);
    json_put_bool(out, "isError", is_error);
    message_end(out);
}

void mcp_send_progress(struct mcp_protocol *protocol, const struct mcp_request *request,
                       int64_t progress, const char *message)
{
    message_begin(&protocol->out, NULL, "notifications/progress", "params");
    put_value(&protocol->out, "progressToken", request->progress_token);
    json_put_int(&protocol->out, "progress", progress);
    json_put_string(&protocol->out, "message", message);
    message_end(&protocol->out);
}
