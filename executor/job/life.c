/* The state machine of a job: what each event does in each phase. */
#include "executor/job/internal.h"

#include <signal.h>
#include <string.h>

#include "executor/job/audit.h"
#include "executor/job/named.h"
#include "executor/job/queue.h"
#include "executor/job/registry.h"
#include "lib/signals.h"
#include "lib/units.h"
#include "policy/deadline.h"

/* A sandbox builds in milliseconds, so one that takes this long is on a file system that hangs. */
#define LAUNCH_MAX_MS (30 * SECOND_MS)
/* A short stall window shortens that wait, but not below what a loaded machine may need. */
#define LAUNCH_MIN_MS (10 * SECOND_MS)
/* How long a cgroup gets to empty by itself when its main process exits and leaves nothing. */
#define SETTLE_MS 20
/* How long a result waits for killed processes to go. */
#define UNKILLABLE_MS (5 * SECOND_MS)
/* How long it waits for the files that the job left in its home to be copied. */
#define KEEPING_MS (10 * MINUTE_MS)
/* How long it then waits for a stream whose lock some other process holds. */
#define LAST_READ_MS (5 * SECOND_MS)

/* Followers hear of a timeout when a third of it is left, or this much if that is less. */
#define TIMEOUT_NOTICE_MS MINUTE_MS

static void enter_phase(struct job *job, enum phase phase, int64_t for_ms)
{
    job->phase = phase;
    timer_set(&job->timer, clock_now_ms() + for_ms);
}

static void change_state(struct job *job, enum job_state state)
{
    if (job->record.state == state)
        return;
    job_set_state(job, state);
    job_notify(job, JOB_CHANGED);
}

static void conclude(struct job *job)
{
    struct host *host = job->host;
    struct job_record *record = &job->record;

    timer_stop(&job->timer);
    console_close(job);
    record->ended_ms = clock_now_ms();
    record->sampler = monitor_sampler(host->monitor);
    if (job->cell && *launch_note(job->cell))
        outcome_add(job, "%s", launch_note(job->cell));
    outcome_conclude(job);
    if (job->watch)
        watch_end(job->watch);
    job->watch = NULL;
    job->stalled = job->quiet_is_news = record->timeout_near = false;

    queue_leave(host->queue, job);
    job_set_state(job, STATE_DONE);
    job->account->unfinished_jobs--;
    host->counters.jobs_finished[record->reason]++;
    job_notify(job, JOB_DONE);

    /* The caller has its answer; the rest need not have delayed it. */
    if (job->cell)
        launch_release(job->cell);
    job->cell = NULL;
    audit_record(host->audit, record,
                 job_output(job, STREAM_STDOUT)->total + job_output(job, STREAM_STDERR)->total);
    if (job->setup.named)
        named_leave(job->setup.named);
    job->setup.named = NULL;
    registry_shelve(host->registry, job);
}

static void finish(struct job *job)
{
    if (job->phase == PHASE_LAST_READ)
        return;
    if (console_finish(job))
        conclude(job);
    else
        enter_phase(job, PHASE_LAST_READ, LAST_READ_MS);
}

void life_console_settled(struct job *job)
{
    if (job->phase == PHASE_LAST_READ && job->record.state != STATE_DONE)
        conclude(job);
}

static void kill_all(struct job *job)
{
    launch_kill(job->cell);
    enter_phase(job, PHASE_KILLED, UNKILLABLE_MS);
    change_state(job, STATE_STOPPING);
}

/* Ends a job whose reason has been decided. */
static void stop(struct job *job)
{
    if (job->phase == PHASE_WAITING || job->phase == PHASE_LAUNCHING) {
        finish(job);
    } else if (job->phase == PHASE_WORKING) {
        job->record.signal = SIGTERM;
        launch_signal(job->cell, SIGTERM);
        launch_signal(job->cell,
                      SIGCONT); /* second, so that a stopped process wakes to the first */
        enter_phase(job, PHASE_GRACE, job->spec->deadlines.grace_ms);
        change_state(job, STATE_STOPPING);
    }
}

static int64_t deadline_ms(const struct job *job)
{
    int64_t cap_ms = job->spec->deadlines.cap_ms;

    return job->record.timeout_ms ? MIN(job->record.timeout_ms, cap_ms) : cap_ms;
}

/* The clock counts whole milliseconds, so one more keeps a deadline from coming early. */
static int64_t deadline_due_ms(const struct job *job)
{
    return job->record.started_ms + deadline_ms(job) + 1;
}

