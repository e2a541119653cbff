/* A job's standard streams: where its output goes, and how input reaches it. */
#include "executor/job/internal.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "executor/bounds.h"

static void stream_written(struct write_watch *watch)
{
    struct job_stream *stream = CONTAINER_OF(watch, struct job_stream, outlet.writes);

    if (!stream->hung_up)
        order_add_write(&stream->job->order, (int)(stream - stream->job->streams));
}

/* The writes are taken first, so that if the pipe is then empty, all their bytes have been read. */
static enum order_state catch_up(struct job_stream *stream)
{
    struct outlet *outlet = &stream->outlet;
    bool complete;

    write_watch_flush(&outlet->writes);
    if (!outlet_is_caught_up(outlet))
        return ORDER_BEHIND;
    if (outlet->source && !stream->hung_up && duct_is_hung_up(outlet->source)) {
        write_watch_flush(&outlet->writes);
        order_drop_write(&stream->job->order, (int)(stream - stream->job->streams));
        stream->hung_up = true;
    }
    complete = !outlet->writes.missed && !outlet->writes.paused;
    outlet->writes.missed = false;
    return complete ? ORDER_CAUGHT_UP : ORDER_INCOMPLETE;
}

static bool has_two_streams(const struct job *job)
{
    return job->spec && !job->spec->pty && !job->spec->merge_output;
}

static void keep_order(struct job_stream *stream, const char *data, size_t length)
{
    struct job *job = stream->job;

    if (!has_two_streams(job))
        return;
    order_add_bytes(&job->order, (int)(stream - job->streams), data, length, catch_up(stream));
    account_charge(job->account, &job->order_charged_bytes, order_held_bytes(&job->order));
}

static void output_arrived(struct outlet *outlet, const char *data, size_t length)
{
    struct job_stream *stream = CONTAINER_OF(outlet, struct job_stream, outlet);
    struct job *job = stream->job;

    if (account_is_full(job->account))
        capture_stop_growing(&stream->capture);
    capture_append(&stream->capture, data, length);
    keep_order(stream, data, length);
    job->host->counters.output_bytes += (int64_t)length;
    job_recharge(job);
    if (job->watch)
        watch_output(job->watch, (int)(stream - job->streams), data, length);
    job_notify(job, JOB_OUTPUT);
}

static bool is_relaying(const struct job *job)
{
    return outlet_is_relaying(&job->streams[STREAM_STDOUT].outlet) ||
           outlet_is_relaying(&job->streams[STREAM_STDERR].outlet);
}

static bool is_settled(const struct job *job)
{
    return !job->streams[STREAM_STDOUT].outlet.source &&
           !job->streams[STREAM_STDERR].outlet.source && !job->inlet.sink;
}

static void stop_lingering(struct job *job)
{
    job->lingering = false;
    job->account->unfinished_jobs--;
    job->account->relays--;
    job_release(job);
}

static void outlet_changed(struct outlet *outlet)
{
    struct job *job = CONTAINER_OF(outlet, struct job_stream, outlet)->job;

    job_recharge(job);
    if (job->watch)
        watch_set_blocked(job->watch, outlet_is_blocked(&job->streams[STREAM_STDOUT].outlet) ||
                                          outlet_is_blocked(&job->streams[STREAM_STDERR].outlet));
    if (job->lingering && !is_relaying(job))
        stop_lingering(job);
    else if (is_settled(job))
        life_console_settled(job);
}

static void input_taken(struct inlet *inlet)
{
    struct job *job = CONTAINER_OF(inlet, struct job, inlet);

    job_recharge(job);
    if (job->watch)
        watch_input(job->watch);
    job_notify(job, JOB_INPUT_TAKEN);
    if (is_settled(job))
        life_console_settled(job);
}

