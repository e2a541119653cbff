/*
 * Enforces the limits that the host's cgroups cannot. Measuring every job many times a second would
 * be dear, but no job can grow by more than the machine does. So the machine's totals are polled,
 * as often as the smallest headroom requires, and the jobs are measured once that is used up.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "executor/observer/observer.h"
#include "executor/sandbox/cgroup_limits.h"

#define CHECK_MIN_MS 10
#define CHECK_MAX_MS 1000
/* About the fastest that a job grows, on a few cores. */
#define GROWTH_BYTES_PER_MS (4 * MIB)
#define GROWTH_TASKS_PER_MS 20
#define HEADROOM_MIN_BYTES MIB

struct headroom {
    int64_t tasks, bytes; /* NEVER if there is no limit */
};

void guard_set_totals(struct guard *guard, const struct limits *totals)
{
    guard->totals = *totals;
    guard->total_spares_swap = cgroup_total_spares_swap(totals->memory_bytes);
}

int64_t guard_possible_bytes(const struct subject *subject)
{
    const struct footprint *footprint = &subject->footprint;

    return footprint->private_bytes + footprint->shared_bytes + footprint->stored_bytes;
}

int64_t guard_memory_bytes(const struct subject *subject)
{
    const struct footprint *footprint = &subject->footprint;

    if (footprint->weighed_bytes == 0)
        return footprint->private_bytes + MAX(footprint->shared_bytes, footprint->stored_bytes);
    return MAX(footprint->least_bytes,
               MIN(footprint->weighed_bytes, guard_possible_bytes(subject)));
}

int64_t guard_proven_bytes(const struct subject *subject)
{
    return subject->footprint.weighed_bytes ? guard_memory_bytes(subject)
                                            : subject->footprint.least_bytes;
}

static int64_t proven_resident_bytes(const struct subject *subject)
{
    return MAX(guard_proven_bytes(subject) - subject->footprint.swapped_bytes, 0);
}

static bool is_past(int64_t limit, int64_t bytes)
{
    return limit > 0 && bytes > limit;
}

/* Jobs that are already being killed are left out, so that one excess costs one job. */
static int64_t sum_of(const struct observer *observer, int64_t (*use)(const struct subject *))
{
    int64_t sum = 0;

    FOR_EACH_SUBJECT (subject, observer) {
        sum += subject->doomed ? 0 : use(subject);
    }
    return sum;
}

bool guard_is_in_doubt(const struct observer *observer, const struct subject *subject,
                       int64_t stored_bytes)
{
    int64_t more = stored_bytes - subject->footprint.stored_bytes;

    return is_past(subject->job.terms.limits.memory_bytes, guard_possible_bytes(subject) + more) ||
           is_past(observer->guard.totals.memory_bytes,
                   sum_of(observer, guard_possible_bytes) + more);
}

void guard_note_peak(const struct observer *observer, struct subject *subject)
{
    int64_t possible = guard_possible_bytes(subject);
    bool doubtful = is_past(subject->job.terms.limits.memory_bytes, possible) ||
                    is_past(observer->guard.totals.memory_bytes, possible);
    int64_t bytes = doubtful ? guard_proven_bytes(subject) : guard_memory_bytes(subject);

    subject->footprint.peak_bytes = MAX(subject->footprint.peak_bytes, bytes);
}

static void add_process(struct footprint *footprint, const struct task_record *thread)
{
    footprint->private_bytes += thread->private_pages * getpagesize();
    footprint->swapped_bytes += thread->swapped_pages * getpagesize();
    footprint->shared_bytes += thread->shared_pages * getpagesize();
    footprint->least_bytes = MAX(footprint->least_bytes, thread->private_pages * getpagesize());
}

void guard_measure(const struct observer *observer, struct subject *subject, struct task_list tasks)
{
    struct footprint *footprint = &subject->footprint;

    footprint->tasks = (int64_t)tasks.count;
    footprint->private_bytes = footprint->swapped_bytes = footprint->shared_bytes = 0;
    footprint->least_bytes = 0;
    for (size_t i = 0, fullest = 0; i < tasks.count; i++) {
        /* Threads agree, but for a main thread that has exited. */
        if (tasks.records[i].private_pages > tasks.records[fullest].private_pages)
            fullest = i;
        if (i + 1 < tasks.count && tasks.records[i + 1].pid == tasks.records[i].pid)
            continue;
        add_process(footprint, &tasks.records[fullest]);
        fullest = i + 1;
    }
    guard_note_peak(observer, subject);
    if (subject->job.terms.limits.memory_bytes > 0 || observer->guard.total_is_near)
        subject->stores_due = true;
}

void guard_measure_all(struct observer *observer)
{
    struct task_list tasks;

    observer->guard.tasks_gained = observer->guard.bytes_gained = 0;
    FOR_EACH_SUBJECT (subject, observer) {
        if (!observer->sampler->ebpf &&
            sampled_job_cpu_us(observer->cgroup_dir, &subject->job, NULL) == subject->cpu_us)
            continue;
        if (observer->sampler->calls->list(observer->sampler, &subject->job, LIST_SIZES, &tasks) ==
            0)
            guard_measure(observer, subject, tasks);
    }
}

