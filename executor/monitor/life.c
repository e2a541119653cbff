#include "executor/monitor/life.h"

#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "executor/monitor/blocked.h"
#include "executor/monitor/destinations.h"
#include "executor/monitor/outcome.h"
#include "executor/monitor/queue.h"
#include "executor/monitor/registry.h"
#include "executor/monitor/timeout.h"
#include "lib/codes.h"
#include "lib/signals.h"
#include "lib/units.h"

/* Time for a guard to search a million folders. The rest of a build takes milliseconds. */
#define LAUNCH_MAX_MS (30 * SECOND_MS)
/* A short stall window shortens that wait, but not below what a loaded machine may need. */
#define LAUNCH_MIN_MS (10 * SECOND_MS)
/* How long a cgroup gets to empty by itself when its main process exits and leaves nothing. */
#define SETTLE_MS 20
/* How long a result waits for killed processes to go. */
#define UNKILLABLE_MS (5 * SECOND_MS)
/* How long it waits for the files that the job left in its home to be copied. */
#define KEEPING_MS (10 * MINUTE_MS)
/* How long the audit line waits for the session to count the output: more than its last read. */
#define COUNTING_MS (7 * SECOND_MS)
/* How long an ending waits to hear whether a program that has its streams has started. */
#define START_DOUBT_MS SECOND_MS
/* Tidying up after a job waits this long, or it would compete for the CPU with the answer. */
#define TIDY_MS 2
/* Far more than a job can write, and exact as a JSON number. */
#define MAX_OUTPUT_BYTES (INT64_C(1) << 52)

static void enter_phase(struct job *job, enum phase phase, int64_t for_ms)
{
    job->phase = phase;
    timer_set(&job->timer, clock_now_ms() + for_ms);
}

static void publish(struct job *job)
{
    job_send(job, EVENT_JOB, 0);
}

/* The journal first: once a caller has heard of a state, a crash must not take it back. */
static void change_state(struct job *job, enum job_state state)
{
    if (job->record.state == state && job->journal.listed)
        return;
    job_set_state(job, state);
    if (state != STATE_STOPPING)
        journal_note(job->account->executor->journal, &job->journal);
    publish(job);
}

static void release(struct job *job)
{
    timer_stop(&job->tidy);
    if (job->account->untidy == job)
        job->account->untidy = NULL;
    launch_release(job->launch);
    job->launch = NULL;
    if (job->in_named.named)
        named_leave(&job->in_named);
    job->account->held_bytes -= job->spec ? (int64_t)job->spec->arena.bytes : 0;
    job_spec_free(job->spec);
    job->spec = NULL;
}

static void record_job(struct job *job)
{
    release(job);
    timer_stop(&job->timer);
    job->phase = PHASE_OVER;
    job->account->executor->counters.jobs_unrecorded--;
    registry_record(job);
}

static void tidy(struct timer *timer)
{
    struct job *job = CONTAINER_OF(timer, struct job, tidy);

    if (job->progress.final)
        record_job(job);
    else
        release(job);
}

static void finish(struct job *job)
{
    struct account *account = job->account;
    struct executor *executor = account->executor;

    destinations_conclude(job);
    outcome_conclude(job);
    watch_end(job->watch);
    job->watch = NULL;
    queue_leave(executor->queue, job);
    job_leave_caller(job);
    account->unfinished_jobs--;
    executor->counters.jobs_finished[job->record.reason]++;
    executor->counters.jobs_unrecorded++;
    change_state(job, STATE_DONE);
    link_flush(&account->link);
    /* So that a caller's audit lines are in the order of its results. */
    if (account->untidy)
        tidy(&account->untidy->tidy);
    if (!job->has_streams) {
        record_job(job);
        return;
    }
    enter_phase(job, PHASE_COUNTING, COUNTING_MS);
    if (!job->emptied || job->in_named.named || !executor->options.lasting) {
        release(job);
        return;
    }
    account->untidy = job;
    timer_set(&job->tidy, clock_now_ms() + TIDY_MS);
}

static void kill_all(struct job *job)
{
    launch_kill(job->launch);
    enter_phase(job, PHASE_KILLED, UNKILLABLE_MS);
    change_state(job, STATE_STOPPING);
}

static void finish_unstarted(struct job *job)
{
    if (job->fatal_signal && !job->decided) {
        job->record.signal = job->fatal_signal;
        outcome_decide(job, REASON_SIGNALED, "sent %s before its program had started",
                       signal_name(job->fatal_signal).text);
    }
    finish(job);
}

