/* Turns one job's counters into a sample for the verdict, looking no closer than it must. */
#include <stdio.h>
#include <string.h>

#include "executor/liveness/observer/observer.h"

#define SETTLE_MAX_MS 500
#define LOOK_EVERY_MAX_MS 3000 /* well inside the time after which a job is called quiet */
#define LOOKS_PER_WINDOW 16
#define LOOK_MAX_PROCESSES 64
#define LISTINGS_PER_WINDOW 4
#define COUNT_LOCAL_FOR_MS 30000
/* A job that wants the CPU at this many samples running is starved, whatever its counters say. */
#define RUNNABLE_STREAK 3

int64_t subject_cpu_us(const struct observer *observer, const struct subject *subject,
                       int64_t *throttled_us)
{
    char path[CGROUP_NAME_BYTES + sizeof "/cpu.stat"], stat[512];

    snprintf(path, sizeof path, "%s/cpu.stat", subject->job.terms.cgroup_name);
    io_read_small(observer->cgroup_dir, path, stat, sizeof stat);
    if (throttled_us)
        *throttled_us = io_keyed_number(stat, "throttled_usec");
    return io_keyed_number(stat, "usage_usec");
}

/* The cgroup's count includes children that came and went between samples. */
static void count_cpu(const struct observer *observer, struct subject *subject,
                      struct activity *activity)
{
    int64_t throttled_us;
    int64_t cpu_us = subject_cpu_us(observer, subject, &throttled_us);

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

/* The age by which a program has read its libraries and opened what it means to keep. */
static int64_t settle_ms(const struct subject *subject)
{
    return MIN(2 * subject->job.terms.interval_ms, SETTLE_MAX_MS);
}

static bool has_strangers(const struct subject *subject)
{
    for (size_t i = 0; i < MIN(subject->census.process_count, LOOK_MAX_PROCESSES); i++)
        if (!subject->census.processes[i].holdings)
            return true;
    return false;
}

/* Without eBPF, the job's own network namespace shows even connections that have closed. */
static void count_private_packets(struct subject *subject, struct activity *activity)
{
    int64_t packets = proc_private_packets(subject->census.processes[0].pid);

    activity->moved |= packets > subject->private_packets;
    subject->private_packets = MAX(packets, subject->private_packets);
}

static void look(struct observer *observer, struct subject *subject, struct activity *activity)
{
    struct census *census = &subject->census;

    subject->looked_ms = subject->sampled_ms;
    subject->look_due = false;
    for (size_t i = 0; i < MIN(census->process_count, LOOK_MAX_PROCESSES); i++) {
        struct process *process = &census->processes[i];

        /* The first look is only for the second to compare with, so it comes early. */
        if (subject->sampled_ms - process->born_ms < settle_ms(subject) / 4)
            continue;
        holdings_look(census, process, subject->job.terms.stdin_inode, &subject->terrain);
        if (!process->holdings)
            continue;
        if (process->holdings->local_socket)
            observer->count_local_until_ms = subject->sampled_ms + COUNT_LOCAL_FOR_MS;
        /* Without a count there is no telling whether a message woke it, or a timer. */
        if (!observer->sampler->can_count_local)
            activity->moved |= process->holdings->local_peer && process->holdings->loop_woke;
        if (!observer->sampler->ebpf) {
            subject->net_bytes += process->holdings->net_bytes;
            activity->moved |= process->holdings->net_bytes > 0;
        }
    }
    if (!observer->sampler->ebpf && census->process_count > 0)
        count_private_packets(subject, activity);
}

static bool needs_look(const struct subject *subject, const struct activity *activity, bool asked)
{
    const struct watch_terms *terms = &subject->job.terms;
    int64_t every_ms = terms->interval_ms < INTERVAL_MAX_MS
                           ? 0
                           : MIN(terms->window_ms / LOOKS_PER_WINDOW, LOOK_EVERY_MAX_MS);

    /* It is plainly alive. */
    if (activity->moved || activity->cpu_us * 2 > activity->span_us)
        return false;
    if (!asked && subject->sampled_ms - subject->looked_ms < every_ms)
        return false;
    return subject->look_due || has_strangers(subject);
}

static bool sees_writes(const struct observer *observer, struct subject *subject)
{
    if (observer->sampler->unseen_class == FILESYSTEM_PLAIN || subject->census.process_count == 0)
        return false;
    terrain_survey(&subject->terrain, subject->census.processes[0].pid);
    return subject->terrain.known && subject->terrain.writable < observer->sampler->unseen_class;
}

static void count_data(struct observer *observer, struct subject *subject,
                       const struct census_change *change, bool asked, struct activity *activity)
{
    const struct watch_terms *terms = &subject->job.terms;
    bool may_have_written =
        change->ran && observer->sampler->ebpf && count_events(observer, subject, activity);
    struct flow_evidence evidence = {
        .io = change->io,
        .span_ms = MAX(activity->span_us / 1000, terms->interval_ms),
        .window_ms = terms->window_ms,
        .writes_seen =
            change->io.written_bytes <= 0 || (!may_have_written && sees_writes(observer, subject)),
    };

    subject->look_due |= change->ran;
    evidence.looked = needs_look(subject, activity, asked);
    if (evidence.looked)
        look(observer, subject, activity);
    flow_judge(&subject->census, &evidence, &subject->flow, activity);
    activity->did_io = change->io.written_bytes > 0 || change->io.read_bytes > 0;
    subject->io_bytes += MAX(change->io.read_bytes, 0) + MAX(change->io.written_bytes, 0);
}

/* Through /proc a listing is dear, and a job that used no CPU can only have become runnable. */
static bool can_skip_listing(const struct subject *subject, const struct activity *activity)
{
    return activity->cpu_us == 0 && subject->runnable_streak == 0 && !subject->look_due &&
           !has_strangers(subject) &&
           subject->sampled_ms - subject->listed_ms <
               subject->job.terms.window_ms / LISTINGS_PER_WINDOW;
}

static int measure(struct observer *observer, struct subject *subject, bool asked,
                   struct activity *activity)
{
    struct sampler *sampler = observer->sampler;
    struct census_change change;
    struct task_list tasks;