/* None for the cap, which nobody can extend, or for a budget that work will extend by itself. */
static int64_t notice_ms(const struct job *job)
{
    const struct deadlines *deadlines = &job->spec->deadlines;
    int64_t timeout_ms = job->record.timeout_ms, wait_ms;

    if (timeout_ms != deadline_ms(job) || (deadlines->mode == TIMEOUT_EXTEND &&
                                           deadline_extend(deadlines, true, job->record.extensions,
                                                           timeout_ms, &wait_ms) == EXTEND_MORE))
        return 0;
    return MIN(timeout_ms / 3, TIMEOUT_NOTICE_MS);
}

static void arm_deadline(struct job *job)
{
    job->record.timeout_near = false;
    timer_set(&job->timer, deadline_due_ms(job) - notice_ms(job));
}

static void give_notice(struct job *job)
{
    job->record.timeout_near = true;
    timer_set(&job->timer, deadline_due_ms(job));
    job_notify(job, JOB_CHANGED);
}

/*
 * A period counts from when the last budget was due to run out. Were it to count from when that was
 * handled, a late timer or job.extend could leave one too short for any job to show progress in.
 */
static int64_t period_began_ms(const struct job *job)
{
    if (job->record.extensions == 0)
        return job->watch_began_ms;
    return job->record.started_ms +
           deadline_budget_ms(&job->spec->deadlines, job->record.extensions - 1);
}

static enum extend_decision try_to_extend(struct job *job)
{
    int64_t now_ms = clock_now_ms(), elapsed_ms = now_ms - job->record.started_ms, wait_ms = 0;
    int64_t period_ms = now_ms - period_began_ms(job);
    /* The first period begins with the watch, whose start is no progress. */
    bool progressed = watch_status(job->watch).quiet_ms + 1 < period_ms;
    /* A slow launch can use up the budget before the job has had a chance. */
    bool too_early = now_ms - job->watch_began_ms < job->spec->deadlines.timeout_ms / 2;
    enum extend_decision decision = deadline_extend(&job->spec->deadlines, progressed || too_early,
                                                    job->record.extensions, elapsed_ms, &wait_ms);

    if (decision == EXTEND_STALLED)
        outcome_stalled(job, period_ms, "`timeout`");
    if (decision == EXTEND_MORE) {
        job->record.extensions++;
        job->record.timeout_ms = elapsed_ms + wait_ms;
        arm_deadline(job);
    }
    return decision;
}

static void deadline_passed(struct job *job)
{
    const struct deadlines *deadlines = &job->spec->deadlines;

    if (job->record.timeout_ms != deadline_ms(job))
        outcome_decide(job, REASON_SANDBOX_CAP,
                       "reached the cap of %s that holds for every job; split the work into "
                       "shorter jobs",
                       units_duration(deadlines->cap_ms).text);
    else if (deadlines->mode == TIMEOUT_EXTEND && try_to_extend(job) == EXTEND_MORE)
        return;
    outcome_timed_out(job);
    stop(job);
}

void life_timer_expired(struct timer *timer)
{
    struct job *job = CONTAINER_OF(timer, struct job, timer);

    switch (job->phase) {
    case PHASE_WAITING:
        outcome_decide(job, REASON_DENIED,
                       "the tool %s needs approval, and the request expired after %s with no "
                       "answer; run it again and have it approved with `sandglass approve`",
                       job->record.tool, units_duration(job->spec->approval_ms).text);
        finish(job);
        break;
    case PHASE_LAUNCHING:
        outcome_decide(job, REASON_FAILED_TO_START,
                       "the sandbox for %s was still not built after %s; a file system that it "
                       "needs may be hanging",
                       job->record.workspace, units_duration(record_wall_ms(&job->record)).text);
        finish(job);
        break;
    case PHASE_WORKING:
        if (clock_now_ms() < deadline_due_ms(job))
            give_notice(job);
        else
            deadline_passed(job);
        break;
    case PHASE_GRACE:
        kill_all(job);
        break;
    case PHASE_KILLED:
        outcome_decide(job, REASON_SIGNALED, "killed");
        outcome_add(job, "Some of its processes cannot die yet, as they are in uninterruptible "
                         "sleep; they will be removed when they wake.");
        finish(job);
        break;
    case PHASE_LAST_READ:
        outcome_add(job, "The end of its output may be missing: a process sleeps while it holds "
                         "the lock of a pipe of this job, or of others of the same caller.");
        conclude(job);
        break;
    }
}

static void went_quiet(void *owner)
{
    struct job *job = owner;

    job->quiet_is_news = true;
    job_notify(job, JOB_CHANGED);
    job_notify(job, JOB_QUIET);
}

static void resumed(void *owner)
{
    struct job *job = owner;

    job->stalled = job->quiet_is_news = false;
    job_notify(job, JOB_CHANGED);
}

