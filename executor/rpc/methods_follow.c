/* The methods that follow a job: waiting for it, reading its output and writing its input. */
#include "executor/bounds.h"
#include "executor/rpc/answer.h"
#include "executor/rpc/encode.h"
#include "executor/rpc/follow.h"
#include "lib/base64.h"

#define DEFAULT_READ_BYTES (64 * KIB)
/* Longer than any job can last, and far from overflowing when added to the clock. */
#define LONGEST_WAIT_MS (24 * HOUR_MS * 365)

enum {
    UNTIL_OUTPUT,
    UNTIL_QUIET
};
static const char *const until_names[] = {"output", "quiet", NULL};
enum {
    ENCODING_UTF8,
    ENCODING_BASE64
};
static const char *const encoding_names[] = {"utf-8", "base64", NULL};

struct following {
    const char *id;
    int64_t offsets[STREAM_COUNT];
    int64_t timeout_ms, until;
    int64_t stream, offset, max_bytes;
    struct bytes data;
    int64_t encoding;
    bool eof;
};

#define FOLLOW(name, type, member, ...) FIELD(name, type, struct following, member, __VA_ARGS__)

struct waiter {
    struct pending pending;
    struct following *params;
    const char *woke;
};

/* Output that job.read would hold back, as half a character, is not worth waking for. */
static bool has_new_output(const struct job *job, int stream, int64_t offset)
{
    struct chunk chunk;
    bool found;

    if ((uint64_t)offset >= job_output(job, stream)->total)
        return false;
    chunk_read(&chunk, job, stream, (uint64_t)offset, 1);
    found = chunk.bytes.length || chunk.dropped;
    buffer_free(&chunk.bytes);
    return found;
}

static const char *reason_to_wake(const struct waiter *waiter)
{
    const struct following *params = waiter->params;
    struct job *job = waiter->pending.listener.job;

    if (job_record(job)->state == STATE_DONE)
        return "done";
    for (int i = 0; (params->until >> UNTIL_OUTPUT & 1) && i < STREAM_COUNT; i++)
        if (has_new_output(job, i, params->offsets[i]))
            return "output";
    return NULL;
}

static void wake(struct waiter *waiter, const char *why)
{
    if (waiter->woke || !why)
        return;
    waiter->woke = why;
    pending_answer(&waiter->pending);
}

static void wait_event(struct job_listener *listener, enum job_event event)
{
    struct waiter *waiter = CONTAINER_OF(listener, struct waiter, pending.listener);

    if (event == JOB_QUIET && (waiter->params->until >> UNTIL_QUIET & 1)) {
        job_take_quiet_news(listener->job);
        wake(waiter, "quiet");
    } else if (!waiter->woke && (event == JOB_OUTPUT || event == JOB_DONE)) {
        wake(waiter, reason_to_wake(waiter));
    }
}

static void wait_expired(struct timer *timer)
{
    wake(CONTAINER_OF(timer, struct waiter, pending.timer), "timeout");
}

static void put_wait(struct pending *pending, struct buffer *out)
{
    bool done = job_record(pending->listener.job)->state == STATE_DONE;

    json_put_string(out, "woke", done ? "done" : ((struct waiter *)pending)->woke);
    encode_status(out, request_recipient(pending->request), pending->listener.job);
}

static void wait_for_job(struct request *request, void *decoded)
{
    struct following *params = decoded;
    struct job *job = answer_find_job(request, params->id);
    struct waiter *waiter =
        job ? pending_new(request, sizeof(*waiter), job, wait_event, put_wait) : NULL;
    const char *why;

    if (!waiter)
        return;
    waiter->params = params;
    if (params->until == CALL_UNSET)
        params->until = 1 << UNTIL_OUTPUT | 1 << UNTIL_QUIET;
    for (int i = 0; i < STREAM_COUNT; i++)
        if (params->offsets[i] == CALL_UNSET)
            params->offsets[i] = (int64_t)job_output(job, i)->total;
    timer_init(&waiter->pending.timer, request->host->loop, wait_expired);
    if (params->timeout_ms != CALL_UNSET)
        timer_set(&waiter->pending.timer,
                  clock_now_ms() + MIN(params->timeout_ms, LONGEST_WAIT_MS));
    why = reason_to_wake(waiter);
    if (!why && (params->until >> UNTIL_QUIET & 1) && job_take_quiet_news(job))
        why = "quiet";
    wake(waiter, why);
}

