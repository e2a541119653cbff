#include "tools/mcp/protocol.h"

#include "lib/alloc.h"
#include "lib/base64.h"
#include "lib/error.h"
#include "lib/jsonwrite.h"
#include "lib/units.h"
#include "tools/mcp/jsonrpc.h"
#include "tools/mcp/tools.h"

#define META_VERSION "io.modelcontextprotocol/protocolVersion"
#define META_CAPABILITIES "io.modelcontextprotocol/clientCapabilities"
#define META_SERVER "io.modelcontextprotocol/serverInfo"

#define INPUT_NAME "consent"

#define UNSUPPORTED_VERSION (-32022)
#define MAX_BATCH_MESSAGES 1024

/* Newest first. To a server that has only tools, the oldest three differ only in batches. */
static const char *const revisions[] = {"2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26",
                                        "2024-11-05"};
enum {
    REVISION_STATELESS,
    REVISION_HANDSHAKE,
    REVISION_BATCHES = 3
};

/* The answers to a batch go out together, once the last of its requests is released. */
struct mcp_batch {
    struct buffer answers; /* one to a line */
    struct buffer *out;
    size_t holders;
};

static int revision_find(const json_t *name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(revisions); i++)
        if (jsonrpc_string_is(name, revisions[i]))
            return (int)i;
    return -1;
}

static void put_server_info(struct buffer *out, const char *key)
{
    json_put_object(out, key);
    json_put_string(out, "name", "sandglass");
    json_put_string(out, "title", "Sandglass");
    json_put_string(out, "version", SANDGLASS_VERSION);
    json_end_object(out);
}

static void result_begin(struct buffer *out, const struct mcp_request *request)
{
    jsonrpc_begin(out, request->id, NULL, "result");
    if (!request->stateless)
        return;
    json_put_string(out, "resultType", "complete");
    json_put_object(out, "_meta");
    put_server_info(out, META_SERVER);
    json_end_object(out);
}

/* For a handler to return. */
#define REFUSE(out, id, code, ...) (jsonrpc_refuse(out, id, code, __VA_ARGS__), MCP_NOTHING)

static void refuse_revision(struct buffer *out, const json_t *id, json_t *requested)
{
    jsonrpc_begin(out, id, NULL, "error");
    json_put_int(out, "code", UNSUPPORTED_VERSION);
    json_put_string(out, "message", "unsupported protocol version");
    json_put_object(out, "data");
    json_put_strings(out, "supported", revisions, ARRAY_LENGTH(revisions));
    jsonrpc_put_printable(out, "requested", requested);
    json_end_object(out);
    jsonrpc_end(out);
}

static void put_introduction(const struct mcp_protocol *protocol, const struct mcp_request *request)
{
    json_put_object(request->out, "capabilities");
    json_put_object(request->out, "tools");
    json_end_object(request->out);
    json_end_object(request->out);
    json_put_string(request->out, "instructions", protocol->instructions);
}

/* These answers seldom change, but name one user's workspace and policy. */
static void put_cache_hints(struct buffer *out)
{
    json_put_int(out, "ttlMs", 5 * MINUTE_MS);
    json_put_string(out, "cacheScope", "private");
}

/* An empty object stands for forms alone. */
static bool shows_forms(const json_t *capabilities)
{
    const json_t *modes = json_object_get(capabilities, "elicitation");

    return json_is_object(modes) &&
           (json_object_get(modes, "form") || !json_object_get(modes, "url"));
}

static enum mcp_action on_initialize(struct mcp_protocol *protocol, struct mcp_request *request,
                                     json_t *params)
{
    json_t *asked = json_object_get(params, "protocolVersion");
    int revision = revision_find(asked);

    if (!json_is_string(asked))
        return REFUSE(request->out, request->id, RPC_INVALID_PARAMS,
                      "protocolVersion must be a string");
    if (request->batch)
        return REFUSE(request->out, request->id, RPC_INVALID_REQUEST,
                      "initialize cannot be part of a batch");
    protocol->initialized = true;
    protocol->elicits = shows_forms(json_object_get(params, "capabilities"));
    protocol->takes_batches = revision == REVISION_BATCHES;
    result_begin(request->out, request);
    json_put_string(request->out, "protocolVersion", revisions[MAX(revision, REVISION_HANDSHAKE)]);
    put_server_info(request->out, "serverInfo");
    put_introduction(protocol, request);
    jsonrpc_end(request->out);
    return MCP_NOTHING;
}

static enum mcp_action on_discover(struct mcp_protocol *protocol, struct mcp_request *request,
                                   json_t *params)
{
    (void)params;
    result_begin(request->out, request);
    json_put_strings(request->out, "supportedVersions", revisions, ARRAY_LENGTH(revisions));
    put_introduction(protocol, request);
    put_cache_hints(request->out);
    jsonrpc_end(request->out);
    return MCP_NOTHING;
}

