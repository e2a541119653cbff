/*
 * Tells data that a job moved from the noise of waiting. No system calls.
 *
 * eBPF sees where a write went on ext4 and tmpfs and, from Linux 6.13, on XFS, Btrfs and overlayfs.
 * Before 6.13 that takes ftrace, and does not work in a container. Otherwise writes are set against
 * the job's output, so a loop that writes to /dev/null or through a pipeline stays alive.
 */
#pragma once

#include "executor/observer/descriptor_snapshot.h"

/* More than polling a status file reads. It applies only where no file position advances. */
#define STEADY_READ_BYTES_PER_SECOND 4096
/* For each pread(), which moves no position. SQLite reads less each time that it retries a lock. */
#define POSITIONED_READ_MIN_BYTES 128
/* More are writes through a mapping. A hung JVM dirties up to 32 KiB after each writeback. */
#define IDLE_DIRTY_BYTES_PER_SECOND 3072
#define IDLE_DIRTY_MAX_BYTES (128 * KIB)
/* A polling loop's garbage makes its heap grow more slowly. Shared memory has no such allowance. */
#define IDLE_GROWTH_BYTES_PER_SECOND (256 * KIB)
#define IDLE_GROWTH_MAX_BYTES (4 * MIB)
/* Samples with reads from storage. A polling loop's libraries are fetched again after eviction. */
#define FETCH_STREAK 3
/* Data that moves this fast is news without a closer look. */
#define BULK_BYTES_PER_SECOND (256 * KIB)

/* What is known of the time since the last sample, besides the task table. */
struct flow_evidence {
    struct io_counters io;
    int64_t span_ms, window_ms;
    bool fresh_snapshots;  /* the descriptor snapshots were taken for this sample */
    bool writes_seen;      /* eBPF would have reported any write to a file */
    bool searches_folders; /* a write to a file will be found by its time stamp (folders.h) */
    int64_t net_bytes;
};

/* What is carried from one sample to the next. It starts zeroed. */
struct flow_memory {
    int64_t dirty_allowance_bytes, growth_allowance_bytes;
    unsigned fetch_streak;
};

/* Sets `moved`, `bulk`, `grew`, `unsure_bytes` and `unsure_is_faint`. */
void flow_judge(const struct task_table *table, const struct flow_evidence *evidence,
                struct flow_memory *memory, struct activity *activity);
