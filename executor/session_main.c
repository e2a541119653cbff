#include "executor/session_main.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "executor/loop/helper.h"
#include "executor/sandbox/confine.h"
#include "executor/session/excerpt.h"
#include "executor/session/progress.h"
#include "executor/session/rpc/dispatch.h"
#include "executor/session/spool.h"
#include "executor/session/updates.h"
#include "lib/units.h"

/* How long a stop waits for a client that does not read. */
#define FLUSH_MS (3 * SECOND_MS)
/* How long a dead daemon's session gets to finish storing its output. */
#define LOCK_WAIT_MS (2 * SECOND_MS)
#define LOCK_PAUSE_US 2000
/* A flood's buffers stay in the heap. Handed back each time, their faults cost more than its copy.
 */
#define HEAP_BLOCK_BYTES ((int)(4 * MIB))

struct program {
    struct session session;
    struct timer stop; /* armed once the monitor has asked for that */
    bool stopping, orphaned;
};

static void take_record(struct session *session, const struct frame *frame, struct bytes body)
{
    struct job *news = job_unpack(session, &body),
               *job = session_find_job(session, news->record.id);
    struct ask *ask = frame->tag ? session_find_ask(session, frame->tag) : NULL;

    if (job) {
        update_record(job, news, frame->type == EVENT_JOB);
    } else if (frame->type == EVENT_JOB) {
        update_new_job(news, frame->tag != 0);
        if (ask)
            ask->made(ask, news);
    } else {
        job_release(news);
    }
}

static void take_reply(struct session *session, const struct frame *frame, struct bytes body,
                       struct passed_fds *fds)
{
    struct ask *ask = session_find_ask(session, frame->tag);

    if (!ask)
        return;
    if (frame->type != EVENT_DEFERRED)
        session_drop_ask(session, ask);
    ask->replied(ask, frame->type, body, fds);
}

/* Each of these bodies starts with a job's id. */
static void take_job_event(struct session *session, enum event_type type, struct bytes body,
                           struct passed_fds *fds)
{
    struct job *job = session_find_job(session, body.data);
    union {
        struct sample_event sample;
        struct diagnosis_event diagnosis;
    } event;

    memcpy(&event, body.data, MIN(body.length, sizeof(event)));
    if (job && type == EVENT_STREAMS) {
        update_streams(job, fds);
    } else if (job && type == EVENT_EXCERPT) {
        if (fds->count == 1)
            excerpt_send(job, fd_take(&fds->fds[0]));
    } else if (job && type == EVENT_STARTED) {
        update_started(job);
    } else if (job && type == EVENT_FORGOTTEN) {
        update_concluded(job);
        spool_forget(job);
    } else if (job && job->tracker && type == EVENT_SAMPLE) {
        update_sampled(job, &event.sample.report);
    } else if (job && job->tracker && type == EVENT_DIAGNOSIS) {
        progress_diagnosis(job, &event.diagnosis.report);
    } else if (job) {
        progress_drop_question(job);
    }
}

static bool take_event(struct link *link, const struct frame *frame, struct bytes body,
                       struct passed_fds *fds)
{
    struct program *program = CONTAINER_OF(link, struct program, session.link);
    struct session *session = &program->session;

    switch ((enum event_type)frame->type) {
    case EVENT_REPLY:
    case EVENT_REFUSAL:
    case EVENT_DEFERRED:
        take_reply(session, frame, body, fds);
        break;
    case EVENT_CONNECTION:
        dispatch_connection(session, frame->connection, fds);
        break;
    case EVENT_JOB:
    case EVENT_REFRESHED:
        take_record(session, frame, body);
        break;
    case EVENT_RESTORED:
        spool_sweep(session->spool);
        break;
    case EVENT_STREAMS:
    case EVENT_EXCERPT:
    case EVENT_STARTED:
    case EVENT_FORGOTTEN:
    case EVENT_SAMPLE:
    case EVENT_DIAGNOSIS:
    case EVENT_OBSERVER:
        take_job_event(session, frame->type, body, fds);
        break;
    case EVENT_LIMITS:
        memcpy(&session->setup.spool_bytes, body.data, sizeof(session->setup.spool_bytes));
        break;
    case EVENT_STOP:
        program->stopping = true;
        timer_set(&program->stop, clock_now_ms() + FLUSH_MS);
        break;
    }
    return true;
}