/* Its session can let a prepared job start at any moment, and the monitor hears of that later. */
static void stop_launch(struct job *job)
{
    if (!job->prepared) {
        finish_unstarted(job);
    } else if (!job->in_doubt) {
        job->in_doubt = true;
        launch_forbid_retry(job->launch);
        timer_set(&job->timer, clock_now_ms() + START_DOUBT_MS);
    }
}

/* Ends a job whose reason has been decided. */
static void stop(struct job *job)
{
    if (job->phase < PHASE_WORKING) {
        stop_launch(job);
    } else if (job->phase == PHASE_WORKING) {
        job->record.signal = SIGTERM;
        launch_signal(job->launch, SIGTERM);
        launch_signal(job->launch,
                      SIGCONT); /* second, so that a stopped process wakes to the first */
        enter_phase(job, PHASE_GRACE, job->spec->deadlines.grace_ms);
        change_state(job, STATE_STOPPING);
    }
}

static void timer_expired(struct timer *timer)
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
        if (!job->in_doubt)
            outcome_decide(job, REASON_FAILED_TO_START,
                           "the sandbox for %s was still not built after %s; a file system that it "
                           "needs may be hanging, or have too many folders to search",
                           job->record.workspace,
                           units_duration(record_wall_ms(&job->record)).text);
        finish_unstarted(job);
        break;
    case PHASE_WORKING:
        if (timeout_expired(job))
            stop(job);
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
    case PHASE_COUNTING:
    case PHASE_OVER:
        record_job(job);
        break;
    }
}

static void take_counts(struct job *job, const struct progress *progress)
{
    for (int i = 0; i < STREAM_COUNT; i++) {
        int64_t *known = &job->record.output_bytes[i];
        int64_t added = MAX(MIN(progress->output_bytes[i], MAX_OUTPUT_BYTES) - *known, 0);

        *known += added;
        job->account->executor->counters.output_bytes += (uint64_t)added;
    }
}

/* A lie here can keep a job alive only as long as its printing could: never past its deadline. */
void life_progress(struct job *job, const struct progress *progress)
{
    if (!job->has_streams || job->phase == PHASE_OVER)
        return;
    take_counts(job, progress);
    job->progress = *progress;
    job->progress.progressed_ms =
        MAX(MIN(progress->progressed_ms, clock_now_ms()), job->watch_began_ms);
    if (job->phase == PHASE_COUNTING && progress->final && !job->tidy.armed)
        record_job(job);
    if (job->phase != PHASE_WORKING)
        return;
    watch_look(job->watch, progress->look);
    job->record.stalled = progress->stalled && job->record.on_stall == ON_STALL_NOTIFY;
    if (progress->stalled && job->record.on_stall == ON_STALL_KILL) {
        outcome_stalled(job, job->record.stall_ms, "`stall` window");
        stop(job);
    }
}

static void over_limit(struct watch_owner *owner, const struct limit_breach *breach)
{
    struct job *job = CONTAINER_OF(owner, struct job, watch_owner);

    if (job->phase >= PHASE_KILLED)
        return;
    outcome_over_limit(job, breach);
    /* Memory and processes would go on growing through a grace period. */
    if (breach->kind == LIMIT_CPU_TIME)
        stop(job);
    else
        kill_all(job);
}

static void reword(struct watch_owner *owner, struct diagnosis *diagnosis)
{
    destinations_name(CONTAINER_OF(owner, struct job, watch_owner), diagnosis);
}

static void start_watching(struct job *job, const struct launch_began *began)
{
    struct executor *executor = job->account->executor;
    struct controllers controllers = sandboxes_controllers(executor->sandboxes);
    const struct limits *limits = &job->spec->limits;
    struct watch_terms terms = {
        .caller = job->account->uid,
        .cgroup_id = began->cgroup_id,
        .members.reaper = began->reaper,
        .stdin_inode = job->stdin_inode,
        .limits.memory_bytes = controllers.memory ? 0 : limits->memory_bytes,
        .limits.pids = controllers.pids ? 0 : limits->pids,
        .limits.cpu_time_ms = limits->cpu_time_ms,
        .alone = !job->in_named.named,
        .terminal = job->spec->pty,
    };

    snprintf(terms.members.cgroup_name, sizeof(terms.members.cgroup_name), "%s",
             began->cgroup_name);
    job->watch_owner = (struct watch_owner){&job->record, &job->account->link, over_limit, reword,
                                            job->in_named.named};
    job->progress.progressed_ms = job->watch_began_ms = clock_now_ms();
    job->watch = watch_start(executor->watches, terms, &job->watch_owner);
}