static void breach(struct observer *observer, struct subject *subject, struct limit_breach what)
{
    struct breach_report report = {{REPORT_BREACH, subject->job.id}, what};

    /* A job that is out of CPU time gets a grace, through which its other limits must hold. */
    if (what.kind == LIMIT_CPU_TIME)
        subject->next_cpu_check_ms = NEVER;
    else
        subject->doomed = true;
    observer_report(observer, &report, sizeof report);
}

static void check_cpu_time(struct observer *observer, struct subject *subject, int64_t now_ms)
{
    int64_t limit_ms = subject->job.terms.limits.cpu_time_ms;

    if (subject->next_cpu_check_ms <= now_ms) {
        int64_t used_ms = sampled_job_cpu_us(observer->cgroup_dir, &subject->job, NULL) / 1000;
        int64_t safe_ms = (MIN(limit_ms, INT32_MAX) - used_ms) / observer->guard.cpus;

        subject->next_cpu_check_ms = now_ms + MAX(safe_ms, CHECK_MIN_MS);
        if (used_ms >= limit_ms)
            breach(observer, subject,
                   (struct limit_breach){LIMIT_CPU_TIME, false, limit_ms, used_ms, used_ms});
    }
    observer->guard.next_ms = MIN(observer->guard.next_ms, subject->next_cpu_check_ms);
}

static void check_job(struct observer *observer, struct subject *subject, int64_t now_ms)
{
    const struct limits *limits = &subject->job.terms.limits;
    int64_t tasks = subject->footprint.tasks, bytes = guard_proven_bytes(subject);

    if (limits->pids > 0 && tasks > limits->pids)
        breach(observer, subject,
               (struct limit_breach){LIMIT_PIDS, false, limits->pids, tasks, tasks});
    else if (limits->memory_bytes > 0 && bytes > limits->memory_bytes)
        breach(observer, subject,
               (struct limit_breach){LIMIT_MEMORY, false, limits->memory_bytes, bytes, bytes});
    else if (limits->cpu_time_ms > 0)
        check_cpu_time(observer, subject, now_ms);
}

/* A job gains nothing unless it runs, and stores nothing unless the machine's shmem moves. */
static bool may_have_changed(const struct observer *observer, struct subject *subject,
                             bool in_doubt)
{
    struct sysinfo machine = {0};

    sysinfo(&machine);
    if (!in_doubt && (int64_t)machine.sharedram == subject->weighed_shmem)
        return false;
    int64_t cpu_us = sampled_job_cpu_us(observer->cgroup_dir, &subject->job, NULL);

    if (cpu_us == subject->weighed_cpu_us && (!in_doubt || subject->footprint.weighed_bytes > 0))
        return false;
    subject->weighed_shmem = (int64_t)machine.sharedram;
    subject->weighed_cpu_us = cpu_us;
    return true;
}

/* Copy-on-write adds to a job's memory and not to any process's size, so weighing is repeated. */
static void weigh_if_due(struct observer *observer, struct subject *subject, bool total_in_doubt,
                         int64_t now_ms)
{
    struct footprint *footprint = &subject->footprint;
    int64_t possible = guard_possible_bytes(subject);
    bool in_doubt = (total_in_doubt || is_past(subject->job.terms.limits.memory_bytes, possible)) &&
                    possible != footprint->least_bytes;

    if (!in_doubt)
        footprint->weighed_bytes = 0;
    if (!in_doubt && !subject->stores_due)
        return;
    if (subject->next_weighing_ms > now_ms) {
        observer->guard.next_ms = MIN(observer->guard.next_ms, subject->next_weighing_ms);
        return;
    }
    subject->stores_due = false;
    if (may_have_changed(observer, subject, in_doubt)) {
        subject->errands.wanted[ERRAND_WEIGH] = true;
        subject->weighing_since_ms = now_ms;
        subject->next_weighing_ms = NEVER;
    } else if (in_doubt) {
        subject->next_weighing_ms = now_ms + WEIGHING_PAUSE_MIN_MS;
        observer->guard.next_ms = MIN(observer->guard.next_ms, subject->next_weighing_ms);
    }
}

static int64_t tasks_of(const struct subject *subject)
{
    return subject->footprint.tasks;
}

/* The largest job of the caller that uses most, so that many small jobs cannot oust another's. */
static struct subject *find_culprit(const struct observer *observer,
                                    int64_t (*use)(const struct subject *))
{
    struct subject *culprit = NULL;

    for (int64_t caller = 0, next, most = 0; caller != NEVER; caller = next) {
        struct subject *largest = NULL;
        int64_t sum = 0;

        next = NEVER;
        FOR_EACH_SUBJECT (subject, observer) {
            if (subject->job.terms.caller > caller)
                next = MIN(next, subject->job.terms.caller);
            if (subject->job.terms.caller != caller || subject->doomed)
                continue;
            sum += use(subject);
            if (!largest || use(subject) > use(largest))
                largest = subject;
        }
        if (sum > most) {
            most = sum;
            culprit = largest;
        }
    }
    return culprit;
}

