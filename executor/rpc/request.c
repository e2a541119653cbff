/* A request's life: from its line to its handler, and from there to its answer. */
#include "executor/rpc/request.h"

#include <string.h>

#include "executor/bounds.h"
#include "executor/rpc/decode.h"

static void begin_answer(struct buffer *out, const char *id)
{
    json_put_object(out, NULL);
    json_put_string(out, "jsonrpc", "2.0");
    json_put_raw(out, "id", id, strlen(id));
}

static void put_error(struct buffer *out, const char *id, int code, const char *message)
{
    begin_answer(out, id);
    json_put_object(out, "error");
    json_put_int(out, "code", code);
    json_put_string(out, "message", message);
    json_end_object(out);
}

void refusal_append(struct buffer *out, const char *id, enum rpc_error code, const char *message)
{
    put_error(out, id, code, message);
    json_end_object(out);
}

static bool is_awaited(const struct request *request)
{
    return request->id && request->tie.connection;
}

static struct buffer *answer_buffer(struct request *request)
{
    return is_awaited(request) ? connection_begin(request->tie.connection) : &request->discarded;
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
    buffer_append_string(out, ",\"result\":");
    return out;
}

void request_end(struct request *request)
{
    json_end_object(answer_buffer(request));
    if (is_awaited(request))
        connection_end(request->tie.connection, NULL);
    request_free(request);
}

void request_fail(struct request *request, enum rpc_error code, const char *format, ...)
{
    CLEANUP_BUFFER struct buffer message = {0};
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(&message, format, arguments);
    va_end(arguments);
    put_error(answer_buffer(request), request->id ? request->id : "null", code,
              buffer_string(&message));
    request_end(request);
}

void request_fail_with(struct request *request, int result, const struct error *error)
{
    static const struct {
        int cause;
        enum rpc_error code;
    } codes[] = {
        {EINVAL, RPC_INVALID_PARAMS}, {ENOENT, RPC_NOT_FOUND},      {EACCES, RPC_FORBIDDEN},
        {EALREADY, RPC_WRONG_STATE},  {ESHUTDOWN, RPC_WRONG_STATE}, {ENOBUFS, RPC_LIMIT},
    };
    enum rpc_error code = RPC_INTERNAL_ERROR;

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
    buffer_append_string(out, ",\"params\":");
    return out;
}

void notification_end(struct connection *connection, struct passed_fds *fds)
{
    json_end_object(connection_begin(connection));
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

static void refuse(struct connection *connection, const char *id, int code, const char *message)
{
    if (!id)
        return;
    refusal_append(connection_begin(connection), id, code, message);
    connection_end(connection, NULL);
}

static int admit(const struct caller *caller, const struct method *method, struct error *error)
{
    if (method->root_only && caller->identity.uid != 0) {
        error_set(error, 0, "%s is for root, the daemon's owner, alone", method->name);
        return RPC_FORBIDDEN;
    }
    if (caller->account->open_requests >= MAX_OPEN_REQUESTS) {
        error_set(error, 0, "uid %u has %d open requests and attachments, which is the limit",
                  caller->identity.uid, MAX_OPEN_REQUESTS);
        return RPC_LIMIT;
    }
    return 0;
}

static void dispatch(struct connection *connection, const struct decoded *decoded,
                     struct arena *arena)
{
    struct request *request = arena_alloc(arena, 1, sizeof(*request));

    if (!request) {
        refuse(connection, decoded->id, RPC_INTERNAL_ERROR, "out of memory");
        return;
    }
    request->tie = (struct tie){.cut = connection_lost, .owes_message = true};
    request->host = connection_host(connection);
    request->caller = connection_caller(connection);
    request->account = request->caller->account;
    request->id = decoded->id;
    request->arena = *arena;
    *arena = (struct arena){0};
    account_charge(request->account, &request->charged_bytes, request->arena.bytes);
    connection_tie(connection, &request->tie);
    decoded->method->handle(request, decoded->params);
}

void request_on_line(struct connection *connection, const char *line, size_t length, bool whole)
{
    CLEANUP_ARENA struct arena arena = {0};
    struct decoded decoded;
    struct error error;
    int code = decode_request(line, length, &arena, &decoded, &error);

    if (!whole) {
        code = RPC_LIMIT;
        if (account_is_full(connection_caller(connection)->account))
            error_set(&error, 0, "the request is too large while this uid holds %s, its limit",
                      units_size(MAX_CALLER_MEMORY_BYTES).text);
        else
            error_set(&error, 0, "the request is larger than the limit of %s",
                      units_size(MAX_REQUEST_BYTES).text);
    }
    if (code == 0)
        code = admit(connection_caller(connection), decoded.method, &error);
    if (code == 0)
        dispatch(connection, &decoded, &arena);
    else
        refuse(connection, decoded.id, code, error.message);
    json_decref(decoded.document);
}