static void stalled(void *owner)
{
    struct job *job = owner;
    const struct deadlines *deadlines = &job->spec->deadlines;

    if (job->phase != PHASE_WORKING)
        return;
    if ((job->record.detached ? deadlines->on_stall_detached : deadlines->on_stall) ==
        ON_STALL_KILL) {
        outcome_stalled(job, deadlines->stall_ms, "`stall` window");
        stop(job);
    } else {
        job->stalled = true;
        went_quiet(job);
    }
}

static void over_limit(void *owner, const struct limit_breach *breach)
{
    struct job *job = owner;

    if (job->phase >= PHASE_KILLED)
        return;
    outcome_over_limit(job, breach);
    /* Memory and processes would go on growing through a grace period. */
    if (breach->kind == LIMIT_CPU_TIME)
        stop(job);
    else
        kill_all(job);
}

static bool is_caught_up(void *owner)
{
    return console_is_caught_up(owner);
}

static int start_watching(struct job *job, const struct launch_ports *ports, uint64_t stdin_inode)
{
    static const struct watch_events events = {went_quiet, resumed, stalled, over_limit,
                                               is_caught_up};
    const struct job_spec *spec = job->spec;
    struct controllers controllers = sandboxes_controllers(job->host->sandboxes);
    struct watch_config config = {
        .caller = job->record.uid,
        .cgroup_id = ports->cgroup_id,
        .cgroup_name = ports->cgroup_name,
        .liveness = spec->deadlines.liveness,
        .stall_ms = spec->deadlines.stall_ms,
        .period_ms = spec->deadlines.mode == TIMEOUT_EXTEND ? spec->deadlines.timeout_ms : 0,
        .limits.memory_bytes = controllers.memory ? 0 : spec->limits.memory_bytes,
        .limits.pids = controllers.pids ? 0 : spec->limits.pids,
        .limits.cpu_time_ms = spec->limits.cpu_time_ms,
        .stdin_inode = stdin_inode,
        .alone = !job->setup.named,
        .terminal = spec->pty,
        .interactive = spec->pty || (spec->stdin_open && !job->setup.pipe_stdin),
    };

    job->watch_began_ms = clock_now_ms();
    return watch_start(job->host->monitor, &config, &events, job, &job->watch);
}

static void cell_started(void *owner, const struct launch_ports *ports)
{
    struct job *job = owner;
    CLEANUP_CLOSE int gate = ports->gate;
    uint64_t stdin_inode;
    int result = console_start(job, ports, &stdin_inode);

    if (result == 0)
        result = start_watching(job, ports, stdin_inode);
    if (result < 0) {
        outcome_decide(job, REASON_FAILED_TO_START, "cannot supervise the job: %s",
                       strerror(-result));
        kill_all(job);
        return;
    }
    job->phase = PHASE_WORKING;
    arm_deadline(job);
    if (job->record.held_signal)
        launch_signal(job->cell, job->record.held_signal);
    job_notify(job, JOB_STARTED);
    console_drop_pipes(job);
}

static void cell_failed(void *owner, int exit_code, const char *message)
{
    struct job *job = owner;

    if (!job->decided && exit_code)
        job->record.exit_code = exit_code;
    outcome_decide(job, REASON_FAILED_TO_START, "%s", message);
    finish(job);
}

static void cell_exited(void *owner, const struct launch_exit *exit)
{
    struct job *job = owner;

    /* A server that puts itself in the background is the job, though its starter has gone. */
    if (job->phase == PHASE_WORKING &&
        (job->spec->background || (job->setup.named && job->record.detached)))
        return;
    outcome_exited(job, exit);
    if (job->phase != PHASE_WORKING)
        return; /* the others keep what is left of their grace */
    if (exit->leftover_count)
        kill_all(job);
    else
        enter_phase(job, PHASE_GRACE, SETTLE_MS);
}

static void decide_if_lingered(struct job *job)
{
    if (!job->decided)
        outcome_exited(job, &(struct launch_exit){.wait_status = launch_wait_status(job->cell)});
}

static void cell_keeping(void *owner)
{
    struct job *job = owner;

    decide_if_lingered(job);
    if (job->phase != PHASE_LAST_READ)
        enter_phase(job, PHASE_KILLED, KEEPING_MS);
}

static void cell_emptied(void *owner)
{
    decide_if_lingered(owner);
    finish(owner);
}

void life_launch(struct job *job)
{
    static const struct launch_events events = {cell_started, cell_failed, cell_exited,
                                                cell_keeping, cell_emptied};
    struct shared *shared = job->setup.named ? named_box(job->setup.named) : NULL;
    struct error error;

    job->record.started_ms = clock_now_ms();
    if (launch_start(job->host->sandboxes, shared, job->spec, &events, job, &job->cell, &error) <
        0) {
        cell_failed(job, 0, error.message);
        return;
    }
    enter_phase(job, PHASE_LAUNCHING,
                MAX(MIN(MIN(job->spec->deadlines.stall_ms, deadline_ms(job)), LAUNCH_MAX_MS),
                    LAUNCH_MIN_MS));
    change_state(job, STATE_RUNNING);
}

