/* The probe that runs diagnose() on a job's thread history, when the verdict asks for it. */
#include <string.h>

#include "executor/observer/observer.h"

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

static int answer_question(const struct observer *observer, struct watched_job *job,
                           struct buffer *answer)
{
    const struct task_table *table = &job->tasks;
    CLEANUP_FREE struct thread_history *threads = xcalloc(table->thread_count, sizeof *threads);
    CLEANUP_BUFFER struct buffer programs = {0};
    bool no_alarms = observer->sampler->ebpf;

    for (size_t i = 0; i < table->thread_count; i++) {
        threads[i] = table->threads[i].history;
        no_alarms &= threads[i].alarm_ms == 0;
    }
    name_programs(job, &programs);

    struct job_history history = {
        .terms = &job->sampled.terms,
        .quiet_since_ms = job->question.quiet_since_ms,
        .threads = threads,
        .thread_count = table->thread_count,
        .no_alarms = no_alarms,
        .programs = buffer_string(&programs),
    };
    struct diagnosis_report report = {.question = job->question.number};
    int status = diagnose(&history, &report.diagnosis, &report.prospect);

    buffer_append(answer, &report, sizeof report);
    return status;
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
