#include "executor/observer/flow.h"

/* Even an idle program reads from storage now and then, when its pages have been evicted. */
static bool keeps_fetching(const struct flow_evidence *evidence, struct flow_memory *memory)
{
    memory->fetch_streak = evidence->io.fetched_bytes > 0 ? memory->fetch_streak + 1 : 0;
    return memory->fetch_streak >= FETCH_STREAK;
}

/* Noise that comes in bursts gets an allowance, which builds up for half a window at most. */
static bool overdraws(int64_t *allowance_bytes, int64_t bytes, int64_t bytes_per_second,
                      int64_t max_bytes, const struct flow_evidence *evidence)
{
    int64_t most = MIN(evidence->window_ms / 2 * bytes_per_second / 1000, max_bytes);
    int64_t earned = evidence->span_ms * bytes_per_second / 1000;
    int64_t left = MIN(*allowance_bytes + earned, most) - MAX(bytes, 0);

    *allowance_bytes = MAX(left, 0);
    return left < 0;
}

/*
 * A wake-up writes 8 bytes to an eventfd, or 1 to a self-pipe. If short writes to a file could be
 * among them, the byte count must match the number of write() calls exactly.
 */
static bool only_wakes_itself(const struct process *process, bool writes_seen)
{
    int64_t bytes = process->own.written_bytes, calls = process->own.write_calls;

    if (!process->snapshot || !process->snapshot->waker)
        return false;
    if (writes_seen)
        return bytes <= calls * WAKEUP_MAX_BYTES;
    return bytes == calls * WAKEUP_MAX_BYTES || bytes == calls;
}

struct flow {
    int64_t written_bytes;  /* less wake-ups */
    int64_t captured_bytes; /* written by a child and read by its parent, as in $(...) */
    int64_t socket_bytes;   /* written by processes that hold a socket */
    int64_t read_bytes;     /* by settled processes, less wake-ups and what they captured */
    int64_t grown_bytes;    /* of the private memory of settled processes */
    bool inner_pipe_read, advanced;
};

static void add_process(const struct process *process, const struct flow_evidence *evidence,
                        struct flow *flow)
{
    const struct descriptor_snapshot *snapshot = process->snapshot;
    int64_t captured = MIN(process->own.read_bytes, process->reaped_written_bytes);
    int64_t read_bytes = process->own.read_bytes - captured;

    if (only_wakes_itself(process, evidence->writes_seen)) {
        flow->written_bytes -= process->own.written_bytes;
        read_bytes -= process->own.written_bytes;
    } else if (snapshot && snapshot->socket) {
        flow->socket_bytes += process->own.written_bytes;
    }
    flow->captured_bytes += captured;
    if (process->settled) {
        flow->read_bytes += MAX(read_bytes, 0);
        flow->grown_bytes += process->grown.private_bytes;
        /* No I/O counter shows a mapped file on tmpfs being filled. */
        flow->advanced |= process->grown.shared_bytes > 0;
    }
    if (snapshot) {
        flow->advanced |= snapshot->still_file && process->settled && read_bytes > 0 &&
                          read_bytes >= process->own.read_calls * POSITIONED_READ_MIN_BYTES;
        flow->inner_pipe_read |= snapshot->inner_pipe && read_bytes > 0;
        flow->advanced |= snapshot->advanced && evidence->fresh_snapshots;
    }
}

void flow_judge(const struct task_table *table, const struct flow_evidence *evidence,
                struct flow_memory *memory, struct activity *activity)
{
    struct flow flow = {.written_bytes = evidence->io.written_bytes};

    for (size_t i = 0; i < table->process_count; i++)
        add_process(&table->processes[i], evidence, &flow);

    activity->moved |= keeps_fetching(evidence, memory);
    /* A hung runtime dirties its mapped statistics again after each writeback. */
    activity->moved |= overdraws(&memory->dirty_allowance_bytes, evidence->io.dirtied_bytes,
                                 IDLE_DIRTY_BYTES_PER_SECOND, IDLE_DIRTY_MAX_BYTES, evidence);
    /* A polling loop's garbage makes its heap grow too, but slowly. */
    activity->grew = overdraws(&memory->growth_allowance_bytes, flow.grown_bytes,
                               IDLE_GROWTH_BYTES_PER_SECOND, IDLE_GROWTH_MAX_BYTES, evidence);
    activity->moved |= flow.advanced || (flow.inner_pipe_read && flow.written_bytes > 0) ||
                       flow.read_bytes >= evidence->span_ms * STEADY_READ_BYTES_PER_SECOND / 1000;
    activity->bulk =
        activity->moved && flow.read_bytes + MAX(flow.written_bytes, evidence->io.dirtied_bytes) +
                                   evidence->net_bytes >=
                               evidence->span_ms * BULK_BYTES_PER_SECOND / 1000;
    activity->unsure_bytes = evidence->writes_seen
                                 ? flow.socket_bytes
                                 : MAX(flow.written_bytes - flow.captured_bytes, 0);
    activity->unsure_is_faint =
        evidence->searches_folders &&
        flow.written_bytes < evidence->span_ms * STEADY_READ_BYTES_PER_SECOND / 1000;
}