static enum mcp_action on_ping(struct mcp_protocol *protocol, struct mcp_request *request,
                               json_t *params)
{
    (void)protocol;
    (void)params;
    result_begin(request->out, request);
    jsonrpc_end(request->out);
    return MCP_NOTHING;
}

static enum mcp_action on_list(struct mcp_protocol *protocol, struct mcp_request *request,
                               json_t *params)
{
    if (json_is_string(json_object_get(params, "cursor")))
        return REFUSE(request->out, request->id, RPC_INVALID_PARAMS,
                      "unknown cursor: the tools fit on one page");
    result_begin(request->out, request);
    jsonrpc_put_printable(request->out, "tools", protocol->tools);
    if (request->stateless)
        put_cache_hints(request->out);
    jsonrpc_end(request->out);
    return MCP_NOTHING;
}

static enum mcp_action on_call(struct mcp_protocol *protocol, struct mcp_request *request,
                               json_t *params)
{
    json_t *name = json_object_get(params, "name");
    json_t *token = json_object_get(json_object_get(params, "_meta"), "progressToken");
    struct error error;

    if (!json_is_string(name))
        return REFUSE(request->out, request->id, RPC_INVALID_PARAMS, "name must be a string");
    for (size_t i = 0; i < TOOL_COUNT; i++)
        if (jsonrpc_string_is(name, mcp_tools[i].name))
            request->tool = &mcp_tools[i];
    if (!request->tool)
        return REFUSE(request->out, request->id, RPC_INVALID_PARAMS, "unknown tool \"%.64s\"",
                      json_string_value(name));

    request->arguments = json_object_get(params, "arguments");
    if (json_is_null(request->arguments))
        request->arguments = NULL;
    if (request->arguments && !json_is_object(request->arguments))
        return REFUSE(request->out, request->id, RPC_INVALID_PARAMS, "arguments must be an object");
    /* The model can mend these, so they are the tool's errors and not the protocol's. */
    if (mcp_tool_check(request->tool, request->arguments, &error) < 0) {
        mcp_answer_call(request, error.message, NULL, true);
        return MCP_NOTHING;
    }
    request->progress_token = jsonrpc_is_id(token) ? token : NULL;
    request->elicits =
        request->stateless
            ? shows_forms(json_object_get(json_object_get(params, "_meta"), META_CAPABILITIES))
            : protocol->elicits;
    if (request->stateless) {
        request->question = json_object_get(params, "requestState");
        request->reply = json_object_get(json_object_get(params, "inputResponses"), INPUT_NAME);
    }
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
    struct buffer *out = request->out;

    if (version && !json_is_string(version))
        return REFUSE(out, request->id, RPC_INVALID_PARAMS, META_VERSION " must be a string");
    if (version && revision_find(version) < 0) {
        refuse_revision(out, request->id, version);
        return MCP_NOTHING;
    }
    if (revision_find(version) == REVISION_STATELESS) {
        if (!json_is_object(json_object_get(meta, META_CAPABILITIES)))
            return REFUSE(out, request->id, RPC_INVALID_PARAMS, "_meta lacks " META_CAPABILITIES);
        request->stateless = true;
        phase = STATELESS;
    }
    for (const struct method *method = methods; method < methods + ARRAY_LENGTH(methods);
         method++) {
        if (!jsonrpc_string_is(name, method->name))
            continue;
        if (method->phases & phase)
            return method->handle(protocol, request, params);
        if (phase == FRESH)
            return REFUSE(out, request->id, RPC_INVALID_PARAMS,
                          "_meta lacks " META_VERSION ", and there was no initialize");
    }
    return REFUSE(out, request->id, RPC_NO_METHOD, "unknown method \"%.64s\"",
                  json_string_value(name));
}

static enum mcp_action notice(struct mcp_request *request, const json_t *name, const json_t *params)
{
    request->id = json_object_get(params, "requestId");
    return jsonrpc_string_is(name, "notifications/cancelled") && jsonrpc_is_id(request->id)
               ? MCP_CANCEL
               : MCP_NOTHING;
}

static enum mcp_action decode_message(struct mcp_protocol *protocol, struct mcp_request *request)
{
    struct jsonrpc_request read;

    if (jsonrpc_is_response(request->root)) {
        request->question = json_object_get(request->root, "id");
        request->reply = json_object_get(request->root, "result");
        return MCP_ANSWER;
    }
    if (!jsonrpc_read(request->root, &read, request->out))
        return MCP_NOTHING;
    request->id = read.id;
    return read.id ? dispatch(protocol, request, read.method, read.params)
                   : notice(request, read.method, read.params);
}

static enum mcp_action batch_begin(struct mcp_request *request)
{
    size_t count = json_array_size(request->root);