/* The job's pipes pass through unread. */
static void on_prepared(void *owner, struct passed_fds *fds)
{
    struct job *job = owner;
    struct stat input;

    if (job->spec->stdin_open && !job->spec->pty && fstat(fds->fds[fds->count - 1], &input) == 0)
        job->stdin_inode = input.st_ino;
    job->prepared = job->has_streams = true;
    link_send(&job->account->link, (struct frame){.type = EVENT_STREAMS}, job->record.id,
              JOB_ID_LENGTH + 1, fds);
}

static void on_started(void *owner, const struct launch_began *began)
{
    struct job *job = owner;
    bool is_confined = job->spec->confinement.mode != MODE_NONE;

    start_watching(job, began);
    job->record.killed_by = !began->reaper                        ? "cgroup"
                            : job->in_named.named || !is_confined ? "reaper"
                                                                  : "pid_namespace";
    job->record.guards = !is_confined ? NULL : began->has_fuse ? "fuse" : "mounts";
    job->phase = PHASE_WORKING;
    timeout_arm(job);
    if (job->held_signal)
        launch_signal(job->launch, job->held_signal);
    if (job->fatal_signal)
        launch_signal(job->launch, job->fatal_signal);
    link_send(&job->account->link, (struct frame){.type = EVENT_STARTED}, job->record.id,
              JOB_ID_LENGTH + 1, NULL);
    if (!job->decided)
        return;
    /* Whatever its session said, it did start. */
    if (job->record.reason == REASON_FAILED_TO_START)
        job->record.reason = REASON_CANCELLED;
    stop(job);
}

static void on_failed(void *owner, int exit_code, const char *message)
{
    struct job *job = owner;

    if (!job->decided && exit_code)
        job->record.exit_code = exit_code;
    if (job->phase >= PHASE_WORKING || !job->in_doubt)
        outcome_decide(job, REASON_FAILED_TO_START, "%s", message);
    finish_unstarted(job);
}

static void on_exited(void *owner, const struct launch_exit *exit)
{
    struct job *job = owner;

    if (job->phase == PHASE_WORKING && job->spec->keep_leftovers && exit->leftover_count) {
        job->record.main_status = WIFSIGNALED(exit->wait_status)
                                      ? EXIT_SIGNAL_BASE + WTERMSIG(exit->wait_status)
                                      : WEXITSTATUS(exit->wait_status);
        life_detach(job);
        publish(job);
        return;
    }
    /* A server that puts itself in the background is the job, though its starter has gone. */
    if (job->phase == PHASE_WORKING &&
        (job->spec->background || (job->in_named.named && job->record.detached)))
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
        outcome_exited(job, &(struct launch_exit){.wait_status = launch_wait_status(job->launch)});
}

static void on_keeping(void *owner)
{
    struct job *job = owner;

    decide_if_lingered(job);
    enter_phase(job, PHASE_KILLED, KEEPING_MS);
}

/* The output goes from the session to the checker, and not through us. */
static void on_checking(void *owner, struct passed_fds *fds)
{
    struct job *job = owner;

    decide_if_lingered(job);
    enter_phase(job, PHASE_KILLED, UNKILLABLE_MS);
    if (job->has_streams)
        link_send(&job->account->link, (struct frame){.type = EVENT_EXCERPT}, job->record.id,
                  JOB_ID_LENGTH + 1, fds);
}

static void on_emptied(void *owner)
{
    ((struct job *)owner)->emptied = true;
    decide_if_lingered(owner);
    finish(owner);
}

static void on_blocked(void *owner, const struct blocked_report *report)
{
    blocked_add(owner, report);
}

static void on_destination(void *owner, const struct destination_report *report)
{
    destinations_note(owner, report);
}

static void note_published(struct job *job)
{
    CLEANUP_BUFFER struct buffer list = {0};

    launch_put_published(job->launch, &list);
    job->record.published = arena_string(&job->arena, list.data);
}

