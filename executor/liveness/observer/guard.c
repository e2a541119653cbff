/*
 * Enforces the limits that the host's cgroups cannot. Measuring every job many times a second would
 * be dear, but no job can grow by more than the machine does. So the machine's totals are polled,
 * as often as the smallest headroom requires, and the jobs are measured once that is used up.
 */
#include <fcntl.h>
#include <string.h>

#include "executor/liveness/observer/observer.h"

#define CHECK_MIN_MS 10
#define CHECK_MAX_MS 1000
/* About the fastest that a job grows, on a few cores. */
#define GROWTH_BYTES_PER_MS (4 * MIB)
#define GROWTH_TASKS_PER_MS 20
#define HEADROOM_MIN_BYTES MIB

struct headroom {
    int64_t tasks, bytes; /* NEVER if there is no limit */
};

int64_t guard_memory_bytes(const struct subject *subject)
{
    const struct footprint *footprint = &subject->footprint;

    if (footprint->weighed_bytes == 0)
        return footprint->most_bytes;
    return MAX(footprint->least_bytes, MIN(footprint->weighed_bytes, footprint->most_bytes));
}

int64_t guard_proven_bytes(const struct subject *subject)
{
    return subject->footprint.weighed_bytes ? guard_memory_bytes(subject)
                                            : subject->footprint.least_bytes;
}

void guard_measure(struct subject *subject, struct task_list tasks)
{
    struct footprint *footprint = &subject->footprint;
    int64_t process_bytes = 0;

    footprint->tasks = (int64_t)tasks.count;
    footprint->most_bytes = footprint->least_bytes = 0;
    for (size_t i = 0; i < tasks.count; i++) {
        int64_t pages = tasks.records[i].private_pages + tasks.records[i].shared_pages;

        /* Threads agree, but for a main thread that has exited. */
        process_bytes = MAX(process_bytes, pages * getpagesize());
        if (i + 1 < tasks.count && tasks.records[i + 1].pid == tasks.records[i].pid)
            continue;
        footprint->most_bytes += process_bytes;
        footprint->least_bytes = MAX(footprint->least_bytes, process_bytes);
        process_bytes = 0;
    }
    int64_t limit = subject->job.terms.limits.memory_bytes;
    bool doubtful = limit > 0 && footprint->most_bytes > limit;

    footprint->peak_bytes = MAX(footprint->peak_bytes, doubtful ? guard_proven_bytes(subject)
                                                                : guard_memory_bytes(subject));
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
            guard_measure(subject, tasks);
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
                   (struct limit_breach){LIMIT_CPU_TIME, false, limit_ms, used_ms});
    }
    observer->guard.next_ms = MIN(observer->guard.next_ms, subject->next_cpu_check_ms);
}

static void check_job(struct observer *observer, struct subject *subject, int64_t now_ms)
{
    const struct limits *limits = &subject->job.terms.limits;
    int64_t tasks = subject->footprint.tasks, bytes = guard_proven_bytes(subject);

    if (limits->pids > 0 && tasks > limits->pids)
        breach(observer, subject, (struct limit_breach){LIMIT_PIDS, false, limits->pids, tasks});
    else if (limits->memory_bytes > 0 && bytes > limits->memory_bytes)
        breach(observer, subject,
               (struct limit_breach){LIMIT_MEMORY, false, limits->memory_bytes, bytes});
    else if (limits->cpu_time_ms > 0)
        check_cpu_time(observer, subject, now_ms);
}

/* Copy-on-write adds to a job's memory and not to any process's size, so weighing is repeated. */
static void weigh_if_in_doubt(struct observer *observer, struct subject *subject,
                              bool total_in_doubt, int64_t now_ms)
{
    struct footprint *footprint = &subject->footprint;
    int64_t limit = subject->job.terms.limits.memory_bytes;
    bool in_doubt = total_in_doubt || (limit > 0 && footprint->most_bytes > limit);

    if (!in_doubt || footprint->most_bytes == footprint->least_bytes) {
        footprint->weighed_bytes = 0;
    } else if (subject->next_weighing_ms <= now_ms) {
        subject->errands.wanted[ERRAND_WEIGH] = true;
        subject->weighing_since_ms = now_ms;
        subject->next_weighing_ms = NEVER;
    } else {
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

/* Jobs that are already being killed are left out, so that one excess costs one job. */
static void check_total(struct observer *observer, enum limit_kind kind, int64_t limit,
                        int64_t (*use)(const struct subject *))
{
    int64_t sum = 0;

    FOR_EACH_SUBJECT (subject, observer) {
        sum += subject->doomed ? 0 : use(subject);
    }
    for (struct subject *culprit;
         limit > 0 && sum > limit && (culprit = find_culprit(observer, use)); sum -= use(culprit))
        breach(observer, culprit, (struct limit_breach){kind, true, limit, sum});
}

static bool total_is_in_doubt(const struct observer *observer)
{
    int64_t limit = observer->guard.totals.memory_bytes, possible_bytes = 0;

    FOR_EACH_SUBJECT (subject, observer) {
        possible_bytes += subject->doomed ? 0 : subject->footprint.most_bytes;
    }
    return limit > 0 && possible_bytes > limit;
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
    if (headroom.bytes != NEVER && io_read_small(AT_FDCWD, "/proc/meminfo", text, sizeof text) > 0)
        note_gain(&guard->host_bytes,
                  (io_keyed_number(text, "AnonPages") + io_keyed_number(text, "Shmem")) * KIB,
                  &guard->bytes_gained);
    guard->next_ms = NEVER;
    return guard->tasks_gained > headroom.tasks || guard->bytes_gained > headroom.bytes;
}

void guard_enforce(struct observer *observer, int64_t now_ms)
{
    struct guard *guard = &observer->guard;

    FOR_EACH_SUBJECT (subject, observer) {
        if (!subject->doomed)
            check_job(observer, subject, now_ms);
    }
    check_total(observer, LIMIT_PIDS, guard->totals.pids, tasks_of);
    check_total(observer, LIMIT_MEMORY, guard->totals.memory_bytes, guard_proven_bytes);
    bool total_in_doubt = total_is_in_doubt(observer);

    FOR_EACH_SUBJECT (subject, observer) {
        if (!subject->doomed)
            weigh_if_in_doubt(observer, subject, total_in_doubt, now_ms);
    }
    struct headroom headroom = find_headroom(observer);
    int64_t safe_ms = MIN((headroom.tasks - guard->tasks_gained) / GROWTH_TASKS_PER_MS,
                          (headroom.bytes - guard->bytes_gained) / GROWTH_BYTES_PER_MS);

    if (headroom.tasks != NEVER || headroom.bytes != NEVER)
        guard->next_ms =
            MIN(guard->next_ms, now_ms + MIN(MAX(safe_ms, CHECK_MIN_MS), CHECK_MAX_MS));
}
