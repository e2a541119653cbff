#include "executor/session/rpc/encode.h"

#include <stdio.h>
#include <string.h>

#include "executor/session/clean.h"
#include "executor/session/digest.h"
#include "executor/session/progress.h"
#include "executor/session/spool.h"
#include "lib/jsonscan.h"
#include "lib/jsonwrite.h"
#include "lib/text.h"
#include "lib/units.h"

static void put_names(struct buffer *out, const struct job_record *record)
{
    json_put_string(out, "id", record->id);
    json_put_string(out, "tool", record->tool);
    json_put_string(out, "profile", record->profile);
    json_put_string(out, "workspace", record->workspace);
}

/* Only the session has seen the job's output, so the monitor's words lack the prompt. */
static void add_prompt(const struct job *job, struct job_record *record, struct arena *arena)
{
    const char *summary = record->diagnosis.summary, *quoted;
    CLEANUP_BUFFER struct buffer text = {0};

    if (!job->prompt[0] || !summary || strcmp(record->diagnosis.kind, "input") != 0)
        return;
    buffer_printf(&text, "%s, after the prompt \"", summary);
    text_append_printable(&text, job->prompt, strlen(job->prompt));
    buffer_append_byte(&text, '"');
    record->diagnosis.summary = arena_string(arena, text.data);
    quoted = record->message ? strstr(record->message, summary) : NULL;
    if (quoted)
        record->message = arena_printf(arena, "%.*s%s%s", (int)(quoted - record->message),
                                       record->message, text.data, quoted + strlen(summary));
}

/* The monitor's record, with what the session knows better. */
static struct job_record describe(const struct job *job, struct arena *arena)
{
    struct job_record record = job->record;

    progress_describe(job, &record, arena);
    add_prompt(job, &record, arena);
    if (job->cut_short)
        record.message = arena_printf(
            arena,
            "%s%sThe end of its output may be missing: a process sleeps while it holds the lock of "
            "one of its pipes, or the disk does not answer.",
            record.message,
            !*record.message                                    ? ""
            : record.message[strlen(record.message) - 1] == '.' ? " "
                                                                : ". ");
    return record;
}

static void put_list(struct buffer *out, const char *key, const char *json)
{
    json_put_raw(out, key, json ?: "[]", strlen(json ?: "[]"));
}

static void put_reach(struct buffer *out, const struct job_record *record)
{
    put_list(out, "blocked", record->blocked);
    json_put_int(out, "blocked_omitted", record->blocked_omitted);
    put_list(out, "published", record->published);
}

