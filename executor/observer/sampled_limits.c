/*
 * Enforces the limits that the host's cgroups cannot. Measuring every job many times a second would
 * cost too much, but no job can grow by more than the machine does. So /proc/meminfo and
 * /proc/loadavg are polled, and the jobs are measured once the growth exceeds the least headroom.
 * When a total is passed, the caller that uses most loses its largest job.
 *
 * Memory is a job's anonymous, shared and swapped pages, its open memfds, and its sandbox's tmpfs
 * files and System V segments (stores.h). Page cache and the kernel's own memory do not count, nor
 * do unmapped files on a tmpfs of the host's, or a memfd that the job has closed or sent away.
 * Until a job nears a limit, its peak counts shared pages for each process, and no unmapped ones.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "executor/observer/observer.h"
#include "executor/sandbox/cgroup_limits.h"

#define CHECK_MIN_MS 10
#define CHECK_MAX_MS INTERVAL_MAX_MS
/* About the fastest that a job grows, on a few cores. */
#define GROWTH_BYTES_PER_MS (4 * MIB)
#define GROWTH_TASKS_PER_MS 20
#define HEADROOM_MIN_BYTES MIB

void sampled_limits_set_totals(struct sampled_limits *limits, const struct limits *totals)
{
    limits->totals = *totals;
    limits->total_spares_swap = cgroup_total_spares_swap(totals->memory_bytes);
}

int64_t footprint_possible_bytes(const struct watched_job *job)
{
    const struct footprint *footprint = &job->footprint;

    return footprint->private_bytes + footprint->shared_bytes + footprint->stored_bytes;
}

int64_t footprint_memory_bytes(const struct watched_job *job)
{
    const struct footprint *footprint = &job->footprint;

    if (footprint->pss_bytes == 0)
        return footprint->private_bytes + MAX(footprint->shared_bytes, footprint->stored_bytes);
    return MAX(footprint->least_bytes, MIN(footprint->pss_bytes, footprint_possible_bytes(job)));
}

int64_t footprint_proven_bytes(const struct watched_job *job)
{
    return job->footprint.pss_bytes ? footprint_memory_bytes(job) : job->footprint.least_bytes;
}

static int64_t proven_resident_bytes(const struct watched_job *job)
{
    return MAX(footprint_proven_bytes(job) - job->footprint.swapped_bytes, 0);
}

static bool is_past(int64_t limit, int64_t bytes)
{
    return limit > 0 && bytes > limit;
}

/* Jobs that are already being killed are left out, so that one excess costs one job. */
static int64_t sum_of(const struct observer *observer, int64_t (*use)(const struct watched_job *))
{
    int64_t sum = 0;

    FOR_EACH_WATCHED_JOB (job, observer) {
        sum += job->doomed ? 0 : use(job);
    }
    return sum;
}

bool sampled_limits_in_doubt(const struct observer *observer, const struct watched_job *job,
                             int64_t stored_bytes)
{
    int64_t more = stored_bytes - job->footprint.stored_bytes;

    return is_past(job->sampled.terms.limits.memory_bytes, footprint_possible_bytes(job) + more) ||
           is_past(observer->limits.totals.memory_bytes,
                   sum_of(observer, footprint_possible_bytes) + more);
}

void footprint_note_peak(const struct observer *observer, struct watched_job *job)
{
    int64_t possible = footprint_possible_bytes(job);
    bool doubtful = is_past(job->sampled.terms.limits.memory_bytes, possible) ||
                    is_past(observer->limits.totals.memory_bytes, possible);
    int64_t bytes = doubtful ? footprint_proven_bytes(job) : footprint_memory_bytes(job);

    job->footprint.peak_bytes = MAX(job->footprint.peak_bytes, bytes);
}

static void add_process(struct footprint *footprint, const struct task_record *thread)
{
    footprint->private_bytes += thread->private_pages * getpagesize();
    footprint->swapped_bytes += thread->swapped_pages * getpagesize();
    footprint->shared_bytes += thread->shared_pages * getpagesize();
    footprint->least_bytes = MAX(footprint->least_bytes, thread->private_pages * getpagesize());
}

void footprint_measure(const struct observer *observer, struct watched_job *job,
                       struct task_list tasks)
{
    struct footprint *footprint = &job->footprint;

    footprint->tasks = (int64_t)tasks.count;
    footprint->private_bytes = footprint->swapped_bytes = footprint->shared_bytes = 0;
    footprint->least_bytes = 0;
    for (size_t i = 0, fullest = 0; i < tasks.count; i++) {
        /* All threads report the same sizes, except a main thread that has exited. */
        if (tasks.records[i].private_pages > tasks.records[fullest].private_pages)
            fullest = i;
        if (i + 1 < tasks.count && tasks.records[i + 1].pid == tasks.records[i].pid)
            continue;
        add_process(footprint, &tasks.records[fullest]);
        fullest = i + 1;
    }
    footprint_note_peak(observer, job);
    if (job->sampled.terms.limits.memory_bytes > 0 || observer->limits.total_is_near)
        job->stores_due = true;
}

