#include "executor/session/writer.h"

#include <sys/ttydefaults.h>

#include "executor/bounds.h"
#include "executor/session/progress.h"
#include "lib/alloc.h"

#define WRITE_BYTES (64 * (size_t)KIB)
#define MAX_RETRY_MS 64

/* It holds its job. While a call is under way, it outlives writer_stop(). */
struct writer {
    struct job *job;
    struct fd_watch sink;
    struct timer retry; /* of typing that has to wait for the reader */
    int64_t retry_ms;
    bool busy, finishing;

    /* A worker's, while `busy`. */
    struct task task;
    struct buffer bytes;
    struct winsize size;
    struct typing typing;
    bool terminal;
};

static struct writer *writer_of(struct task *task)
{
    return CONTAINER_OF(task, struct writer, task);
}

static int write_bytes(struct task *task)
{
    struct writer *writer = writer_of(task);
    const struct buffer *bytes = &writer->bytes;

    if (writer->terminal)
        return typing_write(&writer->typing, writer->sink.fd, bytes->data, bytes->length);
    return checked((int)write(writer->sink.fd, bytes->data, bytes->length));
}

static int resize(struct task *task)
{
    ioctl(writer_of(task)->sink.fd, TIOCSWINSZ, &writer_of(task)->size);
    return 0;
}

static void destroy(struct writer *writer)
{
    struct job *job = writer->job;

    lane_close(loop_stray_lane(writer->sink.loop), writer->sink.fd);
    buffer_free(&writer->bytes);
    free(writer);
    job_release(job);
}

void writer_stop(struct job *job)
{
    struct input *input = &job->input;
    struct writer *writer = input->writer;

    input->writer = NULL;
    buffer_free(&input->pending);
    input->pending_sent = 0;
    input->ended = input->closed = true;
    if (!writer)
        return;
    timer_stop(&writer->retry);
    fd_watch_set(&writer->sink, 0);
    if (!writer->busy)
        destroy(writer);
}

static void end(struct job *job)
{
    writer_stop(job);
    job_notify(job, JOB_STREAM_CLOSED);
}

static void call(struct writer *writer, int (*work)(struct task *task))
{
    timer_stop(&writer->retry);
    fd_watch_set(&writer->sink, 0);
    writer->busy = true;
    writer->task.work = work;
    lane_submit(loop_stray_lane(writer->sink.loop), &writer->task);
}

static void write_next(struct writer *writer)
{
    const struct input *input = &writer->job->input;

    buffer_append(&writer->bytes, input->pending.data + input->pending_sent,
                  MIN(input->pending.length - input->pending_sent, WRITE_BYTES));
    call(writer, write_bytes);
}

static void advance(struct job *job)
{
    struct input *input = &job->input;
    struct writer *writer = input->writer;
    bool has_more = input->pending.length > input->pending_sent;

    if (!writer || writer->busy)
        return;
    if (writer->finishing || (input->ended && !has_more)) {
        end(job);
    } else if (input->resized) {
        input->resized = false;
        writer->size = input->size;
        call(writer, resize);
    } else if (has_more && writer->retry_ms) {
        timer_set(&writer->retry, clock_now_ms() + writer->retry_ms);
    } else if (has_more) {
        fd_watch_set(&writer->sink, POLLOUT);
    }
}

static void called(struct task *task, int result)
{
    struct writer *writer = writer_of(task);
    struct job *job = writer->job;
    struct input *input = &job->input;

    if (input->writer != writer) {
        destroy(writer);
        return;
    }
    writer->busy = false;
    buffer_free(&writer->bytes);
    writer->retry_ms = result == -EINPROGRESS ? MIN(2 * writer->retry_ms + 1, MAX_RETRY_MS) : 0;
    writer->finishing |= result < 0 && result != -EAGAIN && result != -EINPROGRESS;
    input->pending_sent += (size_t)MAX(result, 0);
    input->taken += (size_t)MAX(result, 0);
    if (input->pending_sent == input->pending.length) {
        buffer_free(&input->pending);
        input->pending_sent = 0;
    }
    if (result >= 0) {
        progress_input(job);
        job_notify(job, JOB_INPUT_TAKEN);
    }
    advance(job);
}

static void sink_ready(struct fd_watch *watch, unsigned revents)
{
    struct writer *writer = CONTAINER_OF(watch, struct writer, sink);

    if (revents & (POLLHUP | POLLERR))
        end(writer->job);
    else
        write_next(writer);
}

static void retry(struct timer *timer)
{
    write_next(CONTAINER_OF(timer, struct writer, retry));
}

void writer_start(struct job *job, int sink)
{
    struct writer *writer = job->input.writer = xcalloc(1, sizeof(*writer));

    *writer = (struct writer){.job = job, .task.done = called, .terminal = job->record.pty};
    job_hold(job);
    fd_watch_init(&writer->sink, job->session->loop, sink, sink_ready);
    timer_init(&writer->retry, job->session->loop, retry);
    io_set_nonblocking(sink);
    advance(job);
}

static int check_open(struct job *job, size_t length, struct error *error)
{
    const struct input *input = &job->input;
    const char *id = job->record.id;

    if (input->ended && job_is_done(job))
        return error_set(error, EALREADY, "job %s has ended", id);
    if (input->ended && !job->record.stdin_open && !job->record.pty)
        return error_set(error, EALREADY,
                         "job %s has no open stdin: start it with `stdin_open` or `pty`", id);
    if (input->ended)
        return error_set(error, EALREADY, "the stdin of job %s is closed", id);
    if (input->pending.length - input->pending_sent + length > MAX_UNREAD_INPUT_BYTES)
        return error_set(error, ENOBUFS, "job %s has too much unread input; the limit is %s", id,
                         units_size(MAX_UNREAD_INPUT_BYTES).text);
    return 0;
}

int writer_add(struct job *job, struct bytes data, bool is_last, uint64_t *mark,
               struct error *error)
{
    static const char end_keys[] = {CEOF, CEOF};
    struct input *input = &job->input;
    int result = check_open(job, data.length, error);

    if (result < 0)
        return result;
    buffer_drop_front(&input->pending, input->pending_sent);
    input->pending_sent = 0;
    input->accepted -= input->pending.length;
    buffer_append(&input->pending, data.data, data.length);
    if (data.length)
        input->mid_line = data.data[data.length - 1] != '\n' && data.data[data.length - 1] != '\r';
    /* A terminal stays open: Ctrl-D ends one read, after another has sent off a started line. */
    if (is_last && job->record.pty) {
        buffer_append(&input->pending, end_keys, input->mid_line ? 2 : 1);
        input->mid_line = false;
    }
    *mark = input->accepted += input->pending.length;
    input->ended = is_last && !job->record.pty;
    advance(job);
    return 0;
}

int writer_check_size(int64_t rows, int64_t cols, struct error *error)
{
    bool rows_fit = rows >= 1 && rows <= USHRT_MAX, cols_fit = cols >= 1 && cols <= USHRT_MAX;

    if (rows_fit && cols_fit)
        return 0;
    return error_set(error, EINVAL, "%s: must be from 1 to %d", rows_fit ? "cols" : "rows",
                     USHRT_MAX);
}

int writer_resize(struct job *job, struct winsize size, struct error *error)
{
    if (!job->record.pty)
        return error_set(error, EALREADY, "job %s has no terminal: start it with `pty`",
                         job->record.id);
    job->input.size = size;
    job->input.resized = true;
    advance(job);
    return 0;
}

void writer_finish(struct job *job)
{
    job->input.ended = true;
    if (job->input.writer)
        job->input.writer->finishing = true;
    advance(job);
}
