#include "executor/rpc/intake.h"

#include <string.h>

#include "executor/bounds.h"
#include "executor/rpc/decode.h"
#include "executor/rpc/request.h"

/* A line longer than this takes more than a millisecond to decode, so a worker does that. */
#define LONG_LINE_BYTES (32 * KIB)

/* A line on its way to being a request, or a refusal. */
struct intake {
    struct arena arena;
    struct decoded decoded;
    int code;
    struct error error;
};

static void intake_free(struct intake *intake)
{
    json_decref(intake->decoded.document);
    arena_free(&intake->arena);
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

static int refuse_too_long(const struct account *account, struct error *error)
{
    if (account_is_full(account))
        error_set(error, 0, "the request is too large while this uid holds %s, its limit",
                  units_size(MAX_CALLER_MEMORY_BYTES).text);
    else
        error_set(error, 0, "the request is larger than the limit of %s",
                  units_size(MAX_REQUEST_BYTES).text);
    return RPC_LIMIT;
}

static void dispatch(struct connection *connection, struct intake *intake)
{
    const struct decoded *decoded = &intake->decoded;
    struct request *request = NULL;

    if (intake->code == 0)
        intake->code = admit(connection_caller(connection), decoded->method, &intake->error);
    if (intake->code == 0 && !(request = request_new(connection, decoded->id, &intake->arena))) {
        error_set(&intake->error, 0, "out of memory");
        intake->code = RPC_INTERNAL_ERROR;
    }
    if (request) {
        request->document_bytes = decoded->document_bytes;
        decoded->method->handle(request, decoded->params);
    } else if (decoded->id) {
        refusal_append(connection_begin(connection), decoded->id, intake->code,
                       intake->error.message);
        connection_end(connection, NULL);
    }
    intake_free(intake);
}

/* The connection takes no other line meanwhile, so that requests start in their order. */
struct long_line {
    struct tie tie;
    struct task task;
    struct account *account;
    size_t charged_bytes;
    bool decoding;
    struct intake intake;
    size_t length;
    char data[];
};

static void long_line_free(struct long_line *line)
{
    account_charge(line->account, &line->charged_bytes, 0);
    free(line);
}

static int long_line_decode(struct task *task)
{
    struct long_line *line = CONTAINER_OF(task, struct long_line, task);
    struct intake *intake = &line->intake;

    return decode_request(line->data, line->length, &intake->arena, &intake->decoded,
                          &intake->error);
}

static void long_line_dispatch(struct tie *tie)
{
    struct long_line *line = CONTAINER_OF(tie, struct long_line, tie);
    struct connection *connection = tie->connection;

    connection_untie(tie);
    connection_hold_lines(connection, false);
    dispatch(connection, &line->intake);
    long_line_free(line);
}

static void long_line_cut(struct tie *tie)
{
    struct long_line *line = CONTAINER_OF(tie, struct long_line, tie);

    if (line->decoding && !lane_withdraw(&line->task))
        return;
    intake_free(&line->intake);
    long_line_free(line);
}

/* Decoded, it is many times larger, and it waits for as long as its client does not read. */
static void long_line_recharge(struct long_line *line)
{
    struct intake *intake = &line->intake;

    if (account_is_full(line->account)) {
        json_decref(intake->decoded.document);
        intake->decoded = (struct decoded){.id = intake->decoded.id};
        intake->code = refuse_too_long(line->account, &intake->error);
    }
    account_charge(line->account, &line->charged_bytes,
                   line->length + intake->arena.bytes + intake->decoded.document_bytes);
}

static void long_line_decoded(struct task *task, int code)
{
    struct long_line *line = CONTAINER_OF(task, struct long_line, task);

    line->decoding = false;
    line->intake.code = code;
    long_line_recharge(line);
    if (line->tie.connection)
        connection_queue_writer(&line->tie);
    else
        long_line_cut(&line->tie);
}

static bool long_line_start(struct connection *connection, const struct line *given)
{
    struct long_line *line = malloc(sizeof(*line) + given->length);

    if (!line)
        return false;
    *line = (struct long_line){
        .tie = {.cut = long_line_cut, .write = long_line_dispatch, .owes_message = true},
        .task = {.work = long_line_decode, .done = long_line_decoded},
        .account = connection_caller(connection)->account,
        .decoding = true,
        .length = given->length,
    };
    memcpy(line->data, given->data, given->length);
    account_charge(line->account, &line->charged_bytes, line->length);
    connection_tie(connection, &line->tie);
    connection_hold_lines(connection, true);
    lane_submit(&line->account->compute_lane, &line->task);
    return true;
}

void intake_line(struct connection *connection, const struct line *line)
{
    struct intake intake = {0};

    if (line->length > LONG_LINE_BYTES && long_line_start(connection, line))
        return;
    intake.code =
        decode_request(line->data, line->length, &intake.arena, &intake.decoded, &intake.error);
    if (!line->whole)
        intake.code = refuse_too_long(connection_caller(connection)->account, &intake.error);
    dispatch(connection, &intake);
}

void intake_descriptors(struct connection *connection)
{
    refusal_append(connection_begin(connection), "null", RPC_INVALID_REQUEST,
                   "descriptors cannot be sent to the daemon; it reads no more of this connection");
    connection_end(connection, NULL);
}
