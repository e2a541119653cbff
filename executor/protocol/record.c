#include "executor/protocol/record.h"

#include <search.h>
#include <string.h>

#include "executor/liveness/doubt.h"
#include "lib/alloc.h"
#include "lib/io.h"
#include "lib/jsonwrite.h"
#include "lib/signals.h"

const char *const job_state_names[STATE_COUNT + 1] = {
    [STATE_PENDING_APPROVAL] = "pending_approval",
    [STATE_QUEUED] = "queued",
    [STATE_RUNNING] = "running",
    [STATE_STOPPING] = "stopping",
    [STATE_DONE] = "done",
};

const char *const reason_names[REASON_COUNT + 1] = {
    [REASON_EXITED] = "exited",           [REASON_SIGNALED] = "signaled",
    [REASON_OOM_KILLED] = "oom_killed",   [REASON_CANCELLED] = "cancelled",
    [REASON_STALLED] = "stalled",         [REASON_TIMED_OUT] = "timed_out",
    [REASON_SANDBOX_CAP] = "sandbox_cap", [REASON_CPU_LIMIT] = "cpu_limit",
    [REASON_DENIED] = "denied",           [REASON_FAILED_TO_START] = "failed_to_start",
};

const char *const stream_names[] = {[STREAM_STDOUT] = "stdout", [STREAM_STDERR] = "stderr", NULL};

#define FACT(type, member, ...) FIELD(#member, type, struct job_record, member, NULL, __VA_ARGS__)

/* These names are the journal's format: a member that is renamed must keep its name here. */
static const struct field stored_fields[] = {
    FACT(FIELD_STRING, id, .required = true),
    FACT(FIELD_CHOICE, state, .choices = job_state_names, .required = true),
    FACT(FIELD_COUNT, uid, .required = true),
    FACT(FIELD_COUNT, caller_pid),
    FACT(FIELD_STRING, tool),
    FACT(FIELD_STRING, profile),
    FACT(FIELD_STRING, user),
    FACT(FIELD_STRING, rule),
    FACT(FIELD_STRING, command),
    FACT(FIELD_STRING, workspace),
    FACT(FIELD_STRING, sandbox),
    FACT(FIELD_STRING, grants),
    FACT(FIELD_CHOICE, sandbox_mode, .choices = sandbox_mode_names),
    FACT(FIELD_CHOICE, network, .choices = network_names),
    FACT(FIELD_COUNT, approver),
    FACT(FIELD_BOOL, detached),
    FACT(FIELD_BOOL, pty),
    FACT(FIELD_COUNT, timeout_ms),
    FACT(FIELD_COUNT, extensions),
    FACT(FIELD_COUNT, stall_ms),
    FACT(FIELD_COUNT, cap_ms),
    FACT(FIELD_COUNT, memory_bytes),
    FACT(FIELD_COUNT, pids),
    FACT(FIELD_COUNT, cpu_millis),
    FACT(FIELD_COUNT, cpu_time_ms),
    FACT(FIELD_COUNT, max_output_bytes),
    FACT(FIELD_COUNT, max_result_chars),
    FACT(FIELD_STRINGS, clamped),
    FACT(FIELD_STRING, sampler),
    FACT(FIELD_STRING, enforced_by),
    FACT(FIELD_STRING, killed_by),
    FACT(FIELD_STRING, guards),
    FACT(FIELD_BOOL, rootless),
    FACT(FIELD_COUNT, submitted_ms),
    FACT(FIELD_COUNT, started_ms),
    FACT(FIELD_COUNT, ended_ms),
    FACT(FIELD_COUNT, ended_at_ms),
    FACT(FIELD_COUNT, cpu_ms),
    FACT(FIELD_COUNT, memory_peak),
    FACT(FIELD_COUNT, oom_kills),
    FACT(FIELD_STRING, changes),
    FACT(FIELD_STRING, blocked),
    FACT(FIELD_COUNT, blocked_omitted),
    FACT(FIELD_STRING, published),
    FACT(FIELD_STRING, destinations),
    FACT(FIELD_COUNT, destinations_omitted),
    FACT(FIELD_CHOICE, reason, .choices = reason_names, .required = true),
    FACT(FIELD_COUNT, signal),
    FACT(FIELD_COUNT, exit_code),
    FACT(FIELD_STRING, message),
    FACT(FIELD_STRING, leftovers),
    FACT(FIELD_STRING, diagnosis.kind),
    FACT(FIELD_STRING, diagnosis.summary),
    FACT(FIELD_STRING, diagnosis.stacks),
    FACT(FIELD_STRING, diagnosis.processes),
    FACT(FIELD_STRING, suspect),
    FACT(FIELD_BOOL, audited),
    FACT(FIELD_BOOL, collected),
    FIELD("stdout_bytes", FIELD_COUNT, struct job_record, output_bytes[STREAM_STDOUT], NULL),
    FIELD("stderr_bytes", FIELD_COUNT, struct job_record, output_bytes[STREAM_STDERR], NULL),
    {0},
};

