#include "executor/session/updates.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "executor/session/progress.h"
#include "executor/session/reader.h"
#include "executor/session/spool.h"
#include "executor/session/writer.h"
#include "lib/units.h"

/* How long a result waits for a stream whose lock some other process holds. */
#define LAST_READ_MS (5 * SECOND_MS)
/* A detached job that nobody follows has its output on disk from this age, in case of a crash. */
#define SAVE_AGE_MS (2 * SECOND_MS)

static bool has_open_streams(const struct job *job)
{
    return job->streams[STREAM_STDOUT].reader || job->streams[STREAM_STDERR].reader ||
           job->input.writer;
}

static void close_output(struct job *job)
{
    struct lane *lane = loop_stray_lane(job->session->loop);

    for (int i = 0; i < STREAM_COUNT; i++)
        reader_stop(&job->streams[i]);
    lane_close(lane, fd_take(&job->input.sink));
    lane_close_all(lane, &job->pipes);
}

void update_concluded(struct job *job)
{
    if (job_is_done(job))
        return;
    timer_stop(&job->last_read);
    job->cut_short = has_open_streams(job);
    writer_stop(job);
    close_output(job);
    job->record.state = STATE_DONE;
    progress_end(job);
    spool_finish(job);
    job_unlisten(&job->own_listener);
    job_notify(job, JOB_DONE);
}

static void last_read_over(struct timer *timer)
{
    update_concluded(CONTAINER_OF(timer, struct job, last_read));
}

/* From the loop: a listener must not end the job under those that have yet to be told. */
static void stream_event(struct job_listener *listener, enum job_event event)
{
    struct job *job = listener->job;

    if (event == JOB_STREAM_CLOSED && job->ending && !has_open_streams(job))
        timer_set(&job->last_read, 0);
}

void update_new_job(struct job *job, bool is_new)
{
    job_add(job);
    if (!is_new)
        spool_load(job);
    if (job_is_done(job))
        return;
    timer_init(&job->last_read, job->session->loop, last_read_over);
    job_listen(job, &job->own_listener, stream_event);
}

static void finish(struct job *job)
{
    job->ending = true;
    timer_set(&job->last_read, clock_now_ms() + LAST_READ_MS);
    writer_finish(job);
    for (int i = 0; i < STREAM_COUNT; i++)
        reader_finish(&job->streams[i]);
    if (!has_open_streams(job))
        update_concluded(job);
}

void update_record(struct job *job, struct job *news, bool tells_followers)
{
    struct arena old = job->arena;
    int64_t state = job->record.state;
    bool ends = job_is_done(news);

    if (!job->ending && !job_is_done(job)) {
        job->record = news->record;
        job->arena = news->arena;
        news->arena = old;
        if (ends) {
            job->record.state = state; /* until its output is complete */
            finish(job);
        } else if (tells_followers) {
            job_notify(job, JOB_CHANGED);
        }
    }
    job_release(news);
}

/* The program has not started, so nothing can hold up these calls on its terminal. */
static int start_terminal(struct job *job, int *terminal)
{
    int keyboard = fcntl(*terminal, F_DUPFD_CLOEXEC, 0);

    if (keyboard < 0)
        return -errno;
    ioctl(keyboard, TIOCSWINSZ, &job->input.size);
    job->input.resized = false;
    job->input.sink = keyboard;
    return reader_start(&job->streams[STREAM_STDOUT], fd_take(terminal));
}

static int start_pipes(struct job *job, int *fds)
{
    int result = 0;

    for (int i = 0; i < STREAM_COUNT && result == 0; i++)
        result = reader_start(&job->streams[i], fd_take(&fds[i]));
    if (job->record.stdin_open && job->pipe_stdin)
        job->pipes.fds[job->pipes.count++] = fd_take(&fds[STREAM_COUNT]);
    else if (job->record.stdin_open)
        job->input.sink = fd_take(&fds[STREAM_COUNT]);
    return result;
}

static int start_streams(struct job *job, struct passed_fds *fds)
{
    int result = fds->count == 0   ? -EMFILE
                 : job->record.pty ? start_terminal(job, &fds->fds[1])
                                   : start_pipes(job, &fds->fds[1]);

    for (int i = 0; i < STREAM_COUNT && result >= 0; i++)
        if (job->pipe_output[i] && (result = reader_open_relay(&job->streams[i])) >= 0)
            job->pipes.fds[job->pipes.count++] = result;
    return MIN(result, 0);
}

void update_streams(struct job *job, struct passed_fds *fds)
{
    struct error error;
    int result;

    close_output(job);
    order_free(&job->order);
    progress_start(job);
    result = start_streams(job, fds);
    if (result == 0)
        result = (int)io_send(fds->fds[0], "", 1, NULL, MSG_DONTWAIT);
    /* If the job has been killed already, the monitor is about to say so. */
    if (result < 0 && result != -EPIPE) {
        lane_close_all(loop_stray_lane(job->session->loop), &job->pipes);
        error_system(&error, result, "cannot supervise the job");
        job_tell_monitor(job, NOTICE_ABORT, (struct params){.message = error.message});
    }
}

/* No input is written and no pipe handed over before now, as a stale sandbox would lose them. */
void update_started(struct job *job)
{
    if (job->input.sink >= 0)
        writer_start(job, fd_take(&job->input.sink));
    if (job->pipes.count)
        job_notify(job, JOB_STARTED);
    lane_close_all(loop_stray_lane(job->session->loop), &job->pipes);
    for (int i = 0; i < STREAM_COUNT; i++)
        reader_resume(&job->streams[i]);
}

static bool is_unsaved(const struct stream *stream)
{
    return stream->capture.total && !stream->capture.in_file && !stream->disk_failed;
}

void update_sampled(struct job *job, const struct sample_report *report)
{
    const struct stream *out = &job->streams[STREAM_STDOUT], *err = &job->streams[STREAM_STDERR];

    /* Asking takes system calls, so a job that has written nothing is spared it. */
    progress_sample(job, report,
                    report->activity.unsure_bytes > 0 && reader_is_caught_up(out) &&
                        reader_is_caught_up(err));
    if (job->record.detached && !TAILQ_NEXT(&job->own_listener, link) &&
        record_wall_ms(&job->record) >= SAVE_AGE_MS && (is_unsaved(out) || is_unsaved(err)))
        spool_save(job);
}
