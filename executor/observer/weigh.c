/*
 * The errand that measures what a job keeps in memory outside its processes. If it may then be past
 * a limit, its page tables are walked too, to count each page once.
 */
#include <linux/kcmp.h>
#include <sys/syscall.h>

#include "executor/observer/diagnosis/procfs.h"
#include "executor/observer/observer.h"
#include "executor/observer/shmem.h"

#define WEIGHING_PATIENCE_MS 30000
#define WEIGHING_PAUSE_MAX_MS 2000
#define WEIGHING_PAUSE_FACTOR 10 /* times what the last one took */

struct weight {
    struct ledger ledger;
    int64_t stored_bytes;
    int64_t bytes; /* of everything; 0 if the page tables were not walked */
};

/* Between vfork() and exec, a child's memory is its parent's. */
static bool borrows_memory(pid_t pid)
{
    CLEANUP_BUFFER struct buffer status = {0};
    pid_t parent = (pid_t)io_keyed_number(proc_status(pid, &status), "PPid");

    return syscall(SYS_kcmp, pid, parent, KCMP_VM, 0, 0) == 0;
}

static int64_t bytes_at(const char *rollup, const char *key)
{
    return strtoll(proc_field(rollup, key), NULL, 10) * KIB;
}

/*
 * The process's share of the anonymous, shared and swapped pages that it maps, less those in the
 * stores and in open memfds. Its share of the stores that it can write is added to `*in_stores`.
 */
static int64_t share_of(pid_t pid, const struct stores *stores, const struct shmem_files *open,
                        int64_t *in_stores)
{
    char rollup[2048];

    if (borrows_memory(pid) || proc_read(pid, rollup, sizeof rollup, "smaps_rollup") < 0)
        return 0;
    int64_t shared = bytes_at(rollup, "Pss_Shmem");

    if (shared > 0 && stores->bytes + open->memfd_bytes > 0) {
        struct shmem_mapped mapped = shmem_find_mapped(pid, stores, open);

        *in_stores += mapped.writable_store_bytes;
        shared = MAX(shared - mapped.writable_store_bytes - mapped.other_bytes, 0);
    }
    return bytes_at(rollup, "Pss_Anon") + bytes_at(rollup, "SwapPss") + shared;
}

static int64_t walk(const struct buffer *pids, const struct stores *stores,
                    const struct shmem_files *open, const struct ledger *ledger)
{
    int64_t bytes = open->memfd_bytes, in_stores = 0;

    for (size_t i = 0; i < pids->length / sizeof(pid_t); i++)
        bytes += share_of(((const pid_t *)pids->data)[i], stores, open, &in_stores);
    return bytes + MAX(ledger->own_bytes, ledger_newer_part(ledger, in_stores));
}

/* A process whose main thread has exited shows its memory and files only through another. */
static pid_t living_thread(pid_t pid)
{
    DIR *threads = proc_state(pid) == 'Z' ? proc_list(pid, "task") : NULL;
    pid_t tid = -1;

    while (threads && (tid = proc_next(threads)) == pid)
        continue;
    if (threads)
        closedir(threads);
    return tid > 0 ? tid : pid;
}

static int weigh_once(const struct observer *observer, const struct subject *subject,
                      struct weight *weight)
{
    const struct watch_terms *terms = &subject->job.terms;
    struct ledger *ledger = &weight->ledger;
    CLEANUP_BUFFER struct buffer pids = {0};
    struct shmem_files open;
    struct stores stores;

    if (sampled_job_pids(observer->cgroup_dir, &subject->job, &pids) < 0)
        return -ESRCH;
    for (size_t i = 0; i < pids.length / sizeof(pid_t); i++)
        ((pid_t *)pids.data)[i] = living_thread(((pid_t *)pids.data)[i]);
    if (stores_read(observer->cgroup_dir, terms->cgroup_name, &pids, terms->alone, &stores) == 0)
        ledger_enter(ledger, &stores);
    shmem_find_open(&pids, &stores, &open);
    /* Beside a busy neighbour, this is all that is known to be the job's. */
    ledger->own_bytes = MAX(ledger->own_bytes, ledger_newer_part(ledger, open.written_bytes));
    weight->stored_bytes = ledger->own_bytes + open.memfd_bytes;
    if (guard_is_in_doubt(observer, subject, weight->stored_bytes))
        weight->bytes = MAX(walk(&pids, &stores, &open, ledger), 1);
    buffer_free(&open.files);
    return 0;
}

/* Memory moves while it is read, so one reading can count a page twice. Take the lesser of two. */
static int weigh(const struct observer *observer, struct subject *subject, struct buffer *answer)
{
    struct weight weight = {.ledger = subject->ledger};
    int status = weigh_once(observer, subject, &weight);
    int64_t first = weight.bytes;

    if (status == 0 && first > subject->job.terms.limits.memory_bytes) {
        weight.bytes = 0;
        status = weigh_once(observer, subject, &weight);
        weight.bytes = MIN(weight.bytes, first);
    }
    buffer_append(answer, &weight, sizeof weight);
    return status;
}

static void weighed(struct observer *observer, struct subject *subject, struct errand_answer answer)
{
    struct footprint *footprint = &subject->footprint;
    int64_t now_ms = clock_now_ms();
    int64_t pause_ms = WEIGHING_PAUSE_FACTOR * (now_ms - subject->weighing_since_ms);

    if (answer.status < 0) {
        /* A job does not escape its limit by being impossible to weigh. */
        footprint->weighed_bytes = guard_possible_bytes(subject);
    } else {
        const struct weight *weight = (const struct weight *)answer.data;

        subject->ledger = weight->ledger;
        footprint->stored_bytes = weight->stored_bytes;
        footprint->weighed_bytes = weight->bytes;
    }
    guard_note_peak(observer, subject);
    if (footprint->weighed_bytes > 0)
        pause_ms = MAX(pause_ms, WEIGHING_PAUSE_MIN_MS);
    subject->next_weighing_ms = now_ms + MIN(pause_ms, WEIGHING_PAUSE_MAX_MS);
}

const struct errand_calls weigh_errand = {WEIGHING_PATIENCE_MS, weigh, weighed};
