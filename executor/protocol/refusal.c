#include "executor/protocol/refusal.h"

#include "executor/bounds.h"
#include "lib/jsonwrite.h"

enum rpc_code refusal_code(int result)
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
    return code;
}

void refusal_append(struct buffer *out, const char *id, enum rpc_code code, const char *message)
{
    buffer_printf(out, "{\"jsonrpc\":\"2.0\",\"id\":%s", id);
    json_put_object(out, "error");
    json_put_int(out, "code", code);
    json_put_string(out, "message", message);
    buffer_append_string(out, "}}");
}

int refuse_job(const char *id, struct error *error)
{
    return error_set(error, ENOENT,
                     "there is no job \"%.100s\" of yours; a finished job is kept for 24 hours, or "
                     "for up to one after its result was collected",
                     id);
}

int refuse_for_memory(uid_t uid, struct error *error)
{
    return error_set(error, ENOBUFS,
                     "uid %u holds %s of the daemon's memory, which is the limit; let some jobs "
                     "finish",
                     uid, units_size(MAX_CALLER_MEMORY_BYTES).text);
}

int refuse_for_requests(uid_t uid, struct error *error)
{
    return error_set(error, ENOBUFS,
                     "uid %u has %d open requests and attachments, which is the limit", uid,
                     MAX_OPEN_REQUESTS);
}
