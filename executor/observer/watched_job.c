/* Turns one job's counters into a sample for the verdict, with a probe only if it needs one. */
#include "executor/observer/observer.h"

#define SETTLE_MAX_MS 500 /* a younger process is still reading its libraries */
#define LISTINGS_PER_WINDOW 4
/* A job that wants the CPU at this many samples running is starved, whatever its counters say. */
#define RUNNABLE_STREAK 3

/*
 * With no cgroup, the time of a child that nobody waits for, as under SA_NOCLDWAIT, leaves the
 * count when it exits. That of one which is reaped in the course of a sample is back by the next.
 */
static void restore_lost_cpu(struct watched_job *job)
{
    int64_t shortfall_us = MAX(job->cpu_us - job->lost_us - job->cpu_reading_us, 0);
    int64_t lost_us = MIN(shortfall_us, job->shortfall_us);

    job->lost_us += lost_us;
    job->shortfall_us = shortfall_us - lost_us;
}

/* The count includes children that came and went between samples. */
static void count_cpu(const struct observer *observer, struct watched_job *job,
                      struct activity *activity)
{
    int64_t throttled_us;
    int64_t cpu_us =
        members_cpu_us(observer->cgroup_dir, &job->sampled.terms.members, &throttled_us);

    if (cpu_us < 0)
        return;
    job->cpu_reading_us = cpu_us;
    restore_lost_cpu(job);
    activity->cpu_us = MAX(cpu_us + job->lost_us - job->cpu_us, 0);
    activity->held_us = MAX(throttled_us - job->throttled_us, 0);
    job->cpu_us += activity->cpu_us;
    job->throttled_us += activity->held_us;
    if (job->shortfall_us > 0)
        activity->cpu_us = job->draft.change.run_us;
}

bool watched_job_is_still(const struct observer *observer, const struct watched_job *job)
{
    return members_cpu_us(observer->cgroup_dir, &job->sampled.terms.members, NULL) ==
           job->cpu_reading_us;
}

static void count_waiting(struct watched_job *job, const struct task_changes *change,
                          struct activity *activity)
{
    if (!change->runnable)
        job->runnable_streak = 0;
    else if (activity->span_us / 1000 >= job->sampled.terms.interval_ms / 2)
        job->runnable_streak++;
    activity->runnable = change->runnable;
    activity->latency_us = change->latency_us;
    activity->held_us += change->starved_us;
    if (change->held || job->runnable_streak >= RUNNABLE_STREAK)
        activity->held_us = MAX(activity->held_us, activity->span_us);
}

/* Returns true if a change to a file may have been a write. */
static bool count_events(struct observer *observer, struct watched_job *job,
                         struct activity *activity)
{
    struct job_events before = job->events;

    sampler_events(observer->sampler, &job->sampled, &job->events);
    job->net_bytes = job->events.net_bytes;
    if (job->events.execs != before.execs) {
        job->earlier_exec_ms = job->exec_ms;
        job->exec_ms = job->sampled_ms;
    }
    job->draft.net_bytes = job->events.net_bytes - before.net_bytes;
    activity->moved = job->draft.net_bytes != 0 || job->events.file_changes != before.file_changes;
    activity->step = look_grade(job->events.steps, before.steps);
    looks_sample(observer, job, job->events.file_changes != before.file_changes);
    return job->events.faint_changes != before.faint_changes;
}

int64_t watched_job_settle_ms(const struct watched_job *job)
{
    return MIN(2 * job->sampled.terms.interval_ms, SETTLE_MAX_MS);
}

/* On a multiple of the interval, so that one round serves many jobs. */
static void plan_sample(struct watched_job *job, int64_t interval_ms)
{
    job->next_sample_ms = (job->sampled_ms / interval_ms + 1) * interval_ms;
}

static void set_span(struct watched_job *job, int64_t now_ms)
{
    job->draft.activity.span_us = MAX(now_ms - job->sampled_ms, 1) * 1000;
    job->sampled_ms = now_ms;
    plan_sample(job, job->sampled.terms.interval_ms);
}

static void report(struct observer *observer, struct watched_job *job)
{
    struct sample_report sample = {
        .header = {REPORT_SAMPLE, job->sampled.id},
        .activity = job->draft.activity,
        .gauges.cpu_ms = job->cpu_us / 1000,
        .gauges.io_bytes = job->io_bytes,
        .gauges.net_bytes = job->net_bytes,
        .gauges.memory_bytes = footprint_memory_bytes(job),
        .gauges.memory_peak = job->footprint.peak_bytes,
        .gauges.tasks = job->footprint.tasks,
    };

    observer_report(observer, &sample, sizeof sample);
    job->probes.wanted[PROBE_DIAGNOSIS] |= job->draft.asked;
    job->probes.wanted[PROBE_STACKS] |= job->stacks_asked;
    job->draft.open = job->stacks_asked = false;
}

