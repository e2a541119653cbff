/* The methods that follow a job: waiting for it, reading its output and writing its input. */
#include "executor/bounds.h"
#include "executor/session/rpc/encode.h"
#include "executor/session/rpc/follow.h"
#include "executor/session/rpc/visit.h"
#include "executor/session/writer.h"

#define DEFAULT_READ_BYTES (64 * KIB)
/* Longer than any job can last, and far from overflowing when added to the clock. */
#define LONGEST_WAIT_MS (24 * HOUR_MS * 365)

enum {
    UNTIL_OUTPUT,
    UNTIL_QUIET,
    UNTIL_SUSPECT
};
static const char *const until_names[] = {"output", "quiet", "suspect", NULL};

/* Output that job.read would hold back, as half a character, is not worth waking for. */
static bool has_new_output(struct job *job, int stream, int64_t offset)
{
    struct chunk chunk;
    bool found;

    if ((uint64_t)offset >= job->streams[stream].capture.total)
        return false;
    chunk_read(&chunk, job, stream, (uint64_t)offset, 1);
    found = chunk.bytes.length || chunk.dropped;
    buffer_free(&chunk.bytes);
    return found;
}

static const char *reason_to_wake(const struct request *request)
{
    struct job *job = request->listener.job;

    if (job_is_done(job))
        return "done";
    for (int i = 0; (request->params.until >> UNTIL_OUTPUT & 1) && i < STREAM_COUNT; i++)
        if (has_new_output(job, i, request->params.offsets[i]))
            return "output";
    return NULL;
}

static void put_wait(struct request *request, struct buffer *out)
{
    json_put_string(out, "woke", job_is_done(request->listener.job) ? "done" : request->state);
    encode_status(out, request->listener.job, true);
}

/* The request's state is why it woke. */
static void wake(struct request *request, const char *why)
{
    if (request->state || !why)
        return;
    request->state = (void *)why;
    request_answer(request, put_wait);
}

static void wait_event(struct job_listener *listener, enum job_event event)
{
    struct request *request = CONTAINER_OF(listener, struct request, listener);

    if (event == JOB_QUIET && (request->params.until >> UNTIL_QUIET & 1)) {
        listener->job->quiet_is_news = false;
        wake(request, "quiet");
    } else if (event == JOB_SUSPECT && (request->params.until >> UNTIL_SUSPECT & 1)) {
        listener->job->suspect_is_news &= request->state != NULL;
        wake(request, "suspect");
    } else if (!request->state && (event == JOB_OUTPUT || event == JOB_DONE)) {
        wake(request, reason_to_wake(request));
    }
}

static void wait_expired(struct timer *timer)
{
    wake(CONTAINER_OF(timer, struct request, timer), "timeout");
}

static void wait_for_job(struct request *request)
{
    struct method_params *params = &request->params;
    struct job *job = visit_unless_own(request);
    const char *why;

    if (!job)
        return;
    job_listen(job, &request->listener, wait_event);
    if (params->until == FIELD_UNSET)
        params->until = 1 << UNTIL_OUTPUT | 1 << UNTIL_QUIET;
    for (int i = 0; i < STREAM_COUNT; i++)
        if (params->offsets[i] == FIELD_UNSET)
            params->offsets[i] = (int64_t)job->streams[i].capture.total;
    timer_init(&request->timer, request->session->loop, wait_expired);
    if (params->timeout_ms != FIELD_UNSET)
        timer_set(&request->timer, clock_now_ms() + MIN(params->timeout_ms, LONGEST_WAIT_MS));
    why = reason_to_wake(request);
    if (!why && (params->until >> UNTIL_QUIET & 1) && job->quiet_is_news) {
        job->quiet_is_news = false;
        why = "quiet";
    }
    if (!why && (params->until >> UNTIL_SUSPECT & 1) && job->suspect_is_news) {
        job->suspect_is_news = false;
        why = "suspect";
    }
    wake(request, why);
}

static void read_output(struct request *request)
{
    const struct method_params *params = &request->params;
    size_t wanted = (size_t)MIN(
        params->max_bytes == FIELD_UNSET ? DEFAULT_READ_BYTES : params->max_bytes, MAX_READ_BYTES);
    const uint64_t offsets[] = {(uint64_t)MAX(params->offsets[STREAM_STDOUT], 0),
                                (uint64_t)MAX(params->offsets[STREAM_STDERR], 0)};
    bool both = params->offsets[STREAM_STDOUT] != FIELD_UNSET ||
                params->offsets[STREAM_STDERR] != FIELD_UNSET;
    struct job *job = visit_unless_own(request);
    struct chunk chunk;

    if (!job)
        return;
    if (both && (params->stream != FIELD_UNSET || params->offset != FIELD_UNSET)) {
        request_fail(request, RPC_INVALID_PARAMS,
                     "`stream` and `offset` cannot go with `stdout_offset` or `stderr_offset`");
        return;
    }
    if (!both)
        chunk_read(&chunk, job, (int)MAX(params->stream, 0), (uint64_t)MAX(params->offset, 0),
                   wanted);
    else if (!follow_read_next(&chunk, job, offsets, wanted))
        chunk =
            (struct chunk){.offset = MIN(offsets[0], job->streams[STREAM_STDOUT].capture.total)};
    encode_chunk(request_begin(request), job, &chunk);
    buffer_free(&chunk.bytes);
    request_end(request);
}

