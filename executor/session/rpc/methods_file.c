/*
 * file.read and file.write. Each transfer is a job: see launcher/transfer.h. What it reads is held
 * for its client and never spooled, and the job waits while that client is behind.
 */
#include <string.h>

#include "executor/session/reader.h"
#include "executor/session/rpc/follow.h"
#include "executor/session/rpc/transfer_outcome.h"
#include "executor/session/spool.h"
#include "executor/session/writer.h"
#include "lib/alloc.h"
#include "lib/archive.h"

/* Drops what is held for a connection when that closes. */
struct holding {
    struct attachment attachment;
    struct job_listener listener;
};

static struct stream *output_of(struct job *job)
{
    return &job->streams[STREAM_STDOUT];
}

static void stop_holding(struct job *job)
{
    struct holding *holding = job->holding;

    job->holding = NULL;
    buffer_free(&output_of(job)->held);
    if (!holding)
        return;
    connection_detach(&holding->attachment);
    job_unlisten(&holding->listener);
    free(holding);
}

static void holding_event(struct job_listener *listener, enum job_event event)
{
    struct job *job = listener->job;

    if (event == JOB_DONE &&
        (job->record.reason != REASON_EXITED || job->abandoned || !output_of(job)->held.length))
        stop_holding(job);
}

void transfer_abandon(struct job *job)
{
    if (!job || !job->holding)
        return;
    job->abandoned = true;
    if (job_is_done(job))
        stop_holding(job);
}

/* The monitor cancels the job, as it does all of that connection's. */
static void holding_cut(struct attachment *attachment)
{
    transfer_abandon(CONTAINER_OF(attachment, struct holding, attachment)->listener.job);
}

static void start_holding(struct connection *connection, struct job *job)
{
    job->holding = xcalloc(1, sizeof(*job->holding));
    job->holding->attachment.cut = holding_cut;
    connection_attach(connection, &job->holding->attachment);
    job_listen(job, &job->holding->listener, holding_event);
    output_of(job)->is_held = true;
}

static void answer_read(struct attachment *attachment)
{
    struct request *request = CONTAINER_OF(attachment, struct request, attachment);
    struct job *job = request->listener.job;
    struct stream *output = output_of(job);
    bool is_whole = job_is_done(job) && transfer_succeeded(job);

    /* A folder's archive is of use even if it lacks entries, so the failure comes after it. */
    if (job_is_done(job) && !is_whole && !output->held.length) {
        transfer_fail(request, job);
        return;
    }
    struct buffer *out = request_begin(request);

    json_put_string(out, "id", job->record.id);
    json_put_bytes(out, buffer_string(&output->held), output->held.length);
    json_put_bool(out, "eof", is_whole);
    buffer_free(&output->held);
    reader_resume(output);
    if (job_is_done(job))
        stop_holding(job);
    if (is_whole)
        spool_collect(job);
    request_end(request);
}

static void read_event(struct job_listener *listener, enum job_event event)
{
    struct request *request = CONTAINER_OF(listener, struct request, listener);

    (void)event;
    if (job_is_done(listener->job) || output_of(listener->job)->held.length >= HELD_OUTPUT_BYTES)
        connection_queue_writer(&request->attachment);
}

static void answer_write(struct attachment *attachment)
{
    struct request *request = CONTAINER_OF(attachment, struct request, attachment);
    struct job *job = request->listener.job;

    if (job_is_done(job) && !transfer_succeeded(job)) {
        transfer_fail(request, job);
        return;
    }
    struct buffer *out = request_begin(request);

    json_put_string(out, "id", job->record.id);
    if (request->params.more) {
        json_put_null(out, "result");
    } else {
        json_put_object(out, "result");
        encode_result(out, job, 1 << STREAM_STDOUT);
        json_end_object(out);
    }
    request_end(request);
}

/* The request's state is the mark that the job's input must reach. */
static void write_event(struct job_listener *listener, enum job_event event)
{
    struct request *request = CONTAINER_OF(listener, struct request, listener);

    (void)event;
    if (job_is_done(listener->job) ||
        (request->params.more && listener->job->input.taken >= *(uint64_t *)request->state))
        connection_queue_writer(&request->attachment);
}

/* One file goes as an archive too, so that its job cannot take a closed pipe for its end. */
static int feed(struct request *request, struct job *job, struct error *error)
{
    const struct method_params *params = &request->params;
    CLEANUP_BUFFER struct buffer records = {0};
    struct bytes data = params->input;

    if (job->transfer == TRANSFERS_IN) {
        if (params->path) {
            buffer_append_string(&records, ARCHIVE_MAGIC);
            archive_append(&records, ARCHIVE_FILE,
                           params->mode == FIELD_UNSET ? ARCHIVE_NO_MODE : (unsigned)params->mode,
                           "", 0);
        }
        archive_append(&records, ARCHIVE_BYTES, 0, data.data, data.length);
        if (!params->more)
            archive_append(&records, ARCHIVE_END, 0, "", 0);
        data = (struct bytes){records.data, records.length};
    }
    return writer_add(job, data, !params->more, request->state, error);
}

/* No later piece may complete a file that lacks this one. */
static void refuse_piece(struct request *request, struct job *job, int result,
                         const struct error *error)
{
    writer_finish(job);
    request_fail_with(request, result, error);
}

