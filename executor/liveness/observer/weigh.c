/* The errand that walks a job's page tables, to count once the pages that its processes share. */
#include <linux/kcmp.h>
#include <sys/syscall.h>

#include "executor/liveness/diagnosis/procfs.h"
#include "executor/liveness/observer/observer.h"

#define WEIGHING_PATIENCE_MS 30000
#define WEIGHING_PAUSE_MIN_MS 100
#define WEIGHING_PAUSE_MAX_MS 2000
#define WEIGHING_PAUSE_FACTOR 10 /* times what the last one took */

/* Between vfork() and exec, a child's memory is its parent's. */
static bool borrows_memory(pid_t pid)
{
    CLEANUP_BUFFER struct buffer status = {0};
    pid_t parent = (pid_t)io_keyed_number(proc_status(pid, &status), "PPid");

    return syscall(SYS_kcmp, pid, parent, KCMP_VM, 0, 0) == 0;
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
static int weigh(const struct observer *observer, struct subject *subject, struct buffer *answer)
{
    int64_t first = weigh_once(observer, subject);
    int64_t limit = subject->job.terms.limits.memory_bytes;
    int64_t second = first > limit ? weigh_once(observer, subject) : first;
    int64_t bytes = MIN(first, second);

    buffer_append(answer, &bytes, sizeof bytes);
    return bytes < 0 ? -ESRCH : 0;
}

static void weighed(struct observer *observer, struct subject *subject, struct errand_answer answer)
{
    struct footprint *footprint = &subject->footprint;
    int64_t now_ms = clock_now_ms();
    int64_t pause_ms = WEIGHING_PAUSE_FACTOR * (now_ms - subject->weighing_since_ms);

    (void)observer;
    /* A job does not escape its limit by being impossible to weigh. */
    footprint->weighed_bytes =
        answer.status < 0 ? footprint->most_bytes : MAX(*(const int64_t *)answer.data, 1);
    footprint->peak_bytes = MAX(footprint->peak_bytes, guard_proven_bytes(subject));
    subject->next_weighing_ms =
        now_ms + MIN(MAX(pause_ms, WEIGHING_PAUSE_MIN_MS), WEIGHING_PAUSE_MAX_MS);
}

const struct errand_calls weigh_errand = {WEIGHING_PATIENCE_MS, weigh, weighed};
