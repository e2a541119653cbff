/*
 * What needs a pass over all the output is found first, on the caller's lane if there is much. The
 * members are then written a slice at a time, straight from what the job keeps.
 */
#include "executor/rpc/encode_output.h"

#include "executor/job/digest.h"
#include "executor/rpc/encode.h"
#include "lib/jsonscan.h"
#include "lib/jsonwrite.h"
#include "lib/text.h"

/* Whole groups of base64. */
#define SLICE_BYTES (PIECE_BYTES / 3 * 3)

enum stage {
    STAGE_NEW,
    STAGE_STUDYING,
    STAGE_TEXT,
    STAGE_JSON,
    STAGE_STDOUT,
    STAGE_STDERR,
    STAGE_END,
};

struct output {
    struct insert insert;
    struct task task;
    struct connection *connection; /* NULL once released */
    struct job *job;
    unsigned delivered;
    enum stage stage;
    size_t at; /* in what the stage writes */
    struct json_compactor compactor;

    /* Found by study(). */
    struct buffer text;
    bool is_json;
    struct shape {
        size_t length, seam;
        uint64_t dropped;
        bool is_text;
    } shapes[STREAM_COUNT];
};

static int study(struct task *task)
{
    struct output *output = CONTAINER_OF(task, struct output, task);
    const struct job_spec *spec = job_record(output->job)->spec;
    struct kept streams[STREAM_COUNT];
    const struct kept *first = &streams[STREAM_STDOUT];

    for (int i = 0; i < STREAM_COUNT; i++) {
        if (output->delivered >> i & 1)
            streams[i] = (struct kept){.dropped = job_output(output->job, i)->total};
        else
            capture_copy(job_output(output->job, i), &streams[i]);
    }
    digest_append(&output->text, streams, job_order(output->job),
                  spec ? (size_t)spec->max_result_chars : 0);
    output->is_json =
        !first->dropped &&
        json_scan_is_portable((struct json_span){first->bytes.data, first->bytes.length});
    for (int i = 0; i < STREAM_COUNT; i++) {
        struct buffer *bytes = &streams[i].bytes;

        output->shapes[i] = (struct shape){bytes->length, streams[i].seam, streams[i].dropped,
                                           utf8_is_text(bytes->data, bytes->length)};
        output->text.failed |= bytes->failed;
        buffer_free(bytes);
    }
    return 0;
}

static void output_free(struct output *output)
{
    job_release(output->job);
    buffer_free(&output->text);
    free(output);
}

static void studied(struct task *task, int result)
{
    struct output *output = CONTAINER_OF(task, struct output, task);

    (void)result;
    output->stage = STAGE_TEXT;
    if (output->connection)
        connection_resume(output->connection);
    else
        output_free(output);
}

/* Each of these puts the next slice of its member, and returns true if that was the last. */
static bool put_text(struct output *output, struct buffer *out)
{
    const char *rest = buffer_string(&output->text) + output->at;
    size_t length = utf8_whole_length(rest, MIN(output->text.length - output->at, SLICE_BYTES));

    if (output->at == 0)
        buffer_append_string(out, ",\"text\":\"");
    json_append_escaped(out, rest, length);
    out->failed |= output->text.failed;
    output->at += length;
    if (output->at < output->text.length)
        return false;
    buffer_append_string(out, "\",\"json\":");
    return true;
}

/* Moves on through what is kept of a stream, over the bytes that were dropped. */
static bool take_slice(struct output *output, int stream, struct buffer *slice)
{
    const struct capture *capture = job_output(output->job, stream);
    const struct shape *shape = &output->shapes[stream];
    size_t from = output->at, to = MIN(from + SLICE_BYTES, shape->length);

    capture_copy_range(capture, MIN(from, shape->seam), MIN(to, shape->seam), slice);
    capture_copy_range(capture, MAX(from, shape->seam) + shape->dropped,
                       MAX(to, shape->seam) + shape->dropped, slice);
    if (shape->is_text)
        buffer_truncate(slice, utf8_whole_length(slice->data, slice->length));
    output->at += slice->length;
    return output->at == shape->length;
}

static bool put_json(struct output *output, struct buffer *out)
{
    CLEANUP_BUFFER struct buffer slice = {0};
    bool last = !output->is_json || take_slice(output, STREAM_STDOUT, &slice);

    json_scan_compact_part(&output->compactor, out, (struct json_span){slice.data, slice.length});
    out->failed |= slice.failed;
    if (last)
        buffer_printf(out, "%s,\"raw\":{", output->is_json ? "" : "null");
    return last;
}

static bool put_raw(struct output *output, int stream, struct buffer *out)
{
    CLEANUP_BUFFER struct buffer slice = {0};
    const struct shape *shape = &output->shapes[stream];
    bool last;

    if (output->at == 0) {
        buffer_printf(out, "\"%s\":{", stream_names[stream]);
        json_begin_bytes(out);
    }
    last = take_slice(output, stream, &slice);
    json_append_bytes(out, slice.data, slice.length, shape->is_text);
    out->failed |= slice.failed;
    if (!last)
        return false;
    json_end_bytes(out, shape->is_text);
    json_put_int(out, "bytes", (int64_t)job_output(output->job, stream)->total);
    json_put_int(out, "dropped", (int64_t)shape->dropped);
    buffer_append_string(out, stream == STREAM_STDOUT ? "}," : "}}");
    return true;
}

static bool put_slice(struct output *output, struct buffer *out)
{
    if (output->stage == STAGE_TEXT)
        return put_text(output, out);
    if (output->stage == STAGE_JSON)
        return put_json(output, out);
    return put_raw(output, output->stage == STAGE_STDOUT ? STREAM_STDOUT : STREAM_STDERR, out);
}

static int produce(struct insert *insert, struct buffer *out)
{
    struct output *output = CONTAINER_OF(insert, struct output, insert);

    if (output->stage == STAGE_NEW && insert->bytes <= PIECE_BYTES) {
        study(&output->task);
        output->stage = STAGE_TEXT;
    } else if (output->stage == STAGE_NEW) {
        lane_submit(&connection_caller(output->connection)->account->compute_lane, &output->task);
        output->stage = STAGE_STUDYING;
    }
    if (output->stage == STAGE_STUDYING)
        return -EAGAIN;
    for (; output->stage < STAGE_END && put_slice(output, out); output->at = 0)
        output->stage++;
    return output->stage < STAGE_END && !out->failed;
}

static void release(struct insert *insert)
{
    struct output *output = CONTAINER_OF(insert, struct output, insert);

    output->connection = NULL;
    if (output->stage != STAGE_STUDYING || lane_withdraw(&output->task))
        output_free(output);
}

void encode_output(struct connection *to, struct job *job, unsigned delivered)
{
    struct output *output = malloc(sizeof(*output));

    if (!output) {
        connection_begin(to)->failed = true;
        return;
    }
    *output = (struct output){
        .insert = {.produce = produce, .release = release},
        .task = {.work = study, .done = studied},
        .connection = to,
        .job = job,
        .delivered = delivered,
    };
    for (int i = 0; i < STREAM_COUNT; i++)
        if (!(delivered >> i & 1))
            output->insert.bytes += MIN(job_output(job, i)->total, job_output(job, i)->limit);
    job_hold(job);
    connection_insert(to, &output->insert);
}
