/* Whatever an MCP client sends, each line gets at most one answer, and that is one line of JSON. */
#include "tests/fuzz/fuzz.h"
#include "tools/mcp/jsonrpc.h"
#include "tools/mcp/protocol.h"
#include "tools/mcp/tools.h"

static void check_one_answer(const json_t *answer)
{
    REQUIRE(!json_object_get(answer, "result") != !json_object_get(answer, "error"));
}

/* Also empties `out`. */
static void check_answer(struct buffer *out)
{
    json_auto_t *answer = json_loadb(out->data, out->length, JSON_ALLOW_NUL, NULL);

    for (size_t i = 0; i < json_array_size(answer); i++)
        check_one_answer(json_array_get(answer, i));
    if (json_array_size(answer) == 0)
        check_one_answer(answer);
    REQUIRE(memchr(out->data, '\n', out->length) == out->data + out->length - 1);
    buffer_free(out);
}

static void handle(struct mcp_protocol *protocol, enum mcp_action action,
                   struct mcp_request *request)
{
    struct mcp_request member;

    if (action == MCP_CALL) {
        json_auto_t *params = mcp_tool_forward(request->tool, request->arguments);

        REQUIRE(params && request->id && protocol->out.length == 0);
        REQUIRE(!json_object_get(params, "profile") && !json_object_get(params, "workspace"));
        mcp_answer_call(request, "text", params, false);
    }
    for (size_t i = 0; action == MCP_BATCH && i < json_array_size(request->root); i++)
        handle(protocol, mcp_decode_member(protocol, request, i, &member), &member);
    mcp_request_release(request);
}

static void decode_line(struct mcp_protocol *protocol, const char *line, size_t length)
{
    struct mcp_request request;

    handle(protocol, mcp_decode(protocol, line, length, &request), &request);
    if (protocol->out.length)
        check_answer(&protocol->out);
}

/* A line that is too long arrives in pieces, and is refused with the id that it had. */
static void refuse_line(struct buffer *out, const char *line, size_t length)
{
    json_auto_t *whole = json_loadb(line, length, JSON_REJECT_DUPLICATES, NULL);
    json_t *id = json_object_get(whole, "id");
    struct mcp_envelope envelope = {0};

    mcp_envelope_feed(&envelope, line, length / 2);
    mcp_envelope_feed(&envelope, line + length / 2, length - length / 2);
    if (json_object_get(whole, "method") && jsonrpc_is_id(id) && length <= ENVELOPE_MAX_BYTES) {
        json_auto_t *found = mcp_envelope_id(&envelope);

        REQUIRE(json_equal(found, id));
    }
    jsonrpc_refuse_oversized(out, &envelope, length);
    check_answer(out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static json_t *tools;
    const char *next = (const char *)data, *end = next + size;
    struct mcp_protocol protocol = {.instructions = ""};

    protocol.tools = tools = tools ?: mcp_tools_describe("", false);
    while (next < end) {
        const char *newline = memchr(next, '\n', end - next);
        size_t length = (newline ?: end) - next;

        decode_line(&protocol, next, length);
        refuse_line(&protocol.out, next, length);
        next += length + (newline != NULL);
    }
    return 0;
}
