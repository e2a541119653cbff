/* Turns one job's counters into a sample for the verdict, looking no closer than it must. */
#include "executor/observer/observer.h"

#define SETTLE_MAX_MS 500
#define LISTINGS_PER_WINDOW 4
/* A job that wants the CPU at this many samples running is starved, whatever its counters say. */
#define RUNNABLE_STREAK 3

/* The cgroup's count includes children that came and went between samples. */
static void count_cpu(const struct observer *observer, struct subject *subject,
                      struct activity *activity)
{
    int64_t throttled_us;
    int64_t cpu_us = sampled_job_cpu_us(observer->cgroup_dir, &subject->job, &throttled_us);

    activity->cpu_us = MAX(cpu_us - subject->cpu_us, 0);
    activity->held_us = MAX(throttled_us - subject->throttled_us, 0);
    subject->cpu_us += activity->cpu_us;
    subject->throttled_us += activity->held_us;
}

static void count_waiting(struct subject *subject, const struct census_change *change,
                          struct activity *activity)
{
    if (!change->runnable)
        subject->runnable_streak = 0;
    else if (activity->span_us / 1000 >= subject->job.terms.interval_ms / 2)
        subject->runnable_streak++;
    activity->runnable = change->runnable;
    activity->latency_us = change->latency_us;
    activity->held_us += change->starved_us;
    if (change->held || subject->runnable_streak >= RUNNABLE_STREAK)
        activity->held_us = MAX(activity->held_us, activity->span_us);
}

/* Returns true if a change to a file may have been a write. */
static bool count_events(struct observer *observer, struct subject *subject,
                         struct activity *activity)
{
    struct job_events before = subject->events;

    observer->sampler->calls->events(observer->sampler, &subject->job, &subject->events);
    subject->net_bytes = subject->events.net_bytes;
    if (subject->events.execs != before.execs) {
        subject->earlier_exec_ms = subject->exec_ms;
        subject->exec_ms = subject->sampled_ms;
    }
    activity->moved = subject->events.net_bytes != before.net_bytes ||
                      subject->events.file_changes != before.file_changes;
    return subject->events.faint_changes != before.faint_changes;
}

int64_t subject_settle_ms(const struct subject *subject)
{
    return MIN(2 * subject->job.terms.interval_ms, SETTLE_MAX_MS);
}

static void set_span(struct subject *subject, int64_t now_ms)
{
    int64_t interval_ms = subject->job.terms.interval_ms;

    subject->draft.activity.span_us = MAX(now_ms - subject->sampled_ms, 1) * 1000;
    subject->sampled_ms = now_ms;
    subject->next_sample_ms = (now_ms / interval_ms + 1) * interval_ms;
}

static void report(struct observer *observer, struct subject *subject)
{
    struct sample_report sample = {
        .header = {REPORT_SAMPLE, subject->job.id},
        .activity = subject->draft.activity,
        .gauges.cpu_ms = subject->cpu_us / 1000,
        .gauges.io_bytes = subject->io_bytes,
        .gauges.net_bytes = subject->net_bytes,
        .gauges.memory_bytes = guard_memory_bytes(subject),
        .gauges.memory_peak = subject->footprint.peak_bytes,
        .gauges.tasks = subject->footprint.tasks,
    };

    observer_report(observer, &sample, sizeof sample);
    subject->errands.wanted[ERRAND_DIAGNOSE] |= subject->draft.asked;
    subject->draft.open = false;
}

void subject_judge(struct observer *observer, struct subject *subject, bool looked)
{
    const struct watch_terms *terms = &subject->job.terms;
    struct draft *draft = &subject->draft;
    const struct io_counters *io = &draft->change.io;
    bool sees_writes =
        subject->terrain.known && subject->terrain.writable < observer->sampler->unseen_class;
    struct flow_evidence evidence = {
        .io = *io,
        .span_ms = MAX(draft->activity.span_us / 1000, terms->interval_ms),
        .window_ms = terms->window_ms,
        .looked = looked,
        .writes_seen = io->written_bytes <= 0 || (sees_writes && !draft->may_have_written),
    };

    flow_judge(&subject->census, &evidence, &subject->flow, &draft->activity);
    draft->activity.did_io = io->written_bytes > 0 || io->read_bytes > 0;
    subject->io_bytes += MAX(io->read_bytes, 0) + MAX(io->written_bytes, 0);
    report(observer, subject);
}

static void take_census(struct observer *observer, struct subject *subject, struct task_list tasks)
{
    struct draft *draft = &subject->draft;
    bool ebpf = observer->sampler->ebpf;

    census_update(&subject->census, tasks.records, tasks.count, subject->sampled_ms,
                  subject_settle_ms(subject), &draft->change);
    subject->listed_ms = subject->sampled_ms;
    subject->look_due |= draft->change.ran;
    guard_measure(observer, subject, tasks);
    if (draft->change.ran || !ebpf)
        count_cpu(observer, subject, &draft->activity);
    count_waiting(subject, &draft->change, &draft->activity);
    if (draft->change.ran && ebpf)
        draft->may_have_written = count_events(observer, subject, &draft->activity);
    if (look_is_needed(subject))
        subject->errands.wanted[ERRAND_LOOK] = true;
    else
        subject_judge(observer, subject, false);
}

static int list(const struct observer *observer, struct subject *subject, struct buffer *answer)
{
    struct sampler *sampler = observer->sampler;
    struct task_list tasks;
    int status = sampler->calls->list(sampler, &subject->job, LIST_EVERYTHING, &tasks);

    if (status == 0)
        buffer_append(answer, tasks.records, tasks.count * sizeof *tasks.records);
    return status;
}

static void listed(struct observer *observer, struct subject *subject, struct errand_answer answer)
{
    struct activity *activity = &subject->draft.activity;
    struct task_list tasks = {(const struct task_record *)answer.data,
                              answer.length / sizeof *tasks.records};

    set_span(subject, clock_now_ms());
    if (answer.status == 0) {
        take_census(observer, subject, tasks);
        return;
    }
    /* What could not be observed counts as alive, unless it is stuck and has not run at all. */
    count_cpu(observer, subject, activity);
    activity->moved = answer.status != -ETIMEDOUT || activity->cpu_us > 0;
    report(observer, subject);
}

const struct errand_calls list_errand = {READ_PATIENCE_MS, list, listed};

/* Through /proc a listing is dear, and a job that used no CPU can only have become runnable. */
static bool can_skip_listing(const struct observer *observer, const struct subject *subject,
                             int64_t now_ms)
{
    return !subject->draft.asked && subject->runnable_streak == 0 && !look_is_stale(subject) &&
           now_ms - subject->listed_ms < subject->job.terms.window_ms / LISTINGS_PER_WINDOW &&
           sampled_job_cpu_us(observer->cgroup_dir, &subject->job, NULL) == subject->cpu_us;
}

void subject_sample(struct observer *observer, struct subject *subject, int64_t now_ms)
{
    struct sampler *sampler = observer->sampler;
    struct task_list tasks = {0};

    subject->draft = (struct draft){.open = true, .asked = subject->question.at_ms <= now_ms};
    if (subject->draft.asked)
        subject->question.at_ms = NEVER;
    if (sampler->ebpf) {
        set_span(subject, now_ms);
        sampler->calls->list(sampler, &subject->job, LIST_EVERYTHING, &tasks);
        take_census(observer, subject, tasks);
    } else if (can_skip_listing(observer, subject, now_ms)) {
        set_span(subject, now_ms);
        subject->census.taken_ms = now_ms;
        report(observer, subject);
    } else {
        subject->errands.wanted[ERRAND_LIST] = true;
    }
}
