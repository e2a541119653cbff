#include "executor/session/rpc/follow.h"

#include "executor/session/reader.h"
#include "lib/alloc.h"
#include "lib/text.h"

#define CHUNK_BYTES (64 * (size_t)KIB)

/* A follower is a place in the job's kept output, so a slow one costs no memory and no waiting. */
struct follower {
    struct attachment attachment;
    struct job_listener listener;
    struct follow_options options;
    bool state_is_news;
};

static void follower_free(struct follower *follower)
{
    connection_detach(&follower->attachment);
    job_unlisten(&follower->listener);
    free(follower);
}

static void send_state(struct follower *follower)
{
    struct connection *connection = follower->attachment.connection;

    follower->state_is_news = false;
    encode_status(notification_begin(connection, "job.state"), follower->listener.job, true);
    notification_end(connection, NULL);
}

static void send_pipes(struct follower *follower)
{
    struct buffer *out = notification_begin(follower->attachment.connection, "job.pipes");

    json_put_string(out, "id", follower->listener.job->record.id);
    json_put_array(out, "pipes");
    for (int pipe = 0; pipe < PIPE_COUNT; pipe++)
        if (follower->options.pipes >> pipe & 1)
            json_put_string(out, NULL, pipe_names[pipe]);
    json_end_array(out);
    notification_end(follower->attachment.connection, &follower->listener.job->pipes);
}

/* Cuts it at that offset of its stream, or at the end of the character there. */
static void chunk_cut(struct chunk *chunk, uint64_t end)
{
    size_t length = MIN(end - MIN(end, chunk->offset), chunk->bytes.length);

    for (int i = 1; i < UTF8_MAX_BYTES && length > 0 && length < chunk->bytes.length; i++)
        length += (chunk->bytes.data[length] & 0xc0) == 0x80;
    buffer_truncate(&chunk->bytes, length);
}

bool follow_read_next(struct chunk *chunk, struct job *job, const uint64_t offsets[STREAM_COUNT],
                      size_t max_bytes)
{
    struct order_cursor cursor = {0};
    uint64_t end;

    for (int i = 0; i < STREAM_COUNT; i++) {
        cursor.offsets[i] = offsets[i];
        cursor.totals[i] = job->streams[i].capture.total;
        cursor.awaited[i] = !job->streams[i].blocked && !reader_is_caught_up(&job->streams[i]);
    }
    for (int stream; (stream = order_next(&job->order, &cursor, &end)) >= 0;) {
        chunk_read(chunk, job, stream, offsets[stream],
                   MIN(max_bytes, end - offsets[stream] + UTF8_MAX_BYTES));
        chunk_cut(chunk, end);
        if (chunk->bytes.length || chunk->dropped)
            return true;
        /* It has only half a character, which must not hold up the other stream. */
        buffer_free(&chunk->bytes);
        cursor.offsets[stream] = UINT64_MAX;
    }
    return false;
}

/* Returns false if there was nothing to send. */
static bool send_chunk(struct follower *follower)
{
    struct connection *connection = follower->attachment.connection;
    uint64_t *offsets = follower->options.offsets;
    struct chunk chunk;

    if (!follow_read_next(&chunk, follower->listener.job, offsets, CHUNK_BYTES))
        return false;
    offsets[chunk.stream] = chunk.offset + chunk.bytes.length;
    encode_chunk(notification_begin(connection, "job.output"), follower->listener.job, &chunk);
    notification_end(connection, NULL);
    buffer_free(&chunk.bytes);
    return true;
}

static void send_end(struct follower *follower)
{
    struct request *request = follower->options.to_answer;

    if (request) {
        request->release = NULL;
        encode_result(request_begin(request), follower->listener.job,
                      (unsigned)follower->options.pipes >> PIPE_STDOUT);
        request_end(request);
    } else if (follower->options.output) {
        send_state(follower);
    }
    follower_free(follower);
}

static void catch_up(struct attachment *attachment)
{
    struct follower *follower = CONTAINER_OF(attachment, struct follower, attachment);
    bool done = job_is_done(follower->listener.job);

    if (follower->state_is_news && !done)
        send_state(follower);
    if (follower->options.output && send_chunk(follower))
        connection_queue_writer(attachment);
    else if (done)
        send_end(follower);
}

static void job_event(struct job_listener *listener, enum job_event event)
{
    struct follower *follower = CONTAINER_OF(listener, struct follower, listener);
    const struct follow_options *options = &follower->options;

    if (event == JOB_STARTED && options->pipes) {
        send_pipes(follower);
    } else if ((event == JOB_OUTPUT || event == JOB_STREAM_CLOSED) && options->output) {
        connection_queue_writer(&follower->attachment);
    } else if (event == JOB_DONE || (event == JOB_CHANGED && options->states)) {
        follower->state_is_news = true;
        connection_when_writable(&follower->attachment);
    }
}

static void connection_lost(struct attachment *attachment)
{
    struct follower *follower = CONTAINER_OF(attachment, struct follower, attachment);

    if (follower->options.to_answer)
        follower->options.to_answer->release = NULL;
    follower_free(follower);
}

static void request_released(struct request *request)
{
    follower_free(request->state);
}

void follow_start(struct connection *connection, struct job *job,
                  const struct follow_options *options)
{
    struct follower *follower = xcalloc(1, sizeof(*follower));

    *follower = (struct follower){
        .attachment = {.cut = connection_lost, .write = catch_up, .owes_message = options->output},
        .options = *options,
    };
    if (options->to_answer) {
        options->to_answer->state = follower;
        options->to_answer->release = request_released;
    }
    connection_attach(connection, &follower->attachment);
    job_listen(job, &follower->listener, job_event);
    if (options->output)
        connection_queue_writer(&follower->attachment);
}
