#include "tools/mcp/server.h"

#include <limits.h>
#include <poll.h>
#include <string.h>

#include "lib/io.h"
#include "lib/units.h"
#include "tools/mcp/access.h"
#include "tools/mcp/calls.h"
#include "tools/mcp/jsonrpc.h"
#include "tools/mcp/setting.h"
#include "tools/mcp/tools.h"

#define MAX_MESSAGE_BYTES (4 * MIB)
#define SERVER_FDS 3 /* stdin, stdout and the daemon */
#define READ_BYTES (64 * KIB)
/* A client that leaves this much unread is not listened to until it catches up. */
#define MAX_BACKLOG_BYTES (16 * MIB)
/* After stdin ends, quick calls may finish. Hosts wait about 2 s before they send SIGTERM. */
#define LINGER_MS SECOND_MS

#define INSTRUCTIONS                                                                               \
    "Sandglass runs commands in a sandbox, for as long as they make progress, and explains those " \
    "that hang. Start with run. When an answer says that a job is still running, follow it with "  \
    "wait and do not run it again. Kill your background jobs when you are done with them."

struct server {
    struct mcp_protocol protocol;
    struct mcp_calls calls;
    struct mcp_access access;
    struct buffer line; /* the start of a message */
    bool skipping;      /* the rest of one that is too long */
    struct mcp_envelope skipped;
    size_t sent;       /* bytes of protocol.out */
    int64_t closed_ms; /* when stdin ended, or 0 */
};

static void request_handle(struct server *server, enum mcp_action action,
                           struct mcp_request *request)
{
    struct mcp_request member;

    if (action == MCP_CALL && request->tool == &mcp_tools[TOOL_REQUEST_ACCESS]) {
        mcp_access_call(&server->access, request);
    } else if (action == MCP_CALL) {
        mcp_calls_begin(&server->calls, request);
    } else if (action == MCP_ANSWER) {
        mcp_access_answer(&server->access, request);
    } else if (action == MCP_CANCEL) {
        mcp_calls_cancel(&server->calls, request->id);
        mcp_access_cancel(&server->access, request->id);
    }
    for (size_t i = 0; action == MCP_BATCH && i < json_array_size(request->root); i++)
        request_handle(server, mcp_decode_member(&server->protocol, request, i, &member), &member);
    mcp_request_release(request);
}

/* A grant, or a reload of the policy, can change what `run` has to say of the sandbox. */
static void describe_tools(struct server *server, struct mcp_session *session)
{
    if (!session->setting_changed)
        return;
    json_decref(server->protocol.tools);
    server->protocol.tools =
        mcp_setting_tools(session->job, session->tools, buffer_string(&session->setting));
    if (!session->options->publishes_servers)
        mcp_setting_omit(server->protocol.tools, TOOL_RUN, "port");
    session->setting_changed = false;
}

static void line_handle(struct server *server)
{
    struct mcp_request request;
    enum mcp_action action =
        mcp_decode(&server->protocol, buffer_string(&server->line), server->line.length, &request);

    request_handle(server, action, &request);
    describe_tools(server, server->calls.jobs.session);
    buffer_free(&server->line);
}

static void line_extend(struct server *server, const char *data, size_t length)
{
    if (!server->skipping && server->line.length + length > MAX_MESSAGE_BYTES) {
        server->skipping = true;
        server->skipped = (struct mcp_envelope){0};
        mcp_envelope_feed(&server->skipped, server->line.data, server->line.length);
        buffer_free(&server->line);
    }
    if (server->skipping)
        mcp_envelope_feed(&server->skipped, data, length);
    else
        buffer_append(&server->line, data, length);
}

static void line_end(struct server *server)
{
    if (server->skipping)
        jsonrpc_refuse_oversized(&server->protocol.out, &server->skipped, MAX_MESSAGE_BYTES);
    else
        line_handle(server);
    server->skipping = false;
}

static int client_read(struct server *server, struct error *error)
{
    char data[READ_BYTES];
    ssize_t count = read(STDIN_FILENO, data, sizeof(data));
    const char *next = data, *newline;

    if (count < 0 && (errno == EINTR || errno == EAGAIN))
        return 0;
    if (count < 0 && errno != ECONNRESET)
        return error_system(error, errno, "cannot read stdin");
    if (count <= 0) {
        server->closed_ms = clock_now_ms();
        line_end(server);
        return 0;
    }
    while ((newline = memchr(next, '\n', data + count - next))) {
        line_extend(server, next, newline - next);
        line_end(server);
        next = newline + 1;
    }
    line_extend(server, next, data + count - next);
    return 0;
}

/* Stdout is shared, so it stays blocking. After POLLOUT, PIPE_BUF bytes fit without waiting. */
static int client_write(struct server *server, struct error *error)
{
    struct buffer *out = &server->protocol.out;
    ssize_t count =
        write(STDOUT_FILENO, out->data + server->sent, MIN(out->length - server->sent, PIPE_BUF));

    if (count < 0)
        return errno == EINTR || errno == EAGAIN
                   ? 0
                   : error_system(error, errno, "cannot write stdout");
    server->sent += count;
    if (server->sent >= out->length / 2) {
        buffer_drop_front(out, server->sent);
        server->sent = 0;
    }
    return 0;
}

/* Waits for one round of events. Returns 1 to go on, and 0 at the end. */
static int server_step(struct server *server, struct mcp_session *session, struct error *error)
{
    int timeout_ms = mcp_calls_advance(&server->calls);

    mcp_access_advance(&server->access, &timeout_ms);
    size_t backlog = server->protocol.out.length - server->sent;
    struct pollfd fds[SERVER_FDS + MCP_MAX_SEARCHES] = {
        {server->closed_ms ? -1 : STDIN_FILENO, backlog < MAX_BACKLOG_BYTES ? POLLIN : 0, 0},
        {backlog ? STDOUT_FILENO : -1, POLLOUT, 0},
        {-1, 0, 0},
    };
    int result = 0;

    if (server->closed_ms) {
        int left_ms = (int)(server->closed_ms + LINGER_MS - clock_now_ms());

        if (left_ms <= 0 || (!backlog && !server->calls.count && !server->calls.images.count))
            return 0;
        timeout_ms = timeout_ms < 0 ? left_ms : MIN(timeout_ms, left_ms);
    }
    if (session->client)
        fds[2] =
            (struct pollfd){sandglass_fd(session->client), sandglass_events(session->client), 0};
    if (poll(fds, SERVER_FDS + mcp_calls_watch(&server->calls, fds + SERVER_FDS), timeout_ms) < 0)
        return errno == EINTR ? 1 : error_system(error, errno, "poll");
    if (fds[1].revents)
        result = client_write(server, error);
    if (fds[0].revents && result == 0)
        result = client_read(server, error);
    return result < 0 ? result : 1;
}

int mcp_serve(struct mcp_session *session, struct error *error)
{
    struct server server = {.protocol = {.instructions = INSTRUCTIONS}};
    int result;

    describe_tools(&server, session);
    mcp_calls_init(&server.calls, &server.protocol, session);
    mcp_access_init(&server.access, &server.protocol, session);
    do
        result = server_step(&server, session, error);
    while (result > 0);
    mcp_calls_free(&server.calls);
    mcp_access_free(&server.access);
    json_decref(server.protocol.tools);
    buffer_free(&server.line);
    buffer_free(&server.protocol.out);
    return result;
}