static void enqueue(struct job *job)
{
    timer_stop(&job->timer);
    job_set_state(job, STATE_QUEUED);
    if (queue_join(job->host->queue, job) < 0)
        cell_failed(job, 0, "cannot queue the job: out of memory");
    else if (job->record.state == STATE_QUEUED)
        job_notify(job, JOB_CHANGED);
}

void job_abort(struct job *job, const char *why)
{
    outcome_decide(job, REASON_FAILED_TO_START, "%s", why);
}

void job_begin(struct job *job)
{
    if (job->decided) {
        finish(job);
    } else if (job->spec->approval_ms) {
        enter_phase(job, PHASE_WAITING, job->spec->approval_ms);
        job_notify(job, JOB_CHANGED);
    } else {
        enqueue(job);
    }
}

void life_end(struct job *job, enum reason reason, const char *why)
{
    if (job->record.state == STATE_DONE || job->phase > PHASE_WORKING)
        return;
    outcome_decide(job, reason, "%s", why);
    stop(job);
}

void job_cancel(struct job *job, const char *why)
{
    life_end(job, REASON_CANCELLED, why);
}

void job_detach(struct job *job)
{
    job->record.detached = true;
    for (int i = 0; i < STREAM_COUNT; i++)
        job->streams[i].outlet.outlives_relay = true;
}

static int wrong_state(const struct job *job, const char *wanted, struct error *error)
{
    return error_set(error, EALREADY, "job %s is not %s: its state is %s", job->record.id, wanted,
                     job_state_names[job->record.state]);
}

int job_approve(struct job *job, uid_t approver, struct error *error)
{
    if (job->record.state != STATE_PENDING_APPROVAL)
        return wrong_state(job, "waiting for approval", error);
    job->record.approver = approver;
    enqueue(job);
    return 0;
}

int job_reject(struct job *job, const struct identity *approver, const char *why,
               struct error *error)
{
    if (job->record.state != STATE_PENDING_APPROVAL)
        return wrong_state(job, "waiting for approval", error);
    job->record.approver = approver->uid;
    outcome_decide(job, REASON_DENIED, "the tool %s needs approval, and %s rejected it%s%.1000s",
                   job->record.tool, approver->name, why ? ": " : "", why ? why : "");
    finish(job);
    return 0;
}

int job_extend(struct job *job, int64_t by_ms, struct error *error)
{
    struct job_record *record = &job->record;
    int64_t room_ms;

    if (record->state == STATE_DONE || job->phase > PHASE_WORKING)
        return wrong_state(job, "under way", error);
    if (!record->timeout_ms)
        return error_set(error, EALREADY, "job %s has no timeout to extend", record->id);
    room_ms =
        MIN(job->spec->deadlines.max_timeout_ms, job->spec->deadlines.cap_ms) - record->timeout_ms;
    if (room_ms <= 0)
        return error_set(error, EALREADY, "job %s has the longest timeout that is allowed, %s",
                         record->id, units_duration(record->timeout_ms).text);
    record->timeout_ms += MIN(by_ms, room_ms);
    if (by_ms > room_ms)
        strings_add(&job->arena, &record->clamped,
                    arena_printf(&job->arena, "the extension was cut to the longest timeout, %s",
                                 units_duration(record->timeout_ms).text));
    if (job->spec->deadlines.mode != TIMEOUT_EXTEND)
        record->extensions++;
    if (job->phase == PHASE_WORKING)
        arm_deadline(job);
    return 0;
}

/* There is no program yet to have set a handler, so the signal has its default effect. */
static void signal_before_start(struct job *job, int signal)
{
    if (signal == SIGSTOP || signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU) {
        job->record.held_signal = job->record.held_signal == SIGSTOP ? SIGSTOP : signal;
    } else if (signal == SIGCONT) {
        job->record.held_signal = 0;
    } else if (signal != SIGCHLD && signal != SIGURG && signal != SIGWINCH) {
        job->record.signal = signal;
        outcome_decide(job, REASON_SIGNALED, "sent %s before its program had started",
                       signal_name(signal).text);
        finish(job);
    }
}

int job_signal(struct job *job, int signal, struct error *error)
{
    if (job->record.state == STATE_DONE || job->record.state == STATE_PENDING_APPROVAL)
        return wrong_state(job, "running", error);
    if (job->phase < PHASE_WORKING)
        signal_before_start(job, signal);
    else if (job->phase != PHASE_LAST_READ)
        launch_signal(job->cell, signal);
    return 0;
}