    if (count == 0 || count > MAX_BATCH_MESSAGES)
        return REFUSE(request->out, NULL, RPC_INVALID_REQUEST, "a batch must hold 1 to %d messages",
                      MAX_BATCH_MESSAGES);
    request->batch = xcalloc(1, sizeof(*request->batch));
    *request->batch = (struct mcp_batch){.out = request->out, .holders = 1};
    return MCP_BATCH;
}

static void batch_end(struct mcp_batch *batch)
{
    struct buffer *answers = &batch->answers;

    for (size_t at = 0; at < answers->length; at++)
        if (answers->data[at] == '\n')
            answers->data[at] = at + 1 < answers->length ? ',' : ']';
    if (answers->length)
        buffer_printf(batch->out, "[%s\n", answers->data);
    buffer_free(answers);
    free(batch);
}

enum mcp_action mcp_decode(struct mcp_protocol *protocol, const char *line, size_t length,
                           struct mcp_request *request)
{
    *request = (struct mcp_request){.root = jsonrpc_parse(line, length, &protocol->out),
                                    .out = &protocol->out};
    if (json_is_array(request->root) && protocol->takes_batches)
        return batch_begin(request);
    return request->root ? decode_message(protocol, request) : MCP_NOTHING;
}

enum mcp_action mcp_decode_member(struct mcp_protocol *protocol, const struct mcp_request *batch,
                                  size_t index, struct mcp_request *request)
{
    *request = (struct mcp_request){.root = json_array_get(batch->root, index),
                                    .batch = batch->batch,
                                    .out = &batch->batch->answers};
    mcp_request_hold(request);
    return decode_message(protocol, request);
}

void mcp_request_hold(const struct mcp_request *request)
{
    json_incref(request->root);
    if (request->batch)
        request->batch->holders++;
}

void mcp_request_release(struct mcp_request *request)
{
    json_decref(request->root);
    if (request->batch && --request->batch->holders == 0)
        batch_end(request->batch);
    *request = (struct mcp_request){0};
}

/* Leaves the list of contents open. */
static struct buffer *content_begin(const struct mcp_request *request, const char *text)
{
    struct buffer *out = request->out;

    result_begin(out, request);
    json_put_array(out, "content");
    json_put_object(out, NULL);
    json_put_string(out, "type", "text");
    jsonrpc_put_text(out, "text", text);
    json_end_object(out);
    return out;
}

void mcp_answer_image(const struct mcp_request *request, const char *caption,
                      const char *media_type, const struct buffer *image)
{
    struct buffer *out = content_begin(request, caption);

    json_put_object(out, NULL);
    json_put_string(out, "type", "image");
    json_put_string(out, "mimeType", media_type);
    json_put_raw(out, "data", "\"", 1);
    base64_encode(out, image->data, image->length);
    buffer_append_byte(out, '"');
    json_end_object(out);
    json_end_array(out);
    json_put_bool(out, "isError", false);
    jsonrpc_end(out);
}

void mcp_answer_call(const struct mcp_request *request, const char *text, json_t *structured,
                     bool is_error)
{
    struct buffer *out = content_begin(request, text);

    json_end_array(out);
    if (structured)
        jsonrpc_put_printable(out, "structuredContent", structured);
    json_put_bool(out, "isError", is_error);
    jsonrpc_end(out);
}

static void put_form(struct buffer *out, const char *message, const json_t *form)
{
    jsonrpc_put_text(out, "message", message);
    jsonrpc_put(out, "requestedSchema", form);
}

void mcp_elicit(struct mcp_protocol *protocol, const struct mcp_request *call,
                const json_t *question, const char *message, const json_t *form)
{
    struct buffer *out = call->stateless ? call->out : &protocol->out;

    if (!call->stateless) {
        jsonrpc_begin(out, question, "elicitation/create", "params");
        put_form(out, message, form);
        jsonrpc_end(out);
        return;
    }
    jsonrpc_begin(out, call->id, NULL, "result");
    json_put_string(out, "resultType", "input_required");
    jsonrpc_put(out, "requestState", question);
    json_put_object(out, "inputRequests");
    json_put_object(out, INPUT_NAME);
    json_put_string(out, "method", "elicitation/create");
    json_put_object(out, "params");
    json_put_string(out, "mode", "form");
    put_form(out, message, form);
    buffer_append_string(out, "}}}");
    jsonrpc_end(out);
}

void mcp_send_progress(struct mcp_protocol *protocol, const struct mcp_request *request,
                       int64_t progress, const char *message)
{
    jsonrpc_begin(&protocol->out, NULL, "notifications/progress", "params");
    jsonrpc_put(&protocol->out, "progressToken", request->progress_token);
    json_put_int(&protocol->out, "progress", progress);
    jsonrpc_put_text(&protocol->out, "message", message);
    jsonrpc_end(&protocol->out);
}