void sampled_limits_measure_all(struct observer *observer)
{
    struct task_list tasks;

    observer->limits.tasks_gained = observer->limits.bytes_gained = 0;
    FOR_EACH_WATCHED_JOB (job, observer) {
        if (!observer->sampler->ebpf && watched_job_is_still(observer, job))
            continue;
        if (observer->sampler->list(observer->sampler, &job->sampled, LIST_SIZES, &tasks) == 0)
            footprint_measure(observer, job, tasks);
    }
}

static void breach(struct observer *observer, struct watched_job *job, struct limit_breach what)
{
    struct breach_report report = {{REPORT_BREACH, job->sampled.id}, what};

    /* A job that is out of CPU time gets a grace, through which its other limits must hold. */
    if (what.kind == LIMIT_CPU_TIME)
        job->next_cpu_check_ms = NEVER;
    else
        job->doomed = true;
    observer_report(observer, &report, sizeof report);
}

static void check_cpu_time(struct observer *observer, struct watched_job *job, int64_t now_ms)
{
    int64_t limit_ms = job->sampled.terms.limits.cpu_time_ms;

    if (job->next_cpu_check_ms <= now_ms) {
        int64_t cpu_us = members_cpu_us(observer->cgroup_dir, &job->sampled.terms.members, NULL);
        int64_t used_ms = MAX(cpu_us + job->lost_us, job->cpu_us) / 1000;
        int64_t safe_ms = (MIN(limit_ms, INT32_MAX) - used_ms) / observer->limits.cpus;

        job->next_cpu_check_ms = now_ms + MAX(safe_ms, CHECK_MIN_MS);
        if (used_ms >= limit_ms)
            breach(observer, job,
                   (struct limit_breach){LIMIT_CPU_TIME, false, limit_ms, used_ms, used_ms});
    }
    observer->limits.enforce_ms = MIN(observer->limits.enforce_ms, job->next_cpu_check_ms);
}

static void check_job(struct observer *observer, struct watched_job *job, int64_t now_ms)
{
    const struct limits *limits = &job->sampled.terms.limits;
    int64_t tasks = job->footprint.tasks, bytes = footprint_proven_bytes(job);

    if (limits->pids > 0 && tasks > limits->pids)
        breach(observer, job, (struct limit_breach){LIMIT_PIDS, false, limits->pids, tasks, tasks});
    else if (limits->memory_bytes > 0 && bytes > limits->memory_bytes)
        breach(observer, job,
               (struct limit_breach){LIMIT_MEMORY, false, limits->memory_bytes, bytes, bytes});
    else if (limits->cpu_time_ms > 0)
        check_cpu_time(observer, job, now_ms);
}

/* A job's memory grows only if it runs, and its tmpfs files only if sysinfo()'s sharedram moves. */
static bool may_have_changed(const struct observer *observer, struct watched_job *job,
                             bool in_doubt)
{
    struct sysinfo machine = {0};

    sysinfo(&machine);
    if (!in_doubt && (int64_t)machine.sharedram == job->pss_shmem)
        return false;
    int64_t cpu_us = members_cpu_us(observer->cgroup_dir, &job->sampled.terms.members, NULL);

    if (cpu_us == job->pss_cpu_us && (!in_doubt || job->footprint.pss_bytes > 0))
        return false;
    job->pss_shmem = (int64_t)machine.sharedram;
    job->pss_cpu_us = cpu_us;
    return true;
}

/* Copy-on-write adds to a job's memory and not to any process's RSS, so PSS is read repeatedly. */
static void request_pss_if_due(struct observer *observer, struct watched_job *job,
                               bool total_in_doubt, int64_t now_ms)
{
    struct footprint *footprint = &job->footprint;
    int64_t possible = footprint_possible_bytes(job);
    bool in_doubt = (total_in_doubt || is_past(job->sampled.terms.limits.memory_bytes, possible)) &&
                    possible != footprint->least_bytes;

    if (!in_doubt)
        footprint->pss_bytes = 0;
    if (!in_doubt && !job->stores_due)
        return;
    if (job->next_pss_ms > now_ms) {
        observer->limits.enforce_ms = MIN(observer->limits.enforce_ms, job->next_pss_ms);
        return;
    }
    job->stores_due = false;
    if (may_have_changed(observer, job, in_doubt)) {
        job->probes.wanted[PROBE_PSS] = true;
        job->pss_since_ms = now_ms;
        job->next_pss_ms = NEVER;
    } else if (in_doubt) {
        job->next_pss_ms = now_ms + PSS_PAUSE_MIN_MS;
        observer->limits.enforce_ms = MIN(observer->limits.enforce_ms, job->next_pss_ms);
    }
}

static int64_t tasks_of(const struct watched_job *job)
{
    return job->footprint.tasks;
}

