#include "executor/session/rpc/dispatch.h"

#include "executor/bounds.h"
#include "executor/session/rpc/decode.h"
#include "executor/session/rpc/request.h"

static int admit(struct session *session, const struct line *line, struct error *error)
{
    uid_t uid = (uid_t)session->setup.caller_uid;

    if (line->whole ? line->length > SHORT_LINE_BYTES && session_is_full(session, true)
                    : session->memory_bytes >= MAX_CALLER_MEMORY_BYTES)
        return refuse_for_memory(uid, error);
    if (!line->whole)
        return error_set(error, ENOBUFS, "the request is larger than the limit of %s",
                         units_size(MAX_REQUEST_BYTES).text);
    return session->open_requests >= MAX_OPEN_REQUESTS ? refuse_for_requests(uid, error) : 0;
}

static void take_line(struct connection *connection, const struct line *line)
{
    CLEANUP_ARENA struct arena arena = {0};
    struct decoded decoded;
    struct error error;
    int code = decode_request(line->data, line->length, &arena, &decoded, &error);

    if ((code == 0 || !line->whole) && admit(connection_session(connection), line, &error) < 0)
        code = RPC_LIMIT;
    if (code == 0) {
        struct request *request = request_new(connection, decoded.id, &arena);

        request->method = decoded.method;
        request->params = decoded.params;
        request->line = (struct bytes){line->data, line->length};
        decoded.method->handle(request);
    } else if (decoded.id) {
        refusal_append(connection_begin(connection), decoded.id, code, error.message);
        connection_end(connection, NULL);
    }
    json_decref(decoded.document);
}

void dispatch_connection(struct session *session, uint32_t number, struct passed_fds *fds)
{
    connection_open(session, number, fds, take_line);
}
