/* Tells data that a job moved from the noise of waiting. No system calls. */
#pragma once

#include "executor/observer/descriptor_snapshot.h"

#define STEADY_READ_BYTES_PER_SECOND 4096
#define POSITIONED_READ_MIN_BYTES 128
#define IDLE_DIRTY_BYTES_PER_SECOND 3072
#define IDLE_DIRTY_MAX_BYTES (128 * KIB)
#define IDLE_GROWTH_BYTES_PER_SECOND (256 * KIB)
#define IDLE_GROWTH_MAX_BYTES (4 * MIB)
#define FETCH_STREAK 3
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
