/* The envelopes of answers and notifications, and a request's memory. */
#include "executor/rpc/request.h"

#include <string.h>

static void begin_answer(struct buffer *out, const char *id)
{
    json_put_object(out, NULL);
    json_put_string(out, "jsonrpc", "2.0");
    json_put_raw(out, "id", id, strlen(id));
}

void refusal_append(struct buffer *out, const char *id, enum rpc_code code, const char *message)
{
    begin_answer(out, id);
    json_put_object(out, "error");
    json_put_int(out, "code", code);
    json_put_string(out, "message", message);
    json_end_object(out);
    json_end_object(out);
}

struct connection *request_recipient(const struct request *request)
{
    return request->id ? request->tie.connection : NULL;
}

static struct buffer *answer_buffer(struct request *request)
{
    struct connection *recipient = request_recipient(request);

    return recipient ? connection_begin(recipient) : &request->discarded;
}

static void request_free(struct request *request)
{
    struct arena arena = request->arena;

    connection_untie(&request->tie);
    account_charge(request->account, &request->charged_bytes, 0);
    buffer_free(&request->discarded);
    arena_free(&arena);
}

struct buffer *request_begin(struct request *request)
{
    struct buffer *out = answer_buffer(request);

    begin_answer(out, request->id ? request->id : "null");
    json_put_object(out, "result");
    return out;
}

static void send_and_free(struct request *request)
{
    if (request_recipient(request))
        connection_end(request->tie.connection, NULL);
    request_free(request);
}

void request_end(struct request *request)
{
    buffer_append_string(answer_buffer(request), "}}");
    send_and_free(request);
}

void request_fail(struct request *request, enum rpc_code code, const char *format, ...)
{
    CLEANUP_BUFFER struct buffer message = {0};
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(&message, format, arguments);
    va_end(arguments);
    refusal_append(answer_buffer(request), request->id ? request->id : "null", code,
                   buffer_message(&message));
    send_and_free(request);
}

void request_fail_with(struct request *request, int result, const struct error *error)
{
    static const struct {
        int cause;
        enum rpc_code code;
    } codes[] = {
        {EINVAL, RPC_INVALID_PARAMS}, {ENOENT, RPC_NOT_FOUND},      {EACCES, RPC_FORBIDDEN},
        {EALREADY, RPC_WRONG_STATE},  {ESHUTDOWN, RPC_WRONG_STATE}, {ENOBUFS, RPC_LIMIT},
    };
    enum rpc_code code = RPC_INTERNAL_ERROR;

    for (size_t i = 0; i < ARRAY_LENGTH(codes); i++)
        if (codes[i].cause == -result)
            code = codes[i].code;
    request_fail(request, code, "%s", error->message);
}

struct buffer *notification_begin(struct connection *connection, const char *method)
{
    struct buffer *out = connection_begin(connection);

    json_put_object(out, NULL);
    json_put_string(out, "jsonrpc", "2.0");
    json_put_string(out, "method", method);
    json_put_object(out, "params");
    return out;
}

void notification_end(struct connection *connection, struct passed_fds *fds)
{
    buffer_append_string(connection_begin(connection), "}}");
    connection_end(connection, fds);
}

static void connection_lost(struct tie *tie)
{
    struct request *request = CONTAINER_OF(tie, struct request, tie);

    request->caller = NULL;
    if (!request->abandon)
        return;
    request->abandon(request);
    request_free(request);
}

struct request *request_new(struct connection *connection, const char *id, struct arena *arena)
{
    struct request *request = arena_alloc(arena, 1, sizeof(*request));

    if (!request)
        return NULL;
    request->tie = (struct tie){.cut = connection_lost, .owes_message = true};
    request->host = connection_host(connection);
    request->caller = connection_caller(connection);
    request->account = request->caller->account;
    request->id = id;
    request->arena = *arena;
    *arena = (struct arena){0};
    account_charge(request->account, &request->charged_bytes, request->arena.bytes);
    connection_tie(connection, &request->tie);
    return request;
}