static void attach(struct request *request)
{
    struct job *job = visit_unless_own(request);
    struct follow_options options = {.states = true, .output = true};

    if (!job)
        return;
    for (int i = 0; i < STREAM_COUNT; i++)
        options.offsets[i] = (uint64_t)MAX(request->params.offsets[i], 0);
    follow_start(request->attachment.connection, job, &options);
    encode_status(request_begin(request), job, true);
    request_end(request);
}

static void put_written(struct request *request, struct buffer *out)
{
    json_put_int(out, "written", (int64_t)request->params.input.length);
}

/* The request's state is the mark that the job's input must reach. */
static void write_event(struct job_listener *listener, enum job_event event)
{
    struct request *request = CONTAINER_OF(listener, struct request, listener);
    const struct input *input = &listener->job->input;

    (void)event;
    if (input->taken >= *(uint64_t *)request->state)
        request_answer(request, put_written);
    else if (input->closed)
        request_fail(request, RPC_WRONG_STATE,
                     "the job ended, or closed its stdin, before it had taken this input");
}

static void write_input(struct request *request)
{
    struct job *job = visit_unless_own(request);
    struct error error;

    if (!job)
        return;
    request->state = arena_alloc(&request->arena, 1, sizeof(uint64_t));
    int result = request_decode_input(request, &error);
    if (result == 0)
        result =
            writer_add(job, request->params.input, request->params.eof, request->state, &error);
    if (result < 0) {
        request_fail_with(request, result, &error);
        return;
    }
    job_listen(job, &request->listener, write_event);
    write_event(&request->listener, JOB_INPUT_TAKEN);
}

static void resize(struct request *request)
{
    const struct method_params *params = &request->params;
    struct winsize size = {(unsigned short)params->rows, (unsigned short)params->cols, 0, 0};
    struct job *job = visit_unless_own(request);
    struct error error;
    int result;

    if (!job)
        return;
    result = writer_check_size(params->rows, params->cols, &error);
    if (result == 0)
        result = writer_resize(job, size, &error);
    if (result < 0) {
        request_fail_with(request, result, &error);
        return;
    }
    encode_status(request_begin(request), job, true);
    request_end(request);
}

static const struct field resize_fields[] = {
    METHOD_FIELD("rows", FIELD_COUNT, rows, "The terminal's height.", .required = true),
    METHOD_FIELD("cols", FIELD_COUNT, cols, "The terminal's width.", .required = true),
    {0},
};

static const struct field offset_fields[] = {
    METHOD_FIELD("stdout_offset", FIELD_COUNT, offsets[STREAM_STDOUT],
                 "How much of stdout you have."),
    METHOD_FIELD("stderr_offset", FIELD_COUNT, offsets[STREAM_STDERR],
                 "How much of stderr you have."),
    {0},
};

static const struct field wait_fields[] = {
    METHOD_FIELD("timeout", FIELD_DURATION, timeout_ms, "The longest to wait; no limit."),
    METHOD_FIELD("until", FIELD_CHOICES, until,
                 "What else than the end to return for; output and quiet.", .choices = until_names),
    {0},
};

static const struct field read_fields[] = {
    METHOD_FIELD("stream", FIELD_CHOICE, stream, "Which to read; stdout.", .choices = stream_names),
    METHOD_FIELD("offset", FIELD_COUNT, offset, "Where to start; 0."),
    METHOD_FIELD("max_bytes", FIELD_SIZE, max_bytes, "The most to return, up to 1 MiB; 64 KiB."),
    {0},
};

static const struct field write_fields[] = {
    METHOD_FIELD("eof", FIELD_BOOL, eof, "End the input after it."),
    {0},
};

#define FOLLOWING(...) .fields = {id_fields, __VA_ARGS__}

const struct method follow_methods[] = {
    {"job.wait", "Waits for a job to end, print, go quiet or become suspect.", wait_for_job,
     "Waited", FOLLOWING(wait_fields, offset_fields)},
    {"job.read",
     "A job's output: of one stream from an offset, or what was written next on either.",
     read_output, "Chunk", FOLLOWING(read_fields, offset_fields)},
    {"job.attach", "Replays a job's output, then follows it with job.output and job.state.", attach,
     "Status", FOLLOWING(offset_fields)},
    {"job.write", "Writes to a job's stdin or terminal.", write_input, "Written",
     FOLLOWING(data_fields, write_fields)},
    {"job.resize", "Sets the size of a job's terminal.", resize, "Status",
     FOLLOWING(resize_fields)},
    {0},
};
