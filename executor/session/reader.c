#include "executor/session/reader.h"

#include <fcntl.h>

#include "executor/session/progress.h"
#include "executor/session/relay.h"
#include "executor/session/spool.h"
#include "lib/alloc.h"

#define USUAL_PIPE_BYTES (64 * (size_t)KIB)
/* A read this large shows a flood, which moves in far fewer wake-ups through a larger pipe. */
#define FLOOD_BYTES (32 * KIB)
#define LARGE_PIPE_BYTES ((size_t)MIB)
/* Pipe memory counts against a user's quota, past which all of its new pipes are tiny. */
#define MAX_ENLARGED 8
/* Two full pipes. A process that outlives the job could write on for ever. */
#define LAST_READS_BYTES (2 * MIB)
#define RETRY_MS 10
/*
 * Each transfer takes several wake-ups, which also slow the job. So after a small one, a flood is
 * given a moment to gather in its enlarged pipe.
 */
#define GATHERED_BYTES (256 * KIB)
#define GATHER_US 100

/* It holds its job. While a transfer or a task is under way, it outlives reader_stop(). */
struct reader {
    struct stream *stream;
    struct fd_watch source;
    struct write_watch writes; /* if the job has two streams to keep in order */
    struct relay *relay;
    struct transfer transfer;
    struct task enlarge, gather;
    struct timer retry;
    struct buffer chunk;
    size_t stored; /* of the chunk */
    bool busy, hung_up, flooded, enlarged, has_room, gathers;
    bool finishing;
    int64_t last_bytes; /* that may still be read, then */
};

static void advance(struct reader *reader);

static int index_of(const struct stream *stream)
{
    return (int)(stream - stream->job->streams);
}

static unsigned poll_now(const struct reader *reader)
{
    struct pollfd state = {.fd = reader->source.fd, .events = POLLIN};

    return poll(&state, 1, 0) < 0 ? POLLIN : (unsigned)state.revents;
}

bool reader_is_caught_up(const struct stream *stream)
{
    return !stream->reader ||
           (!stream->reader->transfer.busy && !(poll_now(stream->reader) & POLLIN));
}

static void on_write(struct write_watch *watch)
{
    struct reader *reader = CONTAINER_OF(watch, struct reader, writes);

    if (!reader->hung_up)
        order_add_write(&reader->stream->job->order, index_of(reader->stream));
}

/* The writes are taken first, so that if the pipe is then empty, all their bytes have been read. */
static enum order_state catch_up(struct reader *reader)
{
    unsigned state;
    bool complete;

    write_watch_flush(&reader->writes);
    state = poll_now(reader);
    if (state & POLLIN)
        return ORDER_BEHIND;
    if ((state & POLLHUP) && !reader->hung_up) {
        write_watch_flush(&reader->writes);
        order_drop_write(&reader->stream->job->order, index_of(reader->stream));
        reader->hung_up = true;
    }
    complete = !reader->writes.missed && !reader->writes.paused;
    reader->writes.missed = false;
    return complete ? ORDER_CAUGHT_UP : ORDER_INCOMPLETE;
}

static void destroy(struct reader *reader)
{
    struct job *job = reader->stream->job;

    job->session->enlarged_pipes -= reader->flooded;
    lane_close(loop_stray_lane(job->session->loop), reader->source.fd);
    buffer_free(&reader->chunk);
    free(reader);
    job_release(job);
}

void reader_stop(struct stream *stream)
{
    struct reader *reader = stream->reader;

    if (!reader)
        return;
    if (reader->writes.writes) {
        enum order_state state = catch_up(reader);

        order_add_bytes(&stream->job->order, index_of(stream), "", 0,
                        state == ORDER_BEHIND ? ORDER_INCOMPLETE : state);
    }
    stream->reader = NULL;
    stream->blocked = false;
    write_watch_stop(&reader->writes);
    relay_finish(reader->relay);
    timer_stop(&reader->retry);
    fd_watch_set(&reader->source, 0);
    if (reader->transfer.busy)
        loop_cancel(reader->source.loop, &reader->transfer);
    if (!reader->busy)
        destroy(reader);
}

