/*
 * The probe that measures a job's tmpfs files, memfds and System V segments. If the job may then be
 * past a limit, it also reads each process's proportional set size (PSS), to count each page once.
 */
#include <linux/kcmp.h>
#include <sys/syscall.h>

#include "executor/observer/diagnosis/procfs.h"
#include "executor/observer/observer.h"
#include "executor/observer/shmem.h"

#define PSS_TIMEOUT_MS 30000
#define PSS_PAUSE_MAX_MS 2000
#define PSS_PAUSE_FACTOR 10 /* times what the last one took */

struct pss_reading {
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
    CLEANUP_DIR DIR *threads = proc_state(pid) == 'Z' ? proc_list(pid, "task") : NULL;
    pid_t tid;

    while ((tid = proc_next(threads)) == pid)
        continue;
    return tid > 0 ? tid : pid;
}

static int read_once(const struct observer *observer, const struct watched_job *job,
                     struct pss_reading *reading)
{
    const struct watch_terms *terms = &job->sampled.terms;
    const struct stores_reader reader = {observer->cgroup_dir, &terms->members, true};
    struct ledger *ledger = &reading->ledger;
    CLEANUP_BUFFER struct buffer pids = {0};
    struct shmem_files open;
    struct stores stores;

    if (members_pids(observer->cgroup_dir, &terms->members, &pids) < 0)
        return -ESRCH;
    for (size_t i = 0; i < pids.length / sizeof(pid_t); i++)
        ((pid_t *)pids.data)[i] = living_thread(((pid_t *)pids.data)[i]);
    if (stores_read(&reader, &pids, terms->alone, &stores) == 0)
        ledger_enter(ledger, &stores);
    shmem_find_open(&pids, &stores, &open);
    /*
     * If another job of the sandbox is busy, only the files open for writing are surely this one's.
     */
    ledger->own_bytes = MAX(ledger->own_bytes, ledger_newer_part(ledger, open.written_bytes));
    reading->stored_bytes = ledger->own_bytes + open.memfd_bytes;
    if (sampled_limits_in_doubt(observer, job, reading->stored_bytes))
        reading->bytes = MAX(walk(&pids, &stores, &open, ledger), 1);
    buffer_free(&open.files);
    return 0;
}

/* Memory moves while it is read, so one reading can count a page twice. Take the lesser of two. */
static int read_pss(const struct observer *observer, struct watched_job *job, struct buffer *answer)
{
    struct pss_reading reading = {.ledger = job->ledger};
    int status = read_once(observer, job, &reading);
    int64_t first = reading.bytes;

    if (status == 0 && first > job->sampled.terms.limits.memory_bytes) {
        reading.bytes = 0;
        status = read_once(observer, job, &reading);
        reading.bytes = MIN(reading.bytes, first);
    }
    buffer_append(answer, &reading, sizeof reading);
    return status;
}

static void take_reading(struct observer *observer, struct watched_job *job,
                         struct probe_answer answer)
{
    struct footprint *footprint = &job->footprint;
    int64_t now_ms = clock_now_ms();
    int64_t pause_ms = PSS_PAUSE_FACTOR * (now_ms - job->pss_since_ms);

    if (answer.status < 0) {
        /* A job must not escape its limit by blocking the read of smaps_rollup. */
        footprint->pss_bytes = footprint_possible_bytes(job);
    } else {
        const struct pss_reading *reading = (const struct pss_reading *)answer.data;

        job->ledger = reading->ledger;
        footprint->stored_bytes = reading->stored_bytes;
        footprint->pss_bytes = reading->bytes;
    }
    footprint_note_peak(observer, job);
    if (footprint->pss_bytes > 0)
        pause_ms = MAX(pause_ms, PSS_PAUSE_MIN_MS);
    job->next_pss_ms = now_ms + MIN(pause_ms, PSS_PAUSE_MAX_MS);
}

const struct probe_calls pss_probe = {PSS_TIMEOUT_MS, read_pss, take_reading};