/* The largest job of the caller that uses most: many small jobs cannot get another's killed. */
static struct watched_job *find_culprit(const struct observer *observer,
                                        int64_t (*use)(const struct watched_job *))
{
    struct watched_job *culprit = NULL;

    for (int64_t caller = 0, next, most = 0; caller != NEVER; caller = next) {
        struct watched_job *largest = NULL;
        int64_t sum = 0;

        next = NEVER;
        FOR_EACH_WATCHED_JOB (job, observer) {
            if (job->sampled.terms.caller > caller)
                next = MIN(next, job->sampled.terms.caller);
            if (job->sampled.terms.caller != caller || job->doomed)
                continue;
            sum += use(job);
            if (!largest || use(job) > use(largest))
                largest = job;
        }
        if (sum > most) {
            most = sum;
            culprit = largest;
        }
    }
    return culprit;
}

static void check_total(struct observer *observer, enum limit_kind kind, int64_t limit,
                        int64_t (*use)(const struct watched_job *))
{
    int64_t sum = sum_of(observer, use);

    for (struct watched_job *culprit;
         is_past(limit, sum) && (culprit = find_culprit(observer, use)); sum -= use(culprit)) {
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

static struct headroom find_headroom(const struct observer *observer)
{
    struct headroom headroom = {NEVER, NEVER};
    int64_t tasks = 0, bytes = 0;
    bool any = false;

    FOR_EACH_WATCHED_JOB (job, observer) {
        if (job->doomed)
            continue;
        narrow(&headroom, &job->sampled.terms.limits, job->footprint.tasks,
               footprint_memory_bytes(job));
        tasks += job->footprint.tasks;
        bytes += footprint_memory_bytes(job);
        any = true;
    }
    if (any)
        narrow(&headroom, &observer->limits.totals, tasks, bytes);
    return headroom;
}

static void note_gain(int64_t *level, int64_t now, int64_t *gained)
{
    *gained += MAX(now - *level, 0);
    *level = now;
}

/* The jobs' unmeasured tmpfs files and segments are at most the Shmem of /proc/meminfo. */
static void note_shmem(struct observer *observer, int64_t shmem_bytes)
{
    struct sampled_limits *limits = &observer->limits;
    bool was_near = limits->total_is_near;

    limits->total_is_near =
        is_past(limits->totals.memory_bytes, limits->possible_bytes + shmem_bytes);
    if (limits->total_is_near && !was_near) {
        observer->jobs_changed = true;
        FOR_EACH_WATCHED_JOB (job, observer) {
            job->stores_due = true;
        }
    }
}

bool sampled_limits_at_risk(struct observer *observer, int64_t now_ms)
{
    struct sampled_limits *limits = &observer->limits;
    char text[2048];

    if (limits->next_ms > now_ms)
        return false;
    struct headroom headroom = observer->jobs_changed ? find_headroom(observer) : limits->headroom;

    if (headroom.tasks != NEVER &&
        io_read_small(AT_FDCWD, "/proc/loadavg", text, sizeof text) > 0 && strchr(text, '/'))
        note_gain(&limits->host_tasks, strtoll(strchr(text, '/') + 1, NULL, 10),
                  &limits->tasks_gained);
    if (headroom.bytes != NEVER &&
        io_read_small(AT_FDCWD, "/proc/meminfo", text, sizeof text) > 0) {
        int64_t shmem_bytes = io_keyed_number(text, "Shmem") * KIB;

        note_gain(&limits->host_bytes, io_keyed_number(text, "AnonPages") * KIB + shmem_bytes,
                  &limits->bytes_gained);
        note_shmem(observer, shmem_bytes);
    }
    limits->next_ms = NEVER;
    return limits->tasks_gained > headroom.tasks || limits->bytes_gained > headroom.bytes;
}

void sampled_limits_enforce(struct observer *observer, int64_t now_ms)
{
    struct sampled_limits *limits = &observer->limits;
    int64_t total = limits->totals.memory_bytes;

    limits->enforce_ms = NEVER;
    FOR_EACH_WATCHED_JOB (job, observer) {
        if (!job->doomed)
            check_job(observer, job, now_ms);
    }
    check_total(observer, LIMIT_PIDS, limits->totals.pids, tasks_of);
    check_total(observer, LIMIT_MEMORY, total,
                limits->total_spares_swap ? proven_resident_bytes : footprint_proven_bytes);
    limits->possible_bytes = sum_of(observer, footprint_possible_bytes);
    bool total_in_doubt = is_past(total, limits->possible_bytes);

    FOR_EACH_WATCHED_JOB (job, observer) {
        if (!job->doomed)
            request_pss_if_due(observer, job, total_in_doubt, now_ms);
    }
    limits->headroom = find_headroom(observer);
}

void sampled_limits_pace(struct sampled_limits *limits, int64_t now_ms)
{
    struct headroom headroom = limits->headroom;
    int64_t safe_ms = MIN((headroom.tasks - limits->tasks_gained) / GROWTH_TASKS_PER_MS,
                          (headroom.bytes - limits->bytes_gained) / GROWTH_BYTES_PER_MS);

    limits->next_ms = MIN(limits->next_ms, limits->enforce_ms);
    /* With room to spare, the check shares the wake-up of a round of samples. */
    if (headroom.tasks != NEVER || headroom.bytes != NEVER)
        limits->next_ms = MIN(limits->next_ms, now_ms + MIN(MAX(safe_ms, CHECK_MIN_MS),
                                                            CHECK_MAX_MS - now_ms % CHECK_MAX_MS));
}