    if (!sampler->ebpf) {
        count_cpu(observer, subject, activity);
        if (!asked && can_skip_listing(subject, activity)) {
            subject->census.taken_ms = subject->sampled_ms;
            return 0;
        }
    }
    int status = sampler->calls->list(sampler, &subject->job, &tasks);

    if (status >= 0)
        status = census_update(&subject->census, tasks.records, tasks.count, subject->sampled_ms,
                               settle_ms(subject), &change);
    if (status < 0)
        return status;
    subject->listed_ms = subject->sampled_ms;
    guard_measure(subject, tasks);
    if (sampler->ebpf && change.ran)
        count_cpu(observer, subject, activity);
    count_waiting(subject, &change, activity);
    count_data(observer, subject, &change, asked, activity);
    return 0;
}

void subject_sample(struct observer *observer, struct subject *subject, int64_t now_ms)
{
    int64_t interval_ms = subject->job.terms.interval_ms;
    bool asked = subject->question.at_ms <= now_ms;
    struct sample_report report = {
        .header = {REPORT_SAMPLE, subject->job.id},
        .activity.span_us = MAX(now_ms - subject->sampled_ms, 1) * 1000,
    };

    subject->sampled_ms = now_ms;
    subject->next_sample_ms = (now_ms / interval_ms + 1) * interval_ms;
    if (asked) {
        subject->question.at_ms = NEVER;
        subject->errands[ERRAND_DIAGNOSE] = true;
    }
    /* What could not be observed counts as alive. */
    if (measure(observer, subject, asked, &report.activity) < 0)
        report.activity.moved = true;
    report.gauges = (struct gauges){
        .io_bytes = subject->io_bytes,
        .net_bytes = subject->net_bytes,
        .memory_bytes = guard_memory_bytes(subject),
        .memory_peak = subject->footprint.peak_bytes,
        .tasks = subject->footprint.tasks,
    };
    observer_report(observer, &report, sizeof report);
}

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

int subject_diagnose(const struct subject *subject, struct diagnosis_report *report)
{
    const struct census *census = &subject->census;
    CLEANUP_FREE struct thread_history *threads = calloc(census->thread_count + 1, sizeof *threads);
    CLEANUP_BUFFER struct buffer programs = {0};

    if (!threads)
        return -ENOMEM;
    for (size_t i = 0; i < census->thread_count; i++)
        threads[i] = census->threads[i].history;
    name_programs(subject, &programs);

    struct patient patient = {
        .terms = &subject->job.terms,
        .quiet_since_ms = subject->question.quiet_since_ms,
        .threads = threads,
        .thread_count = census->thread_count,
        .programs = buffer_string(&programs),
    };
    report->question = subject->question.number;
    return diagnose(&patient, &report->diagnosis, &report->prospect);
}

void subject_diagnosed(struct observer *observer, struct subject *subject,
                       struct diagnosis_report *report)
{
    struct diagnosis_report blind = {.question = subject->question.number};
    bool in_disk_wait = false;

    if (!report) {
        for (size_t i = 0; i < subject->census.thread_count; i++)
            in_disk_wait |= subject->census.threads[i].state == TASK_IN_DISK_WAIT;
        diagnose_blindly(in_disk_wait, &blind.diagnosis);
        /* The child may only have been starved, and have missed a sleep that is nearly over. */
        blind.prospect.running = !in_disk_wait;
        report = &blind;
    }
    report->header = (struct report_header){REPORT_DIAGNOSIS, subject->job.id};
    report->prospect.taken_ms = clock_now_ms();
    observer_report(observer, report, sizeof *report);
}