static void end(struct reader *reader)
{
    struct job *job = reader->stream->job;

    reader_stop(reader->stream);
    job_notify(job, JOB_STREAM_CLOSED);
}

/* True if the reader was stopped meanwhile, and is now gone. */
static bool was_stopped(struct reader *reader)
{
    if (reader->stream->reader == reader)
        return false;
    destroy(reader);
    return true;
}

/* For bytes that the capture has just taken. */
static void announce(struct reader *reader, const char *data, size_t length)
{
    struct stream *stream = reader->stream;

    reader->busy = false;
    reader->last_bytes -= (int64_t)length;
    if (reader->writes.writes)
        order_add_bytes(&stream->job->order, index_of(stream), data, length, catch_up(reader));
    progress_output(stream->job, index_of(stream), data, length);
    job_notify(stream->job, JOB_OUTPUT);
}

/* io_uring cancels an operation for which it cannot start a thread. */
static bool should_retry(struct reader *reader, int result)
{
    if (result != -EAGAIN && result != -EINTR && result != -ECANCELED && result != -ENOMEM)
        return false;
    reader->busy = false;
    if (!reader->chunk.length)
        buffer_free(&reader->chunk);
    timer_set(&reader->retry, clock_now_ms() + (result == -EAGAIN ? 0 : RETRY_MS));
    return true;
}

static void store(struct reader *reader);

static void written(struct transfer *transfer, int result)
{
    struct reader *reader = CONTAINER_OF(transfer, struct reader, transfer);

    if (was_stopped(reader))
        return;
    if (should_retry(reader, result)) {
        capture_end_write(&reader->stream->capture, 0);
        return;
    }
    if (result > 0) {
        capture_end_write(&reader->stream->capture, (size_t)result);
        reader->stored += (size_t)result;
    } else {
        spool_leave_disk(reader->stream);
    }
    store(reader);
}

static void store(struct reader *reader)
{
    struct capture *capture = &reader->stream->capture;
    const char *rest = reader->chunk.data + reader->stored;
    size_t length = reader->chunk.length - reader->stored;

    if (reader->stream->is_held && !reader->stream->job->abandoned)
        buffer_append(&reader->stream->held, rest, length);
    if (length && !reader->stream->is_held)
        spool_make_room(reader->stream, length);
    if (length && capture->in_file) {
        struct range place = capture_begin_write(capture, length);

        reader->transfer.done = written;
        loop_write_at(reader->source.loop, &reader->transfer, capture->fd, place.from, rest,
                      place.to - place.from);
        return;
    }
    if (length)
        capture_append(capture, rest, length);
    announce(reader, reader->chunk.data, reader->chunk.length);
    buffer_free(&reader->chunk);
    advance(reader);
}

static void was_read(struct transfer *transfer, int result)
{
    struct reader *reader = CONTAINER_OF(transfer, struct reader, transfer);
    struct session *session = reader->stream->job->session;

    if (was_stopped(reader) || should_retry(reader, result))
        return;
    if (result <= 0) {
        reader->busy = false;
        end(reader);
        return;
    }
    if (result >= FLOOD_BYTES && !reader->flooded && session->enlarged_pipes < MAX_ENLARGED) {
        reader->flooded = true;
        session->enlarged_pipes++;
    }
    reader->gathers = reader->has_room && result >= FLOOD_BYTES && result < GATHERED_BYTES;
    buffer_commit(&reader->chunk, (size_t)result);
    reader->stored = 0;
    if (reader->relay)
        relay_send(reader->relay, reader->chunk.data, reader->chunk.length);
    store(reader);
}

/*
 * A splice would be faster, as it lets the job write during the copy. But it empties the pipe
 * before the bytes are copied, and a job that used vmsplice() takes that as leave to reuse its
 * buffer.
 */
static void start_transfer(struct reader *reader)
{
    size_t most = reader->flooded ? LARGE_PIPE_BYTES : USUAL_PIPE_BYTES;

    reader->busy = true;
    reader->transfer.done = was_read;
    loop_read(reader->source.loop, &reader->transfer, reader->source.fd,
              buffer_reserve(&reader->chunk, most), most);
}

