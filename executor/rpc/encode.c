#include "executor/rpc/encode.h"

#include <stdio.h>

#include "executor/job/clean.h"
#include "executor/rpc/encode_output.h"
#include "lib/jsonwrite.h"

const char *const stream_names[] = {[STREAM_STDOUT] = "stdout", [STREAM_STDERR] = "stderr", NULL};

static void put_names(struct buffer *out, const struct job_record *record)
{
    json_put_string(out, "id", record->id);
    json_put_string(out, "tool", record->tool);
    json_put_string(out, "profile", record->profile);
}

static void put_diagnosis(struct buffer *out, const struct diagnosis *diagnosis)
{
    if (!diagnosis) {
        json_put_null(out, "diagnosis");
        return;
    }
    json_put_object(out, "diagnosis");
    json_put_string(out, "kind", diagnosis->kind);
    json_put_string(out, "summary", diagnosis->summary);
    json_put_array(out, "processes");
    for (size_t i = 0; i < diagnosis->process_count; i++) {
        const struct diagnosis_process *process = &diagnosis->processes[i];

        json_put_object(out, NULL);
        json_put_int(out, "pid", process->pid);
        json_put_positive(out, "parent", process->parent);
        json_put_string(out, "command", process->command);
        json_put_string(out, "waits_for", process->waits_for);
        json_end_object(out);
    }
    json_end_array(out);
    json_end_object(out);
}

static void put_cpus(struct buffer *out, int64_t millis)
{
    char number[32];
    int length = snprintf(number, sizeof(number), "%.15g", (double)millis / 1000);

    if (millis)
        json_put_raw(out, "cpus", number, (size_t)length);
    else
        json_put_null(out, "cpus");
}

static void put_limits(struct buffer *out, const struct job_record *record)
{
    static const struct job_spec nothing;
    const struct job_spec *spec = record->spec ? record->spec : &nothing;

    json_put_object(out, "limits");
    json_put_positive(out, "timeout_ms", record->timeout_ms);
    json_put_positive(out, "stall_ms", spec->deadlines.stall_ms);
    json_put_positive(out, "cap_ms", spec->deadlines.cap_ms);
    json_put_int(out, "extensions", record->extensions);
    json_put_positive(out, "memory", spec->limits.memory_bytes);
    json_put_positive(out, "pids", spec->limits.pids);
    put_cpus(out, spec->limits.cpu_millis);
    json_put_positive(out, "cpu_time_ms", spec->limits.cpu_time_ms);
    json_put_string(out, "enforced_by", record->enforced_by);
    json_put_array(out, "clamped");
    for (size_t i = 0; i < spec->clamped.count; i++)
        json_put_string(out, NULL, spec->clamped.items[i]);
    for (size_t i = 0; i < record->clamped.count; i++)
        json_put_string(out, NULL, record->clamped.items[i]);
    json_end_array(out);
    json_end_object(out);
}

static void put_error(struct buffer *out, const struct job_record *record)
{
    const char *message = buffer_message(&record->message);

    if (record->reason == REASON_EXITED && !*message) {
        json_put_null(out, "error");
        return;
    }
    json_put_object(out, "error");
    json_put_string(out, "message", message);
    json_end_object(out);
}

static void put_leftovers(struct buffer *out, const struct job_record *record)
{
    json_put_array(out, "leftovers");
    for (size_t i = 0; i < record->leftover_count; i++) {
        json_put_object(out, NULL);
        json_put_int(out, "pid", record->leftovers[i].pid);
        json_put_string(out, "command", record->leftovers[i].command);
        json_end_object(out);
    }
    json_end_array(out);
}

void encode_result(struct buffer *out, struct connection *to, struct job *job, unsigned delivered)
{
    const struct job_record *record = job_record(job);

    put_names(out, record);
    record_put_outcome(out, record);
    if (to)
        encode_output(to, job, delivered);
    put_error(out, record);
    put_diagnosis(out, record->diagnosis);
    put_leftovers(out, record);
    record_put_usage(out, record, &record->usage);
    put_limits(out, record);
    json_put_object(out, "isolation");
    record_put_confinement(out, record);
    json_put_string(out, "sampler", record->sampler);
    json_end_object(out);
    job_collect(job);
}

static void put_progress(struct buffer *out, const struct job *job)
{
    const struct job_record *record = job_record(job);
    struct job_progress progress = job_progress(job);

    json_put_int(out, "quiet_ms", progress.watch.quiet_ms);
    json_put_bool(out, "stalled", progress.stalled);
    json_put_bool(out, "timeout_near", record->timeout_near);
    put_diagnosis(out, record->diagnosis ? record->diagnosis : progress.watch.diagnosis);
    json_put_string(out, "suspect", progress.watch.suspect);
    json_put_object(out, "output");
    for (int i = 0; i < STREAM_COUNT; i++)
        json_put_int(out, stream_names[i], (int64_t)job_output(job, i)->total);
    json_end_object(out);
    record_put_usage(out, record, &progress.usage);
    json_put_object(out, "activity");
    json_put_int(out, "io_bytes", progress.watch.io_bytes);
    json_put_int(out, "net_bytes", progress.watch.net_bytes);
    json_put_int(out, "memory", progress.watch.memory_bytes);
    json_put_int(out, "tasks", progress.watch.tasks);
    json_end_object(out);
}

void encode_status(struct buffer *out, struct connection *to, struct job *job)
{
    const struct job_record *record = job_record(job);
    bool done = record->state == STATE_DONE;

    put_names(out, record);
    json_put_string(out, "state", job_state_names[record->state]);
    json_put_int(out, "uid", record->uid);
    json_put_string(out, "command", record->command);
    json_put_string(out, "workspace", record->workspace);
    json_put_string(out, "sandbox", record->sandbox);
    json_put_bool(out, "detached", record->detached);
    json_put_bool(out, "pty", record->spec && record->spec->pty);
    json_put_string(out, "reason", done ? reason_names[record->reason] : NULL);
    put_progress(out, job);
    put_limits(out, record);
    if (!done || !to) {
        json_put_null(out, "result");
        return;
    }
    json_put_object(out, "result");
    encode_result(out, to, job, 0);
    json_end_object(out);
}

void chunk_read(struct chunk *chunk, const struct job *job, int stream, uint64_t offset,
                size_t max_bytes)
{
    *chunk = (struct chunk){.stream = stream};
    chunk->offset = capture_read(job_output(job, stream), offset, max_bytes,
                                 job_record(job)->state == STATE_DONE, &chunk->bytes);
    chunk->dropped = chunk->offset - MIN(offset, chunk->offset);
}

void encode_chunk(struct buffer *out, const struct job *job, const struct chunk *chunk)
{
    CLEANUP_BUFFER struct buffer text = {0};
    uint64_t next = chunk->offset + chunk->bytes.length;

    clean_append(&text, chunk->bytes.data, chunk->bytes.length);
    json_put_string(out, "id", job_record(job)->id);
    json_put_string(out, "stream", stream_names[chunk->stream]);
    json_put_int(out, "offset", (int64_t)chunk->offset);
    json_put_int(out, "next_offset", (int64_t)next);
    json_put_int(out, "dropped", (int64_t)chunk->dropped);
    json_put_bytes(out, chunk->bytes.data, chunk->bytes.length);
    json_put_text(out, "text", text.data, text.length);
    json_put_bool(out, "eof",
                  job_record(job)->state == STATE_DONE &&
                      next == job_output(job, chunk->stream)->total);
    out->failed |= text.failed || chunk->bytes.failed;
}
