/*
 * Enforces the limits that the host's cgroups cannot. Measuring every job many times a second would
 * be dear, but no job can grow by more than the machine does. So the machine's totals are polled,
 * as often as the smallest headroom requires, and the jobs are measured once that is used up.
 */
#include <fcntl.h>
#include <linux/kcmp.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#include "executor/liveness/diagnosis/procfs.h"
#include "executor/liveness/observer/observer.h"

#define CHECK_MIN_MS 10
#define CHECK_MAX_MS 1000
/* About the fastest that a job grows, on a few cores. */
#define GROWTH_BYTES_PER_MS (4 * MIB)
#define GROWTH_TASKS_PER_MS 20
#define HEADROOM_MIN_BYTES MIB
#define WEIGHING_PAUSE_MIN_MS 100
#define WEIGHING_PAUSE_MAX_MS 2000
#define WEIGHING_PAUSE_FACTOR 10 /* times what the last one took */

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

/* What the job certainly uses. Only this can get it killed. */
static int64_t proven_bytes(const struct subject *subject)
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
        /* Threads agree, but for a main thread that has exited. */
        process_bytes = MAX(process_bytes, tasks.records[i].memory_pages * getpagesize());
        if (i + 1 < tasks.count && tasks.records[i + 1].pid == tasks.records[i].pid)
            continue;
        footprint->most_bytes += process_bytes;
        footprint->least_bytes = MAX(footprint->least_bytes, process_bytes);
        process_bytes = 0;
    }
    int64_t limit = subject->job.terms.limits.memory_bytes;
    bool doubtful = limit > 0 && footprint->most_bytes > limit;

    footprint->peak_bytes =
        MAX(footprint->peak_bytes, doubtful ? proven_bytes(subject) : guard_memory_bytes(subject));
}

void guard_measure_all(struct observer *observer)
{
    struct task_list tasks;

    observer->guard.tasks_gained = observer->guard.bytes_gained = 0;
    FOR_EACH_SUBJECT (subject, observer) {
        if (!observer->sampler->ebpf && subject_cpu_us(observer, subject, NULL) == subject->cpu_us)
            continue;
        if (observer->sampler->calls->list(observer->sampler, &subject->job, &tasks) == 0)
            guard_measure(subject, tasks);
    }
}

/* Between vfork() and exec, a child's memory is its parent's. */
static bool borrows_memory(pid_t pid)
{
    char status[PROC_STATUS_BYTES];

    proc_read(pid, status, sizeof status, "status");
    return syscall(SYS_kcmp, pid, (pid_t)io_keyed_number(status, "PPid"), KCMP_VM, 0, 0) == 0;
}

/* The process's share of the anonymous, shared and swapped pages that it maps. */
static int64_t share_of(pid_t pid)
{
    static const char *const keys[] = {"Pss_Anon", "Pss_Shmem", "SwapPss"};
    char rollup[2048];
    int64_t bytes = 0;

    if (borrows_memory(pid) || proc_read(pid, rollup, sizeof rollup, "smaps_rollup") < 0)
        return 0;
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
        bytes += strtoll(proc_field(rollup, keys[i]), NULL, 10) * KIB;
    return bytes;
}

static int64_t weigh_once(const struct observer *observer, const struct subject *subject)
{
    CLEANUP_BUFFER struct buffer pids = {0};
    int64_t bytes = 0;

    if (sampled_job_pids(observer->cgroup_dir, &subject->job, &pids) < 0)
        return -1;
    for (size_t i = 0; i < pids.length / sizeof(pid_t); i++)
        bytes += share_of(((const pid_t *)pids.data)[i]);
    return bytes;
}

/* Shares move as processes come and go, so one reading can count a page twice. Take the lesser. */
int64_t guard_weigh(const struct observer *observer, const struct subject *subject)
{
    int64_t first = weigh_once(observer, subject);
    int64_t limit = subject->job.terms.limits.memory_bytes;
    int64_t second = first > limit ? weigh_once(observer, subject) : first;

    return MIN(first, second);
}