static void source_ready(struct fd_watch *watch, unsigned revents)
{
    struct reader *reader = CONTAINER_OF(watch, struct reader, source);

    fd_watch_set(watch, 0);
    if (reader->stream->job->pipes.count)
        return; /* its client gets the pipes before it hears of any output: see reader_resume() */
    /* The kernel looks for data first and a hang-up second, so last words can fall between. */
    if ((revents & POLLIN) || (poll_now(reader) & POLLIN))
        start_transfer(reader);
    else
        end(reader);
}

/* On a thread, as F_SETPIPE_SZ takes the pipe's lock. */
static int enlarge(struct task *task)
{
    return fcntl(CONTAINER_OF(task, struct reader, enlarge)->source.fd, F_SETPIPE_SZ,
                 (int)LARGE_PIPE_BYTES);
}

static void task_ended(struct reader *reader)
{
    if (was_stopped(reader))
        return;
    reader->busy = false;
    advance(reader);
}

static void enlarged(struct task *task, int result)
{
    struct reader *reader = CONTAINER_OF(task, struct reader, enlarge);

    reader->has_room = result >= 0;
    task_ended(reader);
}

static void gathered(struct task *task, int result)
{
    (void)result;
    task_ended(CONTAINER_OF(task, struct reader, gather));
}

/* The last reads do not wait for a slow client, or the job's result would. */
static void advance(struct reader *reader)
{
    struct stream *stream = reader->stream;
    bool blocked = (relay_is_blocked(reader->relay) || stream->held.length >= HELD_OUTPUT_BYTES) &&
                   !reader->finishing;

    if (blocked != stream->blocked) {
        stream->blocked = blocked;
        progress_blocking(stream->job);
    }
    if (reader->busy || reader->chunk.length)
        return;
    fd_watch_set(&reader->source, 0);
    if (reader->finishing) {
        if (reader->last_bytes > 0 && (poll_now(reader) & POLLIN))
            start_transfer(reader);
        else
            end(reader);
    } else if (relay_is_lost(reader->relay) && !stream->job->record.detached) {
        end(reader); /* which gives the job SIGPIPE */
    } else if (reader->flooded && !reader->enlarged) {
        reader->busy = reader->enlarged = true;
        lane_submit(loop_stray_lane(reader->source.loop), &reader->enlarge);
    } else if (reader->gathers) {
        reader->gathers = false;
        reader->busy = true;
        loop_sleep(reader->source.loop, &reader->gather, GATHER_US);
    } else if (!blocked) {
        fd_watch_set(&reader->source, POLLIN);
    }
}

static void retry(struct timer *timer)
{
    struct reader *reader = CONTAINER_OF(timer, struct reader, retry);

    if (reader->busy || !reader->chunk.length) {
        advance(reader);
        return;
    }
    reader->busy = true;
    store(reader);
}

static void relay_changed(void *owner)
{
    struct reader *reader = owner;

    if (reader->stream->blocked || relay_is_lost(reader->relay))
        advance(reader);
}

int reader_start(struct stream *stream, int source)
{
    struct job *job = stream->job;
    struct reader *reader = stream->reader = xcalloc(1, sizeof(*reader));

    *reader = (struct reader){
        .stream = stream, .enlarge = {.work = enlarge, .done = enlarged}, .gather.done = gathered};
    job_hold(job);
    fd_watch_init(&reader->source, job->session->loop, source, source_ready);
    fd_watch_set(&reader->source, POLLIN);
    timer_init(&reader->retry, job->session->loop, retry);
    if (job->record.pty || job->record.merge_output)
        return io_set_nonblocking(source);
    return write_watch_start(&reader->writes, job->session->writes, source, on_write);
}

int reader_open_relay(struct stream *stream)
{
    return relay_open(stream->job->session->loop, relay_changed, stream->reader,
                      &stream->reader->relay);
}

void reader_resume(struct stream *stream)
{
    if (stream->reader)
        advance(stream->reader);
}

void reader_finish(struct stream *stream)
{
    if (!stream->reader)
        return;
    stream->reader->finishing = true;
    stream->reader->last_bytes = LAST_READS_BYTES;
    advance(stream->reader);
}