void watched_job_judge(struct observer *observer, struct watched_job *job, bool fresh_snapshots)
{
    const struct watch_terms *terms = &job->sampled.terms;
    struct draft *draft = &job->draft;
    const struct io_counters *io = &draft->change.io;
    bool sees_writes = job->mounts.known && job->mounts.writable < observer->sampler->unseen_class;
    struct flow_evidence evidence = {
        .io = *io,
        .net_bytes = draft->net_bytes,
        .span_ms = MAX(draft->activity.span_us / 1000, terms->interval_ms),
        .window_ms = terms->window_ms,
        .fresh_snapshots = fresh_snapshots,
        .searches_folders = !observer->sampler->ebpf && !snapshot_is_needless(job),
        .writes_seen = io->written_bytes <= 0 || (sees_writes && !draft->may_have_written),
    };

    flow_judge(&job->tasks, &evidence, &job->flow, &draft->activity);
    job->io_bytes += MAX(io->read_bytes, 0) + MAX(io->written_bytes, 0);
    report(observer, job);
}

/* `commands` is NULL with eBPF. */
static void update_tasks(struct observer *observer, struct watched_job *job, struct task_list tasks,
                         const struct command *commands)
{
    struct draft *draft = &job->draft;
    bool ebpf = observer->sampler->ebpf;
    int64_t before_ms = job->listed_ms;

    task_table_update(&job->tasks, tasks.records, tasks.count, job->sampled_ms,
                      watched_job_settle_ms(job), &draft->change);
    draft->activity.dormant = task_table_has_new_sleeper(
        &job->tasks, before_ms, doubt_suspect_ms(job->sampled.terms.window_ms));
    job->listed_ms = job->sampled_ms;
    job->snapshot_due |= draft->change.ran;
    footprint_measure(observer, job, tasks);
    if (draft->change.ran || !ebpf)
        count_cpu(observer, job, &draft->activity);
    count_waiting(job, &draft->change, &draft->activity);
    if (ebpf && !draft->change.ran && !draft->change.runnable && !draft->change.held)
        plan_sample(job, job->sampled.terms.rest_ms);
    if (draft->change.ran && ebpf)
        draft->may_have_written = count_events(observer, job, &draft->activity);
    if (commands)
        commands_update(&job->commands, commands, &job->tasks, &draft->activity);
    draft->activity.unseen |= draft->change.ran && job->folders == FOLDERS_UNKNOWN;
    if (snapshot_is_needed(observer, job))
        job->probes.wanted[PROBE_SNAPSHOT] = true;
    else
        watched_job_judge(observer, job, false);
}

/* The probe sends this, then the task records, and then a struct command for each process. */
struct listed_totals {
    size_t task_count;
    int64_t reaped_us;
};

static int list(const struct observer *observer, struct watched_job *job, struct buffer *answer)
{
    struct sampler *sampler = observer->sampler;
    struct task_list tasks;
    int status = sampler->list(sampler, &job->sampled, LIST_EVERYTHING, &tasks);

    if (status < 0)
        return status;
    struct listed_totals totals = {tasks.count, members_reaped(&job->sampled.terms.members).cpu_us};

    buffer_append(answer, &totals, sizeof totals);
    buffer_append(answer, tasks.records, tasks.count * sizeof *tasks.records);
    commands_read(&job->commands, tasks, answer);
    return 0;
}

static void listed(struct observer *observer, struct watched_job *job, struct probe_answer answer)
{
    struct activity *activity = &job->draft.activity;

    set_span(job, clock_now_ms());
    if (answer.status == 0) {
        const struct listed_totals *totals = (const struct listed_totals *)answer.data;
        struct task_list tasks = {(const struct task_record *)(totals + 1), totals->task_count};

        job->sampled.terms.members.reaped_us = totals->reaped_us;
        update_tasks(observer, job, tasks, (const struct command *)(tasks.records + tasks.count));
        return;
    }
    /* What could not be observed counts as alive, unless it is stuck and has not run at all. */
    count_cpu(observer, job, activity);
    activity->moved = answer.status != -ETIMEDOUT || activity->cpu_us > 0;
    report(observer, job);
}

const struct probe_calls list_probe = {PROBE_TIMEOUT_MS, list, listed};

/*
 * Listing threads through /proc is slow, and a job that used no CPU can only have become runnable.
 */
static bool can_skip_listing(const struct observer *observer, const struct watched_job *job,
                             int64_t now_ms)
{
    return !job->draft.asked && job->runnable_streak == 0 && !snapshot_is_stale(job) &&
           now_ms - job->listed_ms < job->sampled.terms.window_ms / LISTINGS_PER_WINDOW &&
           watched_job_is_still(observer, job);
}

void watched_job_sample(struct observer *observer, struct watched_job *job, int64_t now_ms)
{
    struct sampler *sampler = observer->sampler;
    struct task_list tasks = {0};

    job->draft = (struct draft){.open = true, .asked = job->question.at_ms <= now_ms};
    if (job->draft.asked)
        job->question.at_ms = NEVER;
    if (sampler->ebpf) {
        set_span(job, now_ms);
        sampler->list(sampler, &job->sampled, LIST_EVERYTHING, &tasks);
        update_tasks(observer, job, tasks, NULL);
    } else if (can_skip_listing(observer, job, now_ms)) {
        set_span(job, now_ms);
        job->tasks.taken_ms = now_ms;
        report(observer, job);
    } else {
        job->probes.wanted[PROBE_LIST] = true;
    }
}