static void put_diagnosis(struct buffer *out, const struct diagnosis_text *diagnosis)
{
    if (!diagnosis->kind) {
        json_put_null(out, "diagnosis");
        return;
    }
    json_put_object(out, "diagnosis");
    json_put_string(out, "kind", diagnosis->kind);
    json_put_string(out, "summary", diagnosis->summary);
    json_put_string(out, "stacks", diagnosis->stacks);
    put_list(out, "processes", diagnosis->processes);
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

/* How much of each stream a result has room for. */
static int64_t raw_limit(const struct job *job)
{
    int64_t limit = MIN(job->record.max_output_bytes, job->session->setup.max_output_bytes);

    return job->batch_share_bytes ? MIN(limit, job->batch_share_bytes) : limit;
}

static void put_less_kept(struct buffer *out, const struct job *job, int stream)
{
    const struct capture *capture = &job->streams[stream].capture;
    int64_t kept = MIN(raw_limit(job), (int64_t)capture->limit);
    struct error note;

    if (!job->shelf || capture->total <= (uint64_t)kept || kept >= job->record.max_output_bytes)
        return;
    error_set(&note, 0, "max_output %s was clamped to %s for %s, %s",
              units_size(job->record.max_output_bytes).text, units_size(kept).text,
              stream_names[stream],
              kept == job->batch_share_bytes ? "this item's share of the batch"
                                             : "as no more of it could be kept");
    json_put_string(out, NULL, note.message);
}

static void put_limits(struct buffer *out, const struct job *job)
{
    const struct job_record *record = &job->record;

    json_put_object(out, "limits");
    json_put_positive(out, "timeout_ms", record->timeout_ms);
    json_put_positive(out, "stall_ms", record->stall_ms);
    json_put_positive(out, "cap_ms", record->cap_ms);
    json_put_int(out, "extensions", record->extensions);
    json_put_positive(out, "memory", record->memory_bytes);
    json_put_positive(out, "pids", record->pids);
    put_cpus(out, record->cpu_millis);
    json_put_positive(out, "cpu_time_ms", record->cpu_time_ms);
    json_put_string(out, "enforced_by", record->enforced_by);
    json_put_array(out, "clamped");
    for (size_t i = 0; i < record->clamped.count; i++)
        json_put_string(out, NULL, record->clamped.items[i]);
    for (int i = 0; i < STREAM_COUNT; i++)
        put_less_kept(out, job, i);
    json_end_array(out);
    json_end_object(out);
}

static void put_error(struct buffer *out, const struct job_record *record)
{
    if (record->reason == REASON_EXITED && !(record->message && *record->message)) {
        json_put_null(out, "error");
        return;
    }
    json_put_object(out, "error");
    json_put_string(out, "message", record->message ?: "");
    json_end_object(out);
}

static void put_output(struct buffer *out, struct job *job, unsigned delivered)
{
    struct kept streams[STREAM_COUNT];
    CLEANUP_BUFFER struct buffer text = {0};
    struct json_span first;

    for (int i = 0; i < STREAM_COUNT; i++)
        capture_copy(&job->streams[i].capture, delivered >> i & 1 ? 0 : (uint64_t)raw_limit(job),
                     &streams[i]);
    digest_append(&text, streams, &job->order, (size_t)job->record.max_result_chars);
    json_put_text(out, "text", text.data, text.length);
    first =
        (struct json_span){streams[STREAM_STDOUT].bytes.data, streams[STREAM_STDOUT].bytes.length};
    json_put_raw(out, "json", NULL, 0);
    if (!streams[STREAM_STDOUT].dropped && json_scan_is_portable(first))
        json_scan_compact(out, first);
    else
        buffer_append_string(out, "null");
    json_put_object(out, "raw");
    for (int i = 0; i < STREAM_COUNT; i++) {
        json_put_object(out, stream_names[i]);
        json_put_bytes(out, streams[i].bytes.data, streams[i].bytes.length);
        json_put_int(out, "bytes", (int64_t)job->streams[i].capture.total);
        json_put_int(out, "dropped", (int64_t)streams[i].dropped);
        json_end_object(out);
        buffer_free(&streams[i].bytes);
    }
    json_end_object(out);
}

void encode_result(struct buffer *out, struct job *job, unsigned delivered)
{
    CLEANUP_ARENA struct arena arena = {0};
    const struct job_record record = describe(job, &arena);

    put_names(out, &record);
    record_put_outcome(out, &record);
    put_output(out, job, delivered);
    put_error(out, &record);
    put_diagnosis(out, &record.diagnosis);
    json_put_string(out, "suspect", record.suspect);
    put_list(out, "leftovers", record.leftovers);
    put_reach(out, &record);
    json_put_raw(out, "changes", record.changes ?: "null", strlen(record.changes ?: "null"));
    record_put_usage(out, &record);
    put_limits(out, job);
    json_put_object(out, "isolation");
    record_put_confinement(out, &record);
    json_put_string(out, "sampler", record.sampler);
    json_put_bool(out, "rootless", record.rootless);
    json_put_string(out, "killed_by", record.killed_by);
    json_put_string(out, "guards", record.guards);
    json_end_object(out);
    spool_collect(job);
}

static void put_progress(struct buffer *out, const struct job *job)
{
    CLEANUP_ARENA struct arena arena = {0};
    const struct job_record record = describe(job, &arena);

    json_put_int(out, "quiet_ms", record.quiet_ms);
    json_put_bool(out, "stalled", record.stalled);
    json_put_bool(out, "timeout_near", record.timeout_near);
    put_diagnosis(out, &record.diagnosis);
    json_put_string(out, "suspect", record.suspect);
    put_reach(out, &record);
    json_put_object(out, "output");
    for (int i = 0; i < STREAM_COUNT; i++)
        json_put_int(out, stream_names[i], (int64_t)job->streams[i].capture.total);
    json_end_object(out);
    record_put_usage(out, &record);
    json_put_object(out, "activity");
    json_put_int(out, "io_bytes", record.io_bytes);
    json_put_int(out, "net_bytes", record.net_bytes);
    json_put_int(out, "memory", record.memory_now);
    json_put_int(out, "tasks", record.tasks);
    json_end_object(out);
}

void encode_status(struct buffer *out, struct job *job, bool with_result)
{
    const struct job_record *record = &job->record;
    bool done = record->state == STATE_DONE;

    put_names(out, record);
    json_put_string(out, "state", job_state_names[record->state]);
    json_put_int(out, "uid", record->uid);
    json_put_string(out, "command", record->command);
    json_put_string(out, "sandbox", record->sandbox);
    json_put_bool(out, "detached", record->detached);
    json_put_bool(out, "pty", record->pty);
    json_put_string(out, "reason", done ? reason_names[record->reason] : NULL);
    if (done || record->main_status == FIELD_UNSET)
        json_put_null(out, "main_status");
    else
        json_put_int(out, "main_status", record->main_status);
    put_progress(out, job);
    put_limits(out, job);
    if (!done || !with_result) {
        json_put_null(out, "result");
        return;
    }
    json_put_object(out, "result");
    encode_result(out, job, 0);
    json_end_object(out);
}

void chunk_read(struct chunk *chunk, struct job *job, int stream, uint64_t offset, size_t max_bytes)
{
    *chunk = (struct chunk){.stream = stream};
    chunk->offset = capture_read(&job->streams[stream].capture, offset, max_bytes, job_is_done(job),
                                 &chunk->bytes);
    chunk->dropped = chunk->offset - MIN(offset, chunk->offset);
}

void encode_chunk(struct buffer *out, const struct job *job, const struct chunk *chunk)
{
    CLEANUP_BUFFER struct buffer text = {0};
    uint64_t next = chunk->offset + chunk->bytes.length;

    clean_append(&text, chunk->bytes.data, chunk->bytes.length);
    json_put_string(out, "id", job->record.id);
    json_put_string(out, "stream", stream_names[chunk->stream]);
    json_put_int(out, "offset", (int64_t)chunk->offset);
    json_put_int(out, "next_offset", (int64_t)next);
    json_put_int(out, "dropped", (int64_t)chunk->dropped);
    json_put_bytes(out, chunk->bytes.data, chunk->bytes.length);
    json_put_text(out, "text", text.data, text.length);
    json_put_bool(out, "eof",
                  job_is_done(job) && next == job->streams[chunk->stream].capture.total);
}