void console_init(struct job *job)
{
    static const struct outlet_events events = {output_arrived, outlet_changed};
    const struct job_spec *spec = job->spec;
    int64_t limit = spec ? spec->max_output_bytes : 0;

    if (job->setup.max_output_bytes > 0)
        limit = MIN(limit, job->setup.max_output_bytes);
    for (int i = 0; i < STREAM_COUNT; i++) {
        job->streams[i].job = job;
        outlet_init(&job->streams[i].outlet, &job->account->io_lane, &events);
        capture_init(&job->streams[i].capture, (size_t)limit);
    }
    inlet_init(&job->inlet, spec && spec->pty, input_taken);
    if (!spec || !(spec->stdin_open || spec->pty) || job->setup.pipe_stdin)
        inlet_close(&job->inlet);
}

/* The program has not started, so nothing can hold up this one call on its terminal. */
static int start_terminal(struct job *job, int terminal)
{
    struct winsize size = {.ws_row = job->setup.rows, .ws_col = job->setup.cols};
    int keyboard = fcntl(terminal, F_DUPFD_CLOEXEC, 0);
    int result = keyboard < 0 || ioctl(terminal, TIOCSWINSZ, &size) < 0 ? -errno : 0;

    outlet_start(&job->streams[STREAM_STDOUT].outlet, terminal);
    if (keyboard >= 0)
        inlet_start(&job->inlet, &job->account->io_lane, keyboard);
    return result;
}

static int watch_writes(struct job *job, const struct launch_ports *ports)
{
    int result = 0;

    for (int i = 0; i < STREAM_COUNT && result == 0; i++)
        result = write_watch_start(&job->streams[i].outlet.writes, job->host->loop,
                                   ports->output[i], &job->account->writes, stream_written);
    return result;
}

static void start_pipes(struct job *job, const struct launch_ports *ports, uint64_t *stdin_inode)
{
    struct stat input;

    for (int i = 0; i < STREAM_COUNT; i++)
        outlet_start(&job->streams[i].outlet, ports->output[i]);
    if (ports->input < 0)
        return;
    if (fstat(ports->input, &input) == 0)
        *stdin_inode = input.st_ino;
    if (job->setup.pipe_stdin)
        job->pipes.fds[job->pipes.count++] = ports->input;
    else
        inlet_start(&job->inlet, &job->account->io_lane, ports->input);
}

int console_start(struct job *job, const struct launch_ports *ports, uint64_t *stdin_inode)
{
    int result = 0;

    *stdin_inode = 0;
    if (ports->terminal >= 0)
        result = start_terminal(job, ports->terminal);
    else
        start_pipes(job, ports, stdin_inode);
    if (has_two_streams(job))
        result = watch_writes(job, ports);
    for (int i = 0; i < STREAM_COUNT && result >= 0; i++) {
        if (!job->setup.pipe_output[i])
            continue;
        result = outlet_open_relay(&job->streams[i].outlet);
        if (result >= 0)
            job->pipes.fds[job->pipes.count++] = result;
    }
    return MIN(result, 0);
}

/* A batch's share or a caller's bound on memory can keep less than `max_output`. */
static void report_less_kept(struct job *job, int stream)
{
    const struct capture *capture = job_output(job, stream);

    if (capture->total <= capture->limit || (int64_t)capture->limit >= job->spec->max_output_bytes)
        return;
    strings_add(&job->arena, &job->record.clamped,
                arena_printf(&job->arena, "max_output %s was clamped to %s for %s, %s",
                             units_size(job->spec->max_output_bytes).text,
                             units_size((int64_t)capture->limit).text,
                             stream == STREAM_STDOUT ? "stdout" : "stderr",
                             (int64_t)capture->limit == job->setup.max_output_bytes
                                 ? "this item's share of the batch"
                                 : "as memory was short"));
}

bool console_is_caught_up(const struct job *job)
{
    return outlet_is_caught_up(&job->streams[STREAM_STDOUT].outlet) &&
           outlet_is_caught_up(&job->streams[STREAM_STDERR].outlet);
}

