/* Whatever an MCP client sends, each line gets at most one answer, and that is one line of JSON. */
#include "tests/fuzz/fuzz.h"
#include "tools/mcp/protocol.h"
#include "tools/mcp/tools.h"

static void decode_line(struct mcp_protocol *protocol, const char *line, size_t length)
{
    struct buffer *out = &protocol->out;
    struct mcp_request request;

    if (mcp_decode(protocol, line, length, &request) == MCP_CALL) {
        CLEANUP_JSON json_t *params = mcp_tool_forward(request.tool, request.arguments);

        REQUIRE(params && request.id && out->length == 0);
        REQUIRE(!json_object_get(params, "profile") && !json_object_get(params, "workspace"));
        mcp_answer_call(protocol, &request, "text", params, false);
    }
    if (out->length) {
        CLEANUP_JSON json_t *answer = json_loadb(out->data, out->length, JSON_ALLOW_NUL, NULL);

        REQUIRE(!json_object_get(answer, "result") != !json_object_get(answer, "error"));
        REQUIRE(memchr(out->data, '\n', out->length) == out->data + out->length - 1);
    }
    mcp_request_release(&request);
    buffer_free(out);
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
        next += length + (newline != NULL);
    }
    return 0;
}