static void monitor_lost(struct link *link, const char *why)
{
    (void)why;
    CONTAINER_OF(link, struct program, session.link)->orphaned = true;
}

static void stop_waiting(struct timer *timer)
{
    (void)timer;
}

static void raise_limit(int resource)
{
    struct rlimit limit = {0};

    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
}

static void set_limits(const struct session_setup *setup)
{
    /* Its threads count against the same user as the jobs, which may have forked to the limit. */
    raise_limit(RLIMIT_NPROC);
    raise_limit(RLIMIT_NOFILE);
    io_write_small(AT_FDCWD, "/proc/self/oom_score_adj", "500");
#ifndef __SANITIZE_ADDRESS__ /* which maps terabytes */
    setrlimit(RLIMIT_DATA,
              &(struct rlimit){(rlim_t)setup->memory_bytes, (rlim_t)setup->memory_bytes});
#else
    (void)setup;
#endif
}

static int enter_spool(int spool)
{
    int64_t until_ms = clock_now_ms() + LOCK_WAIT_MS;

    while (flock(spool, LOCK_EX | LOCK_NB) < 0 && clock_now_ms() < until_ms)
        usleep(LOCK_PAUSE_US);
    return fchdir(spool) < 0 || chroot(".") < 0 ? -errno : 0;
}

/* All that this process does as root. It has read nothing but the monitor's first message. */
static int confine(const struct session_setup *setup, int spool, struct error *error)
{
    int result = spool < 0 ? confine_to_nowhere() : enter_spool(spool);

    if (result == 0)
        result = confine_to_user(setup->uid, setup->gid);
    if (result < 0)
        return error_system(error, result, "cannot confine the session as uid %u", setup->uid);
    return confine_self(spool < 0 ? CONFINED_SESSION_NO_FILES : CONFINED_SESSION, error);
}

static int start(struct session *session, struct error *error)
{
    struct passed_fds fds = {0};
    int result;

    if (io_receive(HELPER_CHANNEL_FD, &session->setup, sizeof(session->setup), &fds, 0) !=
        sizeof(session->setup))
        return error_set(error, EINVAL, SESSION_ARGUMENT " is for the daemon's own use");
    prctl(PR_SET_NAME, "sandglass-sess");
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    set_limits(&session->setup);
    mallopt(M_MMAP_THRESHOLD, HEAP_BLOCK_BYTES);
    mallopt(M_TRIM_THRESHOLD, 2 * HEAP_BLOCK_BYTES);
    /* Before the change of ids, as kernel.io_uring_disabled=1 leaves io_uring to root. */
    result = loop_new(&session->loop, error);
    if (result < 0)
        return result;
    session->writes = writes_new(session->loop);
    if (!session->writes)
        return error_system(error, errno, "cannot catch signals");
    session->spool = spool_new(session, fds.count == 1);
    /* The folder's descriptor stays open, for its lock. */
    result = confine(&session->setup, fds.count == 1 ? fds.fds[0] : -1, error);
    return result < 0 ? result : confine_close_log(error);
}

static void serve(struct program *program)
{
    struct session *session = &program->session;

    while (!program->orphaned &&
           !(program->stopping && (!program->stop.armed || connections_are_flushed(session))) &&
           loop_turn(session->loop) == 0)
        continue;
}

/* With the monitor dead no job has a result yet, so its clients are told nothing more. */
static void store_output(struct session *session)
{
    struct job *job;

    TAILQ_FOREACH (job, &session->jobs, age) {
        if (job->shelf && job->record.collected)
            continue;
        job->record.state = STATE_DONE;
        spool_save(job);
    }
}

int session_main(void)
{
    static struct program program;
    struct session *session = &program.session;
    struct error error;

    TAILQ_INIT(&session->asks);
    TAILQ_INIT(&session->jobs);
    if (start(session, &error) < 0) {
        log_line("%s", error.message);
        return EXIT_ERROR;
    }
    timer_init(&program.stop, session->loop, stop_waiting);
    session->link = (struct link){.received = take_event, .lost = monitor_lost};
    link_open(&session->link, loop_stray_lane(session->loop), HELPER_CHANNEL_FD);
    serve(&program);
    link_flush(&session->link);
    /* After a crash the journal may bring a collected result back, so its files stay. */
    if (program.stopping)
        spool_forget_collected(session->spool);
    store_output(session);
    _exit(EXIT_SUCCESS); /* a thread may hang on a job's pipe, and still use anything */
}