static void serve(struct request *request, struct job *job)
{
    bool reads = job->transfer == TRANSFERS_OUT;
    struct error error;

    request->state = arena_alloc(&request->arena, 1, sizeof(uint64_t));
    *(uint64_t *)request->state = UINT64_MAX;
    /* If the job has stopped reading, its result will say why. */
    int result = reads || job->input.closed ? 0 : feed(request, job, &error);
    if (result < 0) {
        refuse_piece(request, job, result, &error);
        return;
    }
    job->has_last_piece = !reads && !request->params.more;
    request->attachment.write = reads ? answer_read : answer_write;
    job_listen(job, &request->listener, reads ? read_event : write_event);
    request->listener.notify(&request->listener, JOB_CHANGED);
}

static void made(struct ask *ask, struct job *job)
{
    struct request *request = CONTAINER_OF(ask, struct request, ask);
    struct connection *connection = request->attachment.connection;
    const struct call *call = &request->params.common.call;

    job->transfer = !call->stdin_open      ? TRANSFERS_OUT
                    : request->params.tree ? TRANSFERS_TREE_IN
                                           : TRANSFERS_IN;
    ask->made = NULL;
    if (!connection) {
        job->abandoned = true;
        output_of(job)->is_held = job->transfer == TRANSFERS_OUT;
        request_free(request);
        return;
    }
    if (job->transfer == TRANSFERS_OUT)
        start_holding(connection, job);
    if (request->params.notify)
        follow_start(connection, job, &(struct follow_options){.states = true});
    job_listen(job, &request->listener, NULL);
}

static void begun(struct request *request, struct bytes reply, struct passed_fds *fds)
{
    struct job *job = request->listener.job;

    (void)reply;
    (void)fds;
    job_hold(job);
    job_unlisten(&request->listener);
    serve(request, job);
    job_release(job);
}

static int check_start(struct request *request, struct error *error)
{
    const struct method_params *params = &request->params;

    if (!params->path || !*params->path)
        return error_set(error, EINVAL, "path: is required, unless `id` goes on with a transfer");
    if (params->mode > ARCHIVE_MODE_BITS)
        return error_set(error, EINVAL, "mode: must be at most 511, which is 0777");
    if (session_is_full(request->session, false))
        return refuse_for_memory((uid_t)request->session->setup.caller_uid, error);
    return 0;
}

static void start(struct request *request, bool writes)
{
    struct method_params *params = &request->params;
    struct call *call = &params->common.call;
    const char *const words[] = {"sandglass", writes ? TRANSFER_WRITE : TRANSFER_READ, params->path,
                                 params->tree ? TRANSFER_TREE : NULL,
                                 params->parents ? TRANSFER_PARENTS : NULL};
    struct error error;
    int result = check_start(request, &error);

    if (result < 0 || (result = request_decode_input(request, &error)) < 0) {
        request_fail_with(request, result, &error);
        return;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        if (words[i])
            strings_add(&request->arena, &call->argv, words[i]);
    fields_reset((const struct field *const[]){job_fields, NULL}, params);
    call->transfer = true;
    call->stdin_open = writes;
    call->liveness = LIVENESS_ACTIVITY;
    call->grants.of[GRANT_PUBLISH] = (struct strings){0};
    request->ask.made = made;
    request_ask(request, REQUEST_SUBMIT, &params->common, begun);
}

static void go_on(struct request *request, bool writes)
{
    struct job *job = session_find_job(request->session, request->params.common.id);
    struct error error;

    if (request->params.path)
        request_fail(request, RPC_INVALID_PARAMS, "path: cannot go with `id`");
    else if (!job || !job->transfer || (job->transfer != TRANSFERS_OUT) != writes)
        request_fail(request, RPC_NOT_FOUND, "there is no %s \"%.100s\" of yours",
                     request->method->name, request->params.common.id);
    else if (job->has_last_piece)
        request_fail(request, RPC_WRONG_STATE,
                     "that file has had its last piece, the one without `more`");
    else if (request_decode_input(request, &error) < 0)
        refuse_piece(request, job, -EINVAL, &error);
    else
        serve(request, job);
}

static void read_file(struct request *request)
{
    (request->params.common.id ? go_on : start)(request, false);
}

static void write_file(struct request *request)
{
    (request->params.common.id ? go_on : start)(request, true);
}

static const struct field file_fields[] = {
    METHOD_FIELD("path", FIELD_STRING, path, "Absolute, under `~`, or from the workspace."),
    METHOD_FIELD("sandbox", FIELD_STRING, common.call.sandbox, "The named sandbox that has it."),
    METHOD_FIELD("id", FIELD_STRING, common.id, "In place of those, the transfer to go on with."),
    METHOD_FIELD("tree", FIELD_BOOL, tree, "The bytes are an archive of a file or a folder."),
    METHOD_FIELD("tool", FIELD_STRING, common.call.tool, "The tool that it counts as; `shell`."),
    METHOD_FIELD("notify", FIELD_BOOL, notify, "Send job.state at every change before the end."),
    {0},
};

static const struct field write_fields[] = {
    METHOD_FIELD("more", FIELD_BOOL, more, "More data will follow, in calls that have the `id`."),
    METHOD_FIELD("mode", FIELD_COUNT, mode, "Its permission bits; an old file's, or by the umask."),
    METHOD_FIELD("parents", FIELD_BOOL, parents, "Make the folders above it that are missing."),
    {0},
};

const struct method file_methods[] = {
    {"file.read", "Reads a file with a job's rights, a piece at a time.", read_file, "FilePiece",
     .fields = {file_fields, confinement_fields}},
    {"file.write", "Writes a file with a job's rights, and puts it in place once it is whole.",
     write_file, "FileWritten",
     .fields = {file_fields, data_fields, write_fields, confinement_fields}},
    {0},
};
