#include "executor/rpc/follow.h"

#include "executor/rpc/params.h"
#include "lib/text.h"

#define CHUNK_BYTES (64 * (size_t)KIB)

/* A follower is a place in the job's kept output, so a slow one costs no memory and no waiting. */
struct follower {
    struct tie tie;
    struct job_listener listener;
    struct follow_options options;
    bool state_is_news;
};

static void follower_free(struct follower *follower)
{
    connection_untie(&follower->tie);
    job_unlisten(&follower->listener);
    free(follower);
}

static void send_state(struct follower *follower)
{
    struct connection *connection = follower->tie.connection;

    follower->state_is_news = false;
    encode_status(notification_begin(connection, "job.state"), connection, follower->listener.job);
    notification_end(connection, NULL);
}

static void send_pipes(struct follower *follower)
{
    struct buffer *out = notification_begin(follower->tie.connection, "job.pipes");
    struct passed_fds fds;

    job_take_pipes(follower->listener.job, &fds);
    json_put_string(out, "id", job_record(follower->listener.job)->id);
    json_put_array(out, "pipes");
    for (int pipe = 0; pipe < PIPE_COUNT; pipe++)
        if (follower->options.pipes >> pipe & 1)
            json_put_string(out, NULL, pipe_names[pipe]);
    json_end_array(out);
    notification_end(follower->tie.connection, &fds);
}

/* Cuts it at that offset of its stream, or at the end of the character there. */
static void chunk_cut(struct chunk *chunk, uint64_t end)
{
    size_t length = MIN(end - MIN(end, chunk->offset), chunk->bytes.length);

    for (int i = 1; i < UTF8_MAX_BYTES && length > 0 && length < chunk->bytes.length; i++)
        length += (chunk->bytes.data[length] & 0xc0) == 0x80;
    buffer_truncate(&chunk->bytes, length);
}

bool follow_read_next(struct chunk *chunk, const struct job *job,
                      const uint64_t offsets[STREAM_COUNT], size_t max_bytes)
{
    struct order_cursor cursor = job_order_cursor(job, offsets);
    uint64_t end;

    for (int stream; (stream = order_next(job_order(job), &cursor, &end)) >= 0;) {
        chunk_read(chunk, job, stream, offsets[stream],
                   MIN(max_bytes, end - offsets[stream] + UTF8_MAX_BYTES));
        chunk_cut(chunk, end);
        if (chunk->bytes.length || chunk->dropped || chunk->bytes.failed)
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
    struct connection *connection = follower->tie.connection;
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
        encode_result(request_begin(request), request_recipient(request), follower->listener.job,
                      (unsigned)follower->options.pipes >> PIPE_STDOUT);
        request_end(request);
    } else if (follower->options.output) {
        send_state(follower);
    }
    follower_free(follower);
}

static void catch_up(struct tie *tie)
{
    struct follower *follower = CONTAINER_OF(tie, struct follower, tie);
    bool done = job_record(follower->listener.job)->state == STATE_DONE;

    if (follower->state_is_news && !done)
        send_state(follower);
    if (follower->options.output && send_chunk(follower))
        connection_queue_writer(tie);
    else if (done)
        send_end(follower);
}

static void job_event(struct job_listener *listener, enum job_event event)
{
    struct follower *follower = CONTAINER_OF(listener, struct follower, listener);
    const struct follow_options *options = &follower->options;

    if (event == JOB_STARTED && options->pipes) {
        send_pipes(follower);
    } else if (event == JOB_OUTPUT && options->output) {
        connection_queue_writer(&follower->tie);
    } else if (event == JOB_DONE || (event == JOB_CHANGED && options->states)) {
        follower->state_is_news = true;
        connection_when_writable(&follower->tie);
    }
}

static void connection_lost(struct tie *tie)
{
    struct follower *follower = CONTAINER_OF(tie, struct follower, tie);
    struct job *job = follower->listener.job;
    bool cancels = follower->options.owns && !job_record(job)->detached &&
                   job_record(job)->state != STATE_DONE;

    if (follower->options.to_answer)
        request_fail(follower->options.to_answer, RPC_WRONG_STATE, "the connection has closed");
    follower_free(follower);
    if (cancels)
        job_cancel(job, "cancelled because the connection that started it closed; use `detach` "
                        "for a job that should outlive it");
}

int follow_start(struct connection *connection, struct job *job,
                 const struct follow_options *options, struct error *error)
{
    struct follower *follower = malloc(sizeof(*follower));

    if (!follower)
        return error_system(error, ENOMEM, "cannot follow the job");
    *follower = (struct follower){
        .tie.cut = connection_lost,
        .tie.write = catch_up,
        .tie.owes_message = options->output,
        /* A job has one owner, which is to hear of every state, however brief. */
        .tie.urgent = options->owns,
        .options = *options,
    };
    connection_tie(connection, &follower->tie);
    job_listen(job, &follower->listener, job_event);
    if (options->output)
        connection_queue_writer(&follower->tie);
    return 0;
}
