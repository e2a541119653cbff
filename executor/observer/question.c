/* The errand that answers the verdict's question: hands the samples' history to a diagnosis. */
#include <string.h>

#include "executor/observer/observer.h"

static void name_programs(const struct subject *subject, struct buffer *out)
{
    const struct job_events *events = &subject->events;
    int64_t rhythm_ms =
        subject->exec_ms - subject->earlier_exec_ms + subject->job.terms.interval_ms;

    /* The programs are part of the loop only if it has gone on starting them. */
    if (subject->earlier_exec_ms <= subject->question.quiet_since_ms ||
        subject->sampled_ms - subject->exec_ms > rhythm_ms)
        return;
    for (int i = 0; i < RECENT_PROGRAMS; i++) {
        int first = 0, times = 0;

        for (int j = RECENT_PROGRAMS - 1; j >= 0; j--) {
            if (strncmp(events->programs[i], events->programs[j], COMMAND_BYTES) == 0) {
                first = j;
                times++;
            }
        }
        /* Until the ring has gone round, it still holds what the job ran before its loop. */
        if (first == i && events->programs[i][0] && (times > 1 || events->execs > RECENT_PROGRAMS))
            buffer_printf(out, "%s%.*s", out->length ? ", " : "", COMMAND_BYTES,
                          events->programs[i]);
    }
}

static int answer_question(const struct observer *observer, struct subject *subject,
                           struct buffer *answer)
{
    const struct census *census = &subject->census;
    CLEANUP_FREE struct thread_history *threads = xcalloc(census->thread_count, sizeof *threads);
    CLEANUP_BUFFER struct buffer programs = {0};
    bool no_alarms = observer->sampler->ebpf;

    for (size_t i = 0; i < census->thread_count; i++) {
        threads[i] = census->threads[i].history;
        no_alarms &= threads[i].alarm_ms == 0;
    }
    name_programs(subject, &programs);

    struct patient patient = {
        .terms = &subject->job.terms,
        .quiet_since_ms = subject->question.quiet_since_ms,
        .threads = threads,
        .thread_count = census->thread_count,
        .no_alarms = no_alarms,
        .programs = buffer_string(&programs),
    };
    struct diagnosis_report report = {.question = subject->question.number};
    int status = diagnose(&patient, &report.diagnosis, &report.prospect);

    buffer_append(answer, &report, sizeof report);
    return status;
}

static void answer_blindly(const struct subject *subject, struct diagnosis_report *report)
{
    bool in_disk_wait = false;

    for (size_t i = 0; i < subject->census.thread_count; i++)
        in_disk_wait |= subject->census.threads[i].state == TASK_IN_DISK_WAIT;
    diagnose_blindly(in_disk_wait, &report->diagnosis);
    /* The child may only have been starved, and have missed a sleep that is nearly over. */
    report->prospect.running = !in_disk_wait;
}

static void report_answer(struct observer *observer, struct subject *subject,
                          struct errand_answer answer)
{
    struct diagnosis_report report = {.question = subject->question.number};

    if (answer.status < 0)
        answer_blindly(subject, &report);
    else
        memcpy(&report, answer.data, sizeof report);
    report.header = (struct report_header){REPORT_DIAGNOSIS, subject->job.id};
    report.prospect.taken_ms = clock_now_ms();
    observer_report(observer, &report, sizeof report);
}

const struct errand_calls diagnose_errand = {READ_PATIENCE_MS, answer_question, report_answer};
