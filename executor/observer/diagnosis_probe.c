/* The probe that runs diagnose() on a job's thread history, when the verdict asks for it. */
#include <string.h>

#include "executor/observer/diagnosis/holders.h"
#include "executor/observer/observer.h"

#define STACKS_MS 1200 /* well within PROBE_TIMEOUT_MS */

static void name_programs(const struct watched_job *job, struct buffer *out)
{
    const struct job_events *events = &job->events;
    int64_t rhythm_ms = job->exec_ms - job->earlier_exec_ms + job->sampled.terms.interval_ms;

    /* The programs are part of the loop only if it has gone on starting them. */
    if (job->earlier_exec_ms <= job->question.quiet_since_ms ||
        job->sampled_ms - job->exec_ms > rhythm_ms)
        return;
    for (int i = 0; i < RECENT_PROGRAMS; i++) {
        int first = 0, times = 0;

        for (int j = RECENT_PROGRAMS - 1; j >= 0; j--) {
            if (strncmp(events->programs[i], events->programs[j], COMMAND_BYTES) == 0) {
                first = j;
                times++;
            }
        }
        /* Until events->programs has wrapped, it still holds what the job ran before its loop. */
        if (first == i && events->programs[i][0] && (times > 1 || events->execs > RECENT_PROGRAMS))
            buffer_printf(out, "%s%.*s", out->length ? ", " : "", COMMAND_BYTES,
                          events->programs[i]);
    }
}

static void name_refused_lock(const struct look *look, struct buffer *out)
{
    const struct repeated_call *call = &look->gathered->last[REPEAT_REFUSAL];

    if ((call->call != CALL_FLOCK && call->call != CALL_FCNTL) || call->type != TARGET_FILE)
        return;
    for (int i = TARGET_PARTS - 1; i >= 0; i--)
        if (call->parts[i][0])
            buffer_printf(out, "/%.*s", TARGET_PART_BYTES, call->parts[i]);
}

static struct job_history history_of(const struct observer *observer, const struct watched_job *job)
{
    const struct task_table *table = &job->tasks;
    struct thread_history *threads = xcalloc(table->thread_count, sizeof *threads);
    bool no_alarms = observer->sampler->ebpf;

    for (size_t i = 0; i < table->thread_count; i++) {
        threads[i] = table->threads[i].history;
        no_alarms &= threads[i].alarm_ms == 0;
    }
    return (struct job_history){
        .terms = &job->sampled.terms,
        .threads = threads,
        .thread_count = table->thread_count,
        .no_alarms = no_alarms,
        .alarms_unseen = !observer->sampler->ebpf,
        .programs = "",
    };
}

/* A probe serves one caller, and is shown no job of another's. The list lasts until it exits. */
static struct job_history history_among_neighbours(const struct observer *observer,
                                                   const struct watched_job *job)
{
    static struct neighbour *neighbours;
    static size_t count;
    size_t own = 0;

    if (!neighbours) {
        neighbours = xcalloc(observer->job_count, sizeof *neighbours);
        FOR_EACH_WATCHED_JOB (other, observer) {
            if (other->sampled.terms.caller == job->sampled.terms.caller)
                neighbours[count++].history = history_of(observer, other);
        }
        for (size_t i = 0; i < count; i++) {
            neighbours[i].history.neighbours = neighbours;
            neighbours[i].history.neighbour_count = count;
        }
    }
    while (neighbours[own].history.terms != &job->sampled.terms)
        own++;
    return neighbours[own].history;
}

static int answer_with(const struct observer *observer, const struct watched_job *job,
                       struct question question, int64_t stacks_until_ms, struct buffer *answer)
{
    struct job_history history = history_among_neighbours(observer, job);
    struct diagnosis_report report = {.question = question.number};
    CLEANUP_BUFFER struct buffer programs = {0};
    CLEANUP_BUFFER struct buffer failing = {0};
    CLEANUP_BUFFER struct buffer lock = {0};

    name_programs(job, &programs);
    history.programs = buffer_string(&programs);
    history.is_refused = look_describe(&job->look, question.quiet_since_ms, &failing);
    history.failing = buffer_string(&failing);
    if (history.is_refused)
        name_refused_lock(&job->look, &lock);
    history.refused_lock = buffer_string(&lock);
    history.quiet_since_ms = question.quiet_since_ms;
    history.stacks_until_ms = stacks_until_ms;

    int status = diagnose(&history, &report.diagnosis, &report.prospect);

    buffer_append(answer, &report, sizeof report);
    return status;
}

/* Time is counted from the sample, so that jobs that stall together do not hold each other up. */
static int answer_question(const struct observer *observer, struct watched_job *job,
                           struct buffer *answer)
{
    return answer_with(observer, job, job->question,
                       job->question.stacks ? job->sampled_ms + STACKS_MS : 0, answer);
}

static void answer_blindly(const struct watched_job *job, struct diagnosis_report *report)
{
    bool in_disk_wait = false;

    for (size_t i = 0; i < job->tasks.thread_count; i++)
        in_disk_wait |= job->tasks.threads[i].state == TASK_IN_DISK_WAIT;
    diagnose_blindly(in_disk_wait, &report->diagnosis);
    /* The probe may only have lacked CPU time, and have missed a sleep that is nearly over. */
    report->prospect.running = !in_disk_wait;
}

static void report_answer(struct observer *observer, struct watched_job *job,
                          struct probe_answer answer)
{
    struct diagnosis_report report = {.question = job->question.number};

    if (answer.status < 0)
        answer_blindly(job, &report);
    else
        memcpy(&report, answer.data, sizeof report);
    report.header = (struct report_header){REPORT_DIAGNOSIS, job->sampled.id};
    report.prospect.taken_ms = clock_now_ms();
    observer_report(observer, &report, sizeof report);
}

const struct probe_calls diagnosis_probe = {PROBE_TIMEOUT_MS, answer_question, report_answer};

static int read_stacks(const struct observer *observer, struct watched_job *job,
                       struct buffer *answer)
{
    int64_t now_ms = clock_now_ms();
    struct question question = {.quiet_since_ms = now_ms - job->sampled.terms.window_ms};

    return answer_with(observer, job, question, now_ms + STACKS_MS, answer);
}

static void report_stacks(struct observer *observer, struct watched_job *job,
                          struct probe_answer answer)
{
    struct diagnosis_report report = {0};

    if (answer.status == 0)
        memcpy(&report, answer.data, sizeof report);
    report.header = (struct report_header){REPORT_STACKS, job->sampled.id};
    observer_report(observer, &report, sizeof report);
}

const struct probe_calls stacks_probe = {PROBE_TIMEOUT_MS, read_stacks, report_stacks};