static void check_total(struct observer *observer, enum limit_kind kind, int64_t limit,
                        int64_t (*use)(const struct subject *))
{
    int64_t sum = sum_of(observer, use);

    for (struct subject *culprit; is_past(limit, sum) && (culprit = find_culprit(observer, use));
         sum -= use(culprit)) {
        int64_t own =
            kind == LIMIT_PIDS ? use(culprit) : MAX(use(culprit), culprit->footprint.peak_bytes);

        breach(observer, culprit, (struct limit_breach){kind, true, limit, sum, own});
    }
}

static void narrow(struct headroom *headroom, const struct limits *limits, int64_t tasks,
                   int64_t bytes)
{
    if (limits->pids > 0)
        headroom->tasks = MIN(headroom->tasks, limits->pids - tasks);
    if (limits->memory_bytes > 0)
        headroom->bytes =
            MIN(headroom->bytes, MAX(limits->memory_bytes - bytes, HEADROOM_MIN_BYTES));
}

/* How much more the machine can grow before some limit may have been passed. */
static struct headroom find_headroom(const struct observer *observer)
{
    struct headroom headroom = {NEVER, NEVER};
    int64_t tasks = 0, bytes = 0;
    bool any = false;

    FOR_EACH_SUBJECT (subject, observer) {
        if (subject->doomed)
            continue;
        narrow(&headroom, &subject->job.terms.limits, subject->footprint.tasks,
               guard_memory_bytes(subject));
        tasks += subject->footprint.tasks;
        bytes += guard_memory_bytes(subject);
        any = true;
    }
    if (any)
        narrow(&headroom, &observer->guard.totals, tasks, bytes);
    return headroom;
}

static void note_gain(int64_t *level, int64_t now, int64_t *gained)
{
    *gained += MAX(now - *level, 0);
    *level = now;
}

/* What the jobs have stored unseen is no more than the machine's shared memory. */
static void note_shmem(struct observer *observer, int64_t shmem_bytes)
{
    struct guard *guard = &observer->guard;
    bool was_near = guard->total_is_near;

    guard->total_is_near =
        is_past(guard->totals.memory_bytes, sum_of(observer, guard_possible_bytes) + shmem_bytes);
    if (guard->total_is_near && !was_near) {
        FOR_EACH_SUBJECT (subject, observer) {
            subject->stores_due = true;
        }
    }
}

bool guard_is_alarmed(struct observer *observer, int64_t now_ms)
{
    struct guard *guard = &observer->guard;
    char text[2048];

    if (guard->next_ms > now_ms)
        return false;
    struct headroom headroom = find_headroom(observer);

    if (headroom.tasks != NEVER &&
        io_read_small(AT_FDCWD, "/proc/loadavg", text, sizeof text) > 0 && strchr(text, '/'))
        note_gain(&guard->host_tasks, strtoll(strchr(text, '/') + 1, NULL, 10),
                  &guard->tasks_gained);
    if (headroom.bytes != NEVER &&
        io_read_small(AT_FDCWD, "/proc/meminfo", text, sizeof text) > 0) {
        int64_t shmem_bytes = io_keyed_number(text, "Shmem") * KIB;

        note_gain(&guard->host_bytes, io_keyed_number(text, "AnonPages") * KIB + shmem_bytes,
                  &guard->bytes_gained);
        note_shmem(observer, shmem_bytes);
    }
    guard->next_ms = NEVER;
    return guard->tasks_gained > headroom.tasks || guard->bytes_gained > headroom.bytes;
}

void guard_enforce(struct observer *observer, int64_t now_ms)
{
    struct guard *guard = &observer->guard;
    int64_t total = guard->totals.memory_bytes;

    FOR_EACH_SUBJECT (subject, observer) {
        if (!subject->doomed)
            check_job(observer, subject, now_ms);
    }
    check_total(observer, LIMIT_PIDS, guard->totals.pids, tasks_of);
    check_total(observer, LIMIT_MEMORY, total,
                guard->total_spares_swap ? proven_resident_bytes : guard_proven_bytes);
    bool total_in_doubt = is_past(total, sum_of(observer, guard_possible_bytes));

    FOR_EACH_SUBJECT (subject, observer) {
        if (!subject->doomed)
            weigh_if_due(observer, subject, total_in_doubt, now_ms);
    }
    struct headroom headroom = find_headroom(observer);
    int64_t safe_ms = MIN((headroom.tasks - guard->tasks_gained) / GROWTH_TASKS_PER_MS,
                          (headroom.bytes - guard->bytes_gained) / GROWTH_BYTES_PER_MS);

    if (headroom.tasks != NEVER || headroom.bytes != NEVER)
        guard->next_ms =
            MIN(guard->next_ms, now_ms + MIN(MAX(safe_ms, CHECK_MIN_MS), CHECK_MAX_MS));
}