void life_launch(struct job *job)
{
    static const struct launch_events events = {on_prepared, on_started, on_failed,
                                                on_exited,   on_keeping, on_checking,
                                                on_emptied,  on_blocked, on_destination};
    struct shared *shared = job->in_named.named ? named_sandbox(job->in_named.named) : NULL;
    struct error error;

    job->record.started_ms = clock_now_ms();
    if (launch_start(job->account->executor->sandboxes, shared, job->spec, &events, job,
                     &job->launch, &error) < 0) {
        on_failed(job, 0, error.message);
        return;
    }
    note_published(job);
    enter_phase(job, PHASE_LAUNCHING,
                MAX(MIN(MIN(job->spec->deadlines.stall_ms, timeout_budget_ms(job)), LAUNCH_MAX_MS),
                    LAUNCH_MIN_MS));
    change_state(job, STATE_RUNNING);
}

static void enqueue(struct job *job)
{
    timer_stop(&job->timer);
    job_set_state(job, STATE_QUEUED);
    queue_join(job->account->executor->queue, job);
    if (job->record.state != STATE_QUEUED)
        return;
    journal_note(job->account->executor->journal, &job->journal);
    publish(job);
}

static void named_changed(struct named_listener *listener, enum named_event event)
{
    struct job *job = CONTAINER_OF(listener, struct job, in_named);
    struct named_facts facts = named_facts(listener->named);

    if (event == NAMED_READY)
        queue_wake(job->account->executor->queue);
    else
        life_end(job, facts.ending_reason, facts.ending);
}

void life_begin(struct job *job, struct named *named)
{
    timer_init(&job->timer, job->account->executor->loop, timer_expired);
    timer_init(&job->tidy, job->account->executor->loop, tidy);
    if (named)
        named_enter(named, &job->in_named, named_changed);
    if (job->decided) {
        finish(job);
    } else if (job->spec->approval_ms) {
        enter_phase(job, PHASE_WAITING, job->spec->approval_ms);
        change_state(job, STATE_PENDING_APPROVAL);
    } else {
        enqueue(job);
    }
}

void life_end(struct job *job, enum reason reason, const char *why)
{
    if (job->phase > PHASE_WORKING)
        return;
    outcome_decide(job, reason, "%s", why);
    stop(job);
}

void life_allow_idle(struct job *job)
{
    if (job->spec)
        job->record.on_stall = job->spec->deadlines.on_stall_detached;
}

void life_detach(struct job *job)
{
    job->record.detached = true;
    life_allow_idle(job);
    job_leave_caller(job);
}

/* A dying session's pipes close before its link does, so a job can end of that first. */
void life_lose_session(struct job *job, const char *why)
{
    if (job->has_streams && job->decided && job->phase != PHASE_OVER)
        outcome_uncounted(job);
    job->has_streams = false;
    if (job->phase == PHASE_COUNTING)
        record_job(job);
    else
        life_end(job, REASON_CANCELLED, why);
}

static int wrong_state(const struct job *job, const char *wanted, struct error *error)
{
    return error_set(error, EALREADY, "job %s is not %s: its state is %s", job->record.id, wanted,
                     job_state_names[job->record.state]);
}

int life_approve(struct job *job, uid_t approver, struct error *error)
{
    if (job->record.state != STATE_PENDING_APPROVAL)
        return wrong_state(job, "waiting for approval", error);
    job->record.approver = approver;
    enqueue(job);
    return 0;
}

int life_reject(struct job *job, const struct identity *approver, const char *why,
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

int life_extend(struct job *job, int64_t by_ms, struct error *error)
{
    if (job->phase > PHASE_WORKING)
        return wrong_state(job, "under way", error);
    int result = timeout_extend(job, by_ms, error);

    if (result == 0 && job->phase == PHASE_WORKING)
        timeout_arm(job);
    return result;
}

/* There is no program yet to have set a handler, so the signal has its default effect. */
static void signal_before_start(struct job *job, int signal)
{
    if (signal == SIGSTOP || signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU) {
        job->held_signal = job->held_signal == SIGSTOP ? SIGSTOP : signal;
    } else if (signal == SIGCONT) {
        job->held_signal = 0;
    } else if (signal != SIGCHLD && signal != SIGURG && signal != SIGWINCH) {
        job->fatal_signal = job->fatal_signal == SIGKILL ? SIGKILL : signal;
        stop_launch(job);
    }
}

int life_signal(struct job *job, int signal, struct error *error)
{
    if (job->record.state == STATE_DONE || job->record.state == STATE_PENDING_APPROVAL)
        return wrong_state(job, "running", error);
    if (job->phase < PHASE_WORKING)
        signal_before_start(job, signal);
    else
        launch_signal(job->launch, signal);
    return 0;
}