static void read_output(struct request *request, void *decoded)
{
    const struct following *params = decoded;
    int64_t wanted = params->max_bytes == CALL_UNSET ? DEFAULT_READ_BYTES : params->max_bytes;
    int64_t most = account_is_full(request->account) ? DEFAULT_READ_BYTES : MAX_READ_BYTES;
    const uint64_t offsets[] = {(uint64_t)MAX(params->offsets[STREAM_STDOUT], 0),
                                (uint64_t)MAX(params->offsets[STREAM_STDERR], 0)};
    bool both = params->offsets[STREAM_STDOUT] != CALL_UNSET ||
                params->offsets[STREAM_STDERR] != CALL_UNSET;
    struct job *job = answer_find_job(request, params->id); /* frees `params` if it fails */
    struct chunk chunk;

    if (!job)
        return;
    if (both && (params->stream != CALL_UNSET || params->offset != CALL_UNSET)) {
        request_fail(request, RPC_INVALID_PARAMS,
                     "`stream` and `offset` cannot go with `stdout_offset` or `stderr_offset`");
        return;
    }
    if (!both)
        chunk_read(&chunk, job, (int)MAX(params->stream, 0), (uint64_t)MAX(params->offset, 0),
                   (size_t)MIN(wanted, most));
    else if (!follow_read_next(&chunk, job, offsets, (size_t)MIN(wanted, most)))
        chunk = (struct chunk){.offset = MIN(offsets[0], job_output(job, STREAM_STDOUT)->total)};
    encode_chunk(request_begin(request), job, &chunk);
    buffer_free(&chunk.bytes);
    request_end(request);
}

static void attach(struct request *request, void *decoded)
{
    const struct following *params = decoded;
    struct job *job = answer_find_job(request, params->id);
    struct follow_options options = {.states = true, .output = true};
    struct error error;

    if (!job)
        return;
    for (int i = 0; i < STREAM_COUNT; i++)
        options.offsets[i] = (uint64_t)MAX(params->offsets[i], 0);
    answer_status(request, job, follow_start(request->tie.connection, job, &options, &error),
                  &error);
}

struct writer {
    struct pending pending;
    uint64_t mark;
    size_t length;
};

static void write_event(struct job_listener *listener, enum job_event event)
{
    struct writer *writer = CONTAINER_OF(listener, struct writer, pending.listener);
    int reached = job_input_reached(listener->job, writer->mark);

    (void)event;
    if (reached > 0) {
        pending_answer(&writer->pending);
    } else if (reached < 0) {
        pending_release(&writer->pending);
        request_fail(writer->pending.request, RPC_WRONG_STATE,
                     "the job ended, or closed its stdin, before it had taken this input");
    }
}

static void put_written(struct pending *pending, struct buffer *out)
{
    json_put_int(out, "written", (int64_t)((struct writer *)pending)->length);
}

static void write_input(struct request *request, void *decoded)
{
    CLEANUP_BUFFER struct buffer binary = {0};
    const struct following *params = decoded;
    struct bytes data = params->data;
    struct job *job = answer_find_job(request, params->id);
    struct writer *writer;
    struct error error;
    uint64_t mark = 0;
    int result = 0;

    if (!job)
        return;
    if (params->encoding == ENCODING_BASE64) {
        if (base64_decode(&binary, data.data, data.length) < 0)
            result = binary.failed ? error_system(&error, ENOMEM, "data")
                                   : error_set(&error, EINVAL, "data: must be valid base64");
        data = (struct bytes){binary.data, binary.length};
    }
    if (result == 0)
        result = job_write(job, data.data, data.length, params->eof, &mark, &error);
    if (result < 0) {
        request_fail_with(request, result, &error);
        return;
    }
    writer = pending_new(request, sizeof(*writer), job, write_event, put_written);
    if (!writer)
        return;
    writer->mark = mark;
    writer->length = data.length;
    write_event(&writer->pending.listener, JOB_INPUT_TAKEN);
}

static const struct field offset_fields[] = {
    FOLLOW("stdout_offset", FIELD_COUNT, offsets[STREAM_STDOUT], "How much of stdout you have."),
    FOLLOW("stderr_offset", FIELD_COUNT, offsets[STREAM_STDERR], "How much of stderr you have."),
    {0},
};

static const struct field wait_fields[] = {
    FOLLOW("timeout", FIELD_DURATION, timeout_ms, "The longest to wait; no limit."),
    FOLLOW("until", FIELD_CHOICES, until, "What else than the end to return for; both.",
           .choices = until_names),
    {0},
};

static const struct field read_fields[] = {
    FOLLOW("stream", FIELD_CHOICE, stream, "Which to read; stdout.", .choices = stream_names),
    FOLLOW("offset", FIELD_COUNT, offset, "Where to start; 0."),
    FOLLOW("max_bytes", FIELD_SIZE, max_bytes, "The most to return, up to 1 MiB; 64 KiB."),
    {0},
};

static const struct field write_fields[] = {
    FOLLOW("data", FIELD_DATA, data, "What to write."),
    FOLLOW("encoding", FIELD_CHOICE, encoding, "That of `data`; utf-8.", .choices = encoding_names),
    FOLLOW("eof", FIELD_BOOL, eof, "End the input after it."),
    {0},
};

#define FOLLOWING(...) .fields = {id_fields, __VA_ARGS__}, .params_size = sizeof(struct following)

const struct method follow_methods[] = {
    {"job.wait", "Waits for a job to end, print or go quiet.", wait_for_job, "Waited",
     FOLLOWING(wait_fields, offset_fields)},
    {"job.read",
     "A job's output: of one stream from an offset, or what was written next on either.",
     read_output, "Chunk", FOLLOWING(read_fields, offset_fields)},
    {"job.attach", "Replays a job's output, then follows it with job.output and job.state.", attach,
     "Status", FOLLOWING(offset_fields)},
    {"job.write", "Writes to a job's stdin or terminal.", write_input, "Written",
     FOLLOWING(write_fields)},
    {0},
};