static const struct field live_fields[] = {
    FACT(FIELD_COUNT, serial),
    FACT(FIELD_BOOL, stdin_open),
    FACT(FIELD_BOOL, merge_output),
    FACT(FIELD_BOOL, timeout_near),
    FACT(FIELD_BOOL, stalled),
    FACT(FIELD_COUNT, max_spool_bytes),
    FACT(FIELD_COUNT, liveness),
    FACT(FIELD_COUNT, on_stall),
    FACT(FIELD_COUNT, period_ms),
    FACT(FIELD_COUNT, quiet_ms),
    FACT(FIELD_COUNT, io_bytes),
    FACT(FIELD_COUNT, net_bytes),
    FACT(FIELD_COUNT, memory_now),
    FACT(FIELD_COUNT, tasks),
    FACT(FIELD_BOOL, unwatched),
    FACT(FIELD_COUNT, main_status),
    {0},
};

const struct field *const stored_record_tables[] = {stored_fields, NULL};
static const struct field *const record_tables[] = {stored_fields, live_fields, NULL};

void record_pack(const struct job_record *record, struct buffer *out)
{
    fields_pack(record_tables, record, out);
}

bool record_unpack(struct job_record *record, struct bytes *in, struct arena *arena)
{
    return fields_unpack(record_tables, record, in, arena);
}

void record_rehome(struct job_record *record, struct arena *arena)
{
    CLEANUP_BUFFER struct buffer packed = {0};

    record_pack(record, &packed);
    arena_free(arena);
    if (!record_unpack(
            record, &(struct bytes){arena_copy(arena, packed.data, packed.length), packed.length},
            arena))
        abort();
}

struct diagnosis_text record_diagnosis(const struct diagnosis *diagnosis, struct arena *arena)
{
    CLEANUP_BUFFER struct buffer list = {0};

    if (!diagnosis)
        return (struct diagnosis_text){0};
    json_put_array(&list, NULL);
    for (size_t i = 0; i < diagnosis->process_count; i++) {
        const struct diagnosis_process *process = &diagnosis->processes[i];

        json_put_object(&list, NULL);
        json_put_int(&list, "pid", process->pid);
        json_put_positive(&list, "parent", process->parent);
        json_put_string(&list, "command", process->command);
        json_put_string(&list, "waits_for", process->waits_for);
        json_end_object(&list);
    }
    json_end_array(&list);
    return (struct diagnosis_text){
        arena_string(arena, diagnosis->kind), arena_string(arena, diagnosis->summary),
        arena_string(arena, list.data),
        diagnosis->stacks[0] ? arena_string(arena, diagnosis->stacks) : NULL};
}

static int64_t end_or_now_ms(const struct job_record *record)
{
    return record->ended_ms ? record->ended_ms : clock_now_ms();
}

const char *record_suspect(int64_t suspicion, const char *summary, struct arena *arena)
{
    if (suspicion == SUSPECT_NOTHING)
        return NULL;
    return arena_printf(arena, "%s%s%s", suspicions[suspicion], summary ? ": " : "", summary ?: "");
}

int64_t record_wall_ms(const struct job_record *record)
{
    return record->started_ms ? end_or_now_ms(record) - record->started_ms : 0;
}

static int64_t queued_ms(const struct job_record *record)
{
    return (record->started_ms ? record->started_ms : end_or_now_ms(record)) - record->submitted_ms;
}

void record_put_outcome(struct buffer *out, const struct job_record *record)
{
    json_put_string(out, "reason", reason_names[record->reason]);
    if (record->exit_code == FIELD_UNSET)
        json_put_null(out, "exit_code");
    else
        json_put_int(out, "exit_code", record->exit_code);
    json_put_string(out, "signal", record->signal ? signal_name((int)record->signal).text : NULL);
}

void record_put_confinement(struct buffer *out, const struct job_record *record)
{
    json_put_string(out, "sandbox_mode",
                    record->sandbox_mode < 0 ? NULL : sandbox_mode_names[record->sandbox_mode]);
    json_put_string(out, "network", record->network < 0 ? NULL : network_names[record->network]);
}

void record_put_usage(struct buffer *out, const struct job_record *record)
{
    json_put_object(out, "usage");
    json_put_int(out, "wall_ms", record_wall_ms(record));
    json_put_int(out, "queued_ms", queued_ms(record));
    json_put_int(out, "cpu_ms", record->cpu_ms);
    json_put_int(out, "memory_peak", record->memory_peak);
    json_put_int(out, "oom_kills", record->oom_kills);
    json_end_object(out);
}

static int compare_ids(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static size_t tree_of(const char *id)
{
    size_t hash = 0;

    while (*id)
        hash = hash * 31 + (unsigned char)*id++;
    return hash % ID_TABLE_TREES;
}

void id_table_add(struct id_table *table, struct job_record *record)
{
    while (!tsearch(record, &table->trees[tree_of(record->id)], compare_ids))
        alloc_failed();
}

struct job_record *id_table_find(const struct id_table *table, const char *id)
{
    struct job_record **node = tfind(&id, &table->trees[tree_of(id)], compare_ids);

    return node ? *node : NULL;
}

void id_table_remove(struct id_table *table, const struct job_record *record)
{
    tdelete(record, &table->trees[tree_of(record->id)], compare_ids);
}