bool console_finish(struct job *job)
{
    inlet_finish(&job->inlet);
    for (int i = 0; i < STREAM_COUNT; i++)
        outlet_finish(&job->streams[i].outlet);
    return is_settled(job);
}

void console_drop_pipes(struct job *job)
{
    while (job->pipes.count)
        lane_close(&job->account->io_lane, job->pipes.fds[--job->pipes.count]);
}

void console_close(struct job *job)
{
    console_drop_pipes(job);
    inlet_close(&job->inlet);
    for (int i = 0; i < STREAM_COUNT; i++) {
        outlet_stop(&job->streams[i].outlet);
        keep_order(&job->streams[i], "", 0);
        report_less_kept(job, i);
    }
    job_recharge(job);
    /* It holds descriptors for as long as its client dawdles, so it still counts against it. */
    if (is_relaying(job)) {
        job->lingering = true;
        job->account->unfinished_jobs++;
        job->account->relays++;
        job_hold(job);
    }
}

void console_free(struct job *job)
{
    for (int i = 0; i < STREAM_COUNT; i++) {
        outlet_free(&job->streams[i].outlet);
        capture_free(&job->streams[i].capture);
    }
    order_free(&job->order);
    account_charge(job->account, &job->order_charged_bytes, 0);
}

const struct capture *job_output(const struct job *job, int stream)
{
    return &job->streams[stream].capture;
}

const struct order *job_order(const struct job *job)
{
    return &job->order;
}

struct order_cursor job_order_cursor(const struct job *job, const uint64_t offsets[STREAM_COUNT])
{
    struct order_cursor cursor = {0};

    for (int i = 0; i < STREAM_COUNT; i++) {
        const struct outlet *outlet = &job->streams[i].outlet;

        cursor.offsets[i] = offsets[i];
        cursor.totals[i] = job->streams[i].capture.total;
        cursor.awaited[i] = !outlet_is_blocked(outlet) && !outlet_is_caught_up(outlet);
    }
    return cursor;
}

void job_take_pipes(struct job *job, struct passed_fds *fds)
{
    *fds = job->pipes;
    job->pipes.count = 0;
}

int job_resize(struct job *job, unsigned short rows, unsigned short cols, struct error *error)
{
    if (!job->spec || !job->spec->pty)
        return error_set(error, EALREADY, "job %s has no terminal: start it with `pty`",
                         job->record.id);
    job->setup.rows = rows;
    job->setup.cols = cols;
    inlet_resize(&job->inlet, (struct winsize){.ws_row = rows, .ws_col = cols});
    return 0;
}

int job_write(struct job *job, const char *data, size_t length, bool end, uint64_t *mark,
              struct error *error)
{
    const char *id = job->record.id;
    bool full = length > 0 && account_is_full(job->account);
    int result = full ? -ENOBUFS : inlet_write(&job->inlet, data, length, end);

    job_recharge(job);
    *mark = job->inlet.accepted;
    if (result == -EPIPE && job->record.state == STATE_DONE)
        return error_set(error, EALREADY, "job %s has ended", id);
    if (result == -EPIPE && !job->spec->stdin_open && !job->spec->pty)
        return error_set(error, EALREADY,
                         "job %s has no open stdin: start it with `stdin_open` or `pty`", id);
    if (result == -EPIPE)
        return error_set(error, EALREADY, "the stdin of job %s is closed", id);
    if (result == -ENOBUFS)
        return error_set(error, result, "job %s has too much unread input; the limit is %s", id,
                         units_size(MAX_UNREAD_INPUT_BYTES).text);
    return result < 0 ? error_system(error, result, "cannot write to job %s", id) : 0;
}

int job_input_reached(const struct job *job, uint64_t mark)
{
    if (job->inlet.taken >= mark)
        return 1;
    return job->inlet.closed ? -EPIPE : 0;
}