void guard_weighed(struct subject *subject, int64_t bytes)
{
    struct footprint *footprint = &subject->footprint;
    int64_t now_ms = clock_now_ms();
    int64_t pause_ms = WEIGHING_PAUSE_FACTOR * (now_ms - subject->weighing_since_ms);

    /* A job does not escape its limit by being impossible to weigh. */
    footprint->weighed_bytes = bytes < 0 ? footprint->most_bytes : MAX(bytes, 1);
    footprint->peak_bytes = MAX(footprint->peak_bytes, proven_bytes(subject));
    subject->next_weighing_ms =
        now_ms + MIN(MAX(pause_ms, WEIGHING_PAUSE_MIN_MS), WEIGHING_PAUSE_MAX_MS);
}

static void breach(struct observer *observer, struct subject *subject, struct limit_breach what)
{
    struct breach_report report = {{REPORT_BREACH, subject->job.id}, what};

    subject->breached = true;
    observer_report(observer, &report, sizeof report);
}

static void check_cpu_time(struct observer *observer, struct subject *subject, int64_t now_ms)
{
    int64_t limit_ms = subject->job.terms.limits.cpu_time_ms;

    if (subject->next_cpu_check_ms <= now_ms) {
        int64_t used_ms = subject_cpu_us(observer, subject, NULL) / 1000;
        int64_t safe_ms = (MIN(limit_ms, INT32_MAX) - used_ms) / observer->guard.cpus;

        if (used_ms >= limit_ms)
            breach(observer, subject,
                   (struct limit_breach){LIMIT_CPU_TIME, false, limit_ms, used_ms});
        subject->next_cpu_check_ms = now_ms + MAX(safe_ms, CHECK_MIN_MS);
    }
    observer->guard.next_ms = MIN(observer->guard.next_ms, subject->next_cpu_check_ms);
}

static void check_job(struct observer *observer, struct subject *subject, int64_t now_ms)
{
    const struct limits *limits = &subject->job.terms.limits;
    int64_t tasks = subject->footprint.tasks, bytes = proven_bytes(subject);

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
        subject->errands[ERRAND_WEIGH] = true;
        subject->weighing_since_ms = now_ms;
        subject->next_weighing_ms = NEVER;
    } else {
        observer->guard.next_ms = MIN(observer->guard.next_ms, subject->next_weighing_ms);
    }
}

/* Jobs that are already being killed are left out, so that one excess costs one job. */
static bool check_totals(struct observer *observer)
{
    const struct limits *totals = &observer->guard.totals;
    struct subject *most_tasks = NULL, *most_bytes = NULL;
    int64_t tasks = 0, bytes = 0, possible_bytes = 0;

    FOR_EACH_SUBJECT (subject, observer) {
        if (subject->breached)
            continue;
        tasks += subject->footprint.tasks;
        bytes += proven_bytes(subject);
        possible_bytes += subject->footprint.most_bytes;
        if (!most_tasks || subject->footprint.tasks > most_tasks->footprint.tasks)
            most_tasks = subject;
        if (!most_bytes || proven_bytes(subject) > proven_bytes(most_bytes))
            most_bytes = subject;
    }
    if (most_tasks && totals->pids > 0 && tasks > totals->pids)
        breach(observer, most_tasks, (struct limit_breach){LIMIT_PIDS, true, totals->pids, tasks});
    else if (most_bytes && totals->memory_bytes > 0 && bytes > totals->memory_bytes)
        breach(observer, most_bytes,
               (struct limit_breach){LIMIT_MEMORY, true, totals->memory_bytes, bytes});
    return totals->memory_bytes > 0 && possible_bytes > totals->memory_bytes;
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
        if (subject->breached)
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
        if (!subject->breached)
            check_job(observer, subject, now_ms);
    }
    bool total_in_doubt = check_totals(observer);

    FOR_EACH_SUBJECT (subject, observer) {
        if (!subject->breached)
            weigh_if_in_doubt(observer, subject, total_in_doubt, now_ms);
    }
    struct headroom headroom = find_headroom(observer);
    int64_t safe_ms = MIN((headroom.tasks - guard->tasks_gained) / GROWTH_TASKS_PER_MS,
                          (headroom.bytes - guard->bytes_gained) / GROWTH_BYTES_PER_MS);

    if (headroom.tasks != NEVER || headroom.bytes != NEVER)
        guard->next_ms =
            MIN(guard->next_ms, now_ms + MIN(MAX(safe_ms, CHECK_MIN_MS), CHECK_MAX_MS));
}
