#include "executor/session/rpc/request.h"

#include <string.h>

#include "lib/base64.h"

enum {
    ENCODING_UTF8,
    ENCODING_BASE64
};
static const char *const encoding_names[] = {"utf-8", "base64", NULL};

const struct field data_fields[] = {
    METHOD_FIELD("data", FIELD_DATA, input, "What to write."),
    METHOD_FIELD("encoding", FIELD_CHOICE, encoding, "That of `data`; utf-8.",
                 .choices = encoding_names),
    {0},
};

int request_decode_input(struct request *request, struct error *error)
{
    CLEANUP_BUFFER struct buffer binary = {0};
    struct bytes *data = &request->params.input;

    if (request->params.encoding != ENCODING_BASE64)
        return 0;
    if (base64_decode(&binary, data->data, data->length) < 0)
        return error_set(error, EINVAL, "data: must be valid base64");
    *data = (struct bytes){arena_copy(&request->arena, buffer_string(&binary), binary.length),
                           binary.length};
    return 0;
}

static struct connection *recipient_of(const struct request *request)
{
    return request->id ? request->attachment.connection : NULL;
}

static struct buffer *answer_buffer(struct request *request)
{
    return recipient_of(request) ? connection_begin(recipient_of(request)) : &request->discarded;
}

static void release_lines(struct request *request)
{
    if (request->holds_lines && request->attachment.connection)
        connection_hold_lines(request->attachment.connection, false);
    request->holds_lines = false;
}

void request_free(struct request *request)
{
    struct arena arena = request->arena;

    if (request->release)
        request->release(request);
    release_lines(request);
    session_drop_ask(request->session, &request->ask);
    timer_stop(&request->timer);
    job_unlisten(&request->listener);
    connection_detach(&request->attachment);
    buffer_free(&request->discarded);
    arena_free(&arena);
}

struct buffer *request_begin(struct request *request)
{
    struct buffer *out = answer_buffer(request);

    buffer_printf(out, "{\"jsonrpc\":\"2.0\",\"id\":%s,\"result\":{", request->id ?: "null");
    return out;
}

struct buffer *request_begin_failure(struct request *request, enum rpc_code code,
                                     const char *message)
{
    struct buffer *out = answer_buffer(request);

    buffer_printf(out, "{\"jsonrpc\":\"2.0\",\"id\":%s,\"error\":{", request->id ?: "null");
    json_put_int(out, "code", code);
    json_put_string(out, "message", message);
    return out;
}

static void send_and_free(struct request *request)
{
    if (recipient_of(request))
        connection_end(recipient_of(request), NULL);
    request_free(request);
}

void request_end(struct request *request)
{
    buffer_append_string(answer_buffer(request), "}}");
    send_and_free(request);
}

static void write_answer(struct attachment *attachment)
{
    struct request *request = CONTAINER_OF(attachment, struct request, attachment);

    request->put(request, request_begin(request));
    request_end(request);
}

void request_answer(struct request *request, void (*put)(struct request *, struct buffer *))
{
    request->put = put;
    request->attachment.write = write_answer;
    connection_when_writable(&request->attachment);
}

void request_fail(struct request *request, enum rpc_code code, const char *format, ...)
{
    CLEANUP_BUFFER struct buffer message = {0};
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(&message, format, arguments);
    va_end(arguments);
    refusal_append(answer_buffer(request), request->id ?: "null", code, buffer_string(&message));
    send_and_free(request);
}

void request_fail_with(struct request *request, int result, const struct error *error)
{
    request_fail(request, refusal_code(result), "%s", error->message);
}

static void monitor_replied(struct ask *ask, enum event_type type, struct bytes body,
                            struct passed_fds *fds)
{
    struct request *request = CONTAINER_OF(ask, struct request, ask);
    int32_t code;

    release_lines(request);
    if (type == EVENT_REFUSAL) {
        memcpy(&code, body.data, sizeof(code));
        request_fail(request, code, "%s", body.data + sizeof(struct refusal));
    } else if (type == EVENT_REPLY) {
        request->replied(request, body, fds);
    }
}

void request_ask(struct request *request, enum request_type type, const struct params *params,
                 request_step *replied)
{
    struct connection *connection = request->attachment.connection;

    request->replied = replied;
    request->ask.replied = monitor_replied;
    request->holds_lines = !request->is_overtaken;
    if (request->holds_lines)
        connection_hold_lines(connection, true);
    session_send(request->session, type, connection_number(connection), params, &request->ask);
}

static void pass_reply(struct request *request, struct bytes reply, struct passed_fds *fds)
{
    (void)fds;
    buffer_append(request_begin(request), reply.data, reply.length);
    request_end(request);
}

void request_forward(struct request *request)
{
    request_ask(request, request->method->asks, &request->params.common, pass_reply);
}

struct buffer *notification_begin(struct connection *connection, const char *method)
{
    struct buffer *out = connection_begin(connection);

    buffer_printf(out, "{\"jsonrpc\":\"2.0\",\"method\":\"%s\",\"params\":{", method);
    return out;
}

void notification_end(struct connection *connection, struct passed_fds *fds)
{
    buffer_append_string(connection_begin(connection), "}}");
    connection_end(connection, fds);
}

static void connection_lost(struct attachment *attachment)
{
    struct request *request = CONTAINER_OF(attachment, struct request, attachment);

    if (!request->ask.made)
        request_free(request);
}

struct request *request_new(struct connection *connection, const char *id, struct arena *arena)
{
    struct request *request = arena_alloc(arena, 1, sizeof(*request));

    request->attachment = (struct attachment){.cut = connection_lost, .owes_message = true};
    request->session = connection_session(connection);
    request->id = id;
    request->arena = *arena;
    *arena = (struct arena){0};
    connection_attach(connection, &request->attachment);
    return request;
}

void request_keep_line(struct request *request)
{
    request->line.data = arena_copy(&request->arena, request->line.data, request->line.length);
}
