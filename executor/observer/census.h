/* A job's threads and processes from one sample to the next, and what changed. No system calls. */
#pragma once

#include "bpf/sampler.h"
#include "executor/observer/diagnosis/diagnosis.h"

struct holdings;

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
    struct memory grown;       /* how far the peak has risen since the last sample */
    struct holdings *holdings; /* NULL until its descriptors are looked at; freed with it */
};

/* A zeroed struct is a census that has yet to be taken. */
struct census {
    int64_t taken_ms;
    struct thread *threads; /* ordered by process */
    struct process *processes;
    size_t thread_count, process_count;
    struct io_counters total;
};

struct census_change {
    bool ran;      /* anything at all, or it came or went */
    bool runnable; /* some thread is, now */
    bool held;     /* some thread was queued throughout, or in disk I/O that moves */
    int64_t starved_us, latency_us;
    struct io_counters io; /* of the whole job, with processes that have come and gone */
};

/* `records` are ordered by process and thread. A process settles at the age of `settle_ms`. */
void census_update(struct census *census, const struct task_record *records, size_t count,
                   int64_t now_ms, int64_t settle_ms, struct census_change *change);
void census_free(struct census *census);

/* Adds `plus` - `minus` to `sum`. `minus` may be NULL. */
void io_counters_add(struct io_counters *sum, const struct io_counters *plus,
                     const struct io_counters *minus);
