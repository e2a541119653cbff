/* A job's threads and processes from one sample to the next, and what changed. No system calls. */
#pragma once

#include "bpf/sampler.h"
#include "executor/observer/diagnosis/diagnosis.h"

struct descriptor_snapshot;

struct thread {
    struct thread_history history;
    enum task_state state;
    bool woken; /* it has run again since it was first seen */
    int64_t run_ns, wait_ns, sleeps;
    struct io_counters io;
    int64_t read_bytes; /* since the last sample */
};

struct memory {
    int64_t private_bytes, shared_bytes;
};

struct process {
    int32_t pid;
    int64_t born_ms;
    size_t first_thread, thread_count;
    /* It has outlived its start-up, so it is not one of a loop's throwaway children. */
    bool settled;
    struct io_counters gone;      /* as in the task record */
    struct io_counters own;       /* what its threads did since the last sample */
    int64_t reaped_written_bytes; /* what the children that it reaped since then wrote */
    struct memory peak;
    struct memory grown;                  /* how far the peak has risen since the last sample */
    struct descriptor_snapshot *snapshot; /* NULL until one is taken; freed with the table */
};

/* A zeroed struct is an empty table. */
struct task_table {
    int64_t taken_ms;
    struct thread *threads; /* ordered by process */
    struct process *processes;
    size_t thread_count, process_count;
    struct io_counters total;
};

struct task_changes {
    bool ran;       /* some thread ran, started or exited */
    bool runnable;  /* some thread is runnable now */
    bool held;      /* some thread was in the run queue throughout, or in disk I/O that completes */
    int64_t run_us; /* of the threads that are left */
    int64_t starved_us, latency_us;
    struct io_counters io; /* of the whole job, with processes that have come and gone */
};

/* `records` are ordered by process and thread. A process settles at the age of `settle_ms`. */
void task_table_update(struct task_table *table, const struct task_record *records, size_t count,
                       int64_t now_ms, int64_t settle_ms, struct task_changes *change);
/* True if some thread has now not run for `sleep_ms`, and at `before_ms` had. */
bool task_table_has_new_sleeper(const struct task_table *table, int64_t before_ms,
                                int64_t sleep_ms);
/* True if one of its threads ran since the sample before the table's. */
bool process_has_run(const struct task_table *table, const struct process *process);
void task_table_free(struct task_table *table);

/* Adds `plus` - `minus` to `sum`. `minus` may be NULL. */
void io_counters_add(struct io_counters *sum, const struct io_counters *plus,
                     const struct io_counters *minus);
