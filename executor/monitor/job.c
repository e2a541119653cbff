#include "executor/monitor/job.h"

#include <string.h>

#include "lib/alloc.h"
#include "lib/text.h"

#define COMMAND_BYTES 4096
#define NAME_BYTES 256

static const char *keep_shortened(struct arena *arena, const char *text, size_t max_bytes)
{
    if (!text || strnlen(text, max_bytes + 1) <= max_bytes)
        return arena_string(arena, text);
    return arena_printf(arena, "%.*s...", (int)utf8_whole_length(text, max_bytes), text);
}

static const char *keep_command(struct arena *arena, const char *line, const struct strings *argv)
{
    CLEANUP_BUFFER struct buffer joined = {0};

    for (size_t i = 0; !line && i < argv->count && joined.length <= COMMAND_BYTES; i++) {
        if (i > 0)
            buffer_append_byte(&joined, ' ');
        text_append_shell_word(&joined, argv->items[i], COMMAND_BYTES);
    }
    return keep_shortened(arena, line ? line : buffer_string(&joined), COMMAND_BYTES);
}

/*
 * A counter with a random start, scrambled one-to-one: no id repeats within 2^30 jobs, and
 * neighbours differ enough that a typing mistake names no job. The digits leave out i, l, o and u.
 */
static const char *next_id(struct executor *executor, struct arena *arena)
{
    static const char digits[] = "0123456789abcdefghjkmnpqrstvwxyz";
    const uint32_t mask = (1U << (5 * JOB_ID_LENGTH)) - 1;
    char *id = arena_alloc(arena, JOB_ID_BYTES, 1);

    do {
        uint32_t bits = executor->next_id_number++ * 0x9e3779b1U & mask;

        bits ^= bits >> 15;
        for (int i = 0; i < JOB_ID_LENGTH; i++, bits >>= 5)
            id[i] = digits[bits & 31];
    } while (job_find(executor, id));
    return id;
}

/* As options, and shortened as the command is. */
static void describe_grants(struct job *job, const struct grants *grants)
{
    CLEANUP_BUFFER struct buffer options = {0};

    for (enum grant_kind kind = 0; kind < GRANT_KINDS; kind++)
        for (size_t i = 0; i < grants->of[kind].count && options.length <= COMMAND_BYTES; i++)
            grant_append_option(&options, kind, grants->of[kind].items[i]);
    if (options.length)
        job->record.grants = keep_shortened(&job->arena, options.data + 1, COMMAND_BYTES);
}

static void describe_spec(struct job *job, const struct job_spec *spec)
{
    const struct deadlines *deadlines = &spec->deadlines;
    struct job_record *record = &job->record;

    record->tool = spec->tool;
    record->profile = spec->profile;
    record->user = spec->user.name;
    record->rule = spec->rule;
    record->command =
        keep_command(&job->arena, spec->shell_line ? spec->argv.items[2] : NULL, &spec->argv);
    record->workspace = spec->confinement.workspace;
    record->sandbox_mode = spec->confinement.mode;
    record->network = spec->confinement.network;
    record->pty = spec->pty;
    record->stdin_open = spec->stdin_open;
    record->merge_output = spec->merge_output;
    record->timeout_ms = deadlines->timeout_ms;
    record->stall_ms = deadlines->stall_ms;
    record->cap_ms = deadlines->cap_ms;
    record->liveness = deadlines->liveness;
    record->on_stall = deadlines->on_stall;
    record->period_ms = deadlines->mode == TIMEOUT_EXTEND ? deadlines->timeout_ms : 0;
    record->memory_bytes = spec->limits.memory_bytes;
    record->pids = spec->limits.pids;
    record->cpu_millis = spec->limits.cpu_millis;
    record->cpu_time_ms = spec->limits.cpu_time_ms;
    record->max_output_bytes = spec->max_output_bytes;
    record->max_result_chars = spec->max_result_chars;
    record->max_spool_bytes = spec->max_spool_bytes;
    describe_grants(job, &spec->grants);
    for (size_t i = 0; i < spec->clamped.count; i++)
        strings_add(&job->arena, &record->clamped, spec->clamped.items[i]);
}

static void describe_call(struct job *job, const struct call *call)
{
    struct job_record *record = &job->record;
    struct arena *arena = &job->arena;

    record->tool = keep_shortened(arena, call->tool ? call->tool : DEFAULT_TOOL, NAME_BYTES);
    record->profile =
        keep_shortened(arena, call->profile ? call->profile : DEFAULT_PROFILE, NAME_BYTES);
    record->workspace = keep_shortened(arena, call->workspace, COMMAND_BYTES);
    record->command = keep_command(arena, call->command, &call->argv);
    record->sandbox_mode = record->network = FIELD_UNSET;
}

static void enrol(struct job *job, struct account *account)
{
    job->account = account;
    job->record.serial = ++account->executor->last_serial;
    job->journal.record = &job->record;
    job->journal.account_bytes = &job->account->journal_bytes;
    job->progress.suspect = SUSPECT_NOTHING;
    id_table_add(&account->executor->jobs, &job->record);
    TAILQ_INSERT_TAIL(&account->jobs, job, age);
}

struct job *job_new(const struct caller *caller, struct job_spec *spec, const struct call *call)
{
    struct executor *executor = caller->account->executor;
    struct job *job = xcalloc(1, sizeof(*job));

    job->spec = spec;
    job->record = (struct job_record){
        .id = next_id(executor, &job->arena),
        .state = STATE_PENDING_APPROVAL,
        .uid = caller->identity.uid,
        .caller_pid = MAX(caller->pid, 0),
        .approver = FIELD_UNSET,
        .exit_code = FIELD_UNSET,
        .main_status = FIELD_UNSET,
        .submitted_ms = clock_now_ms(),
        .rootless = geteuid() != 0,
        .sampler = watches_sampler(executor->watches),
        .enforced_by = job_enforcer(sandboxes_controllers(executor->sandboxes)),
    };
    if (spec) {
        spec->id = arena_string(&spec->arena, job->record.id);
        describe_spec(job, spec);
    } else {
        describe_call(job, call);
    }
    enrol(job, caller->account);
    job->account->unfinished_jobs++;
    job->account->held_bytes += spec ? (int64_t)spec->arena.bytes : 0;
    executor->counters.jobs_accepted++;
    executor->counters.jobs_in_state[job->record.state]++;
    return job;
}

struct job *job_restore(struct executor *executor, const struct job_record *record)
{
    struct job *job = xcalloc(1, sizeof(*job));

    job->record = *record;
    job->phase = PHASE_OVER;
    record_rehome(&job->record, &job->arena);
    enrol(job, account_get(executor, (uid_t)record->uid));
    return job;
}

void job_free(struct job *job)
{
    id_table_remove(&job->account->executor->jobs, &job->record);
    TAILQ_REMOVE(&job->account->jobs, job, age);
    buffer_free(&job->blocked_json);
    arena_free(&job->arena);
    free(job);
}

struct job *job_find(const struct executor *executor, const char *id)
{
    struct job_record *record = id_table_find(&executor->jobs, id);

    return record ? CONTAINER_OF(record, struct job, record) : NULL;
}

void job_set_state(struct job *job, enum job_state state)
{
    int64_t *counts = job->account->executor->counters.jobs_in_state;

    counts[job->record.state]--;
    counts[state]++;
    job->record.state = state;
}

void job_leave_caller(struct job *job)
{
    if (job->has_caller)
        LIST_REMOVE(job, of_caller);
    job->has_caller = false;
}

int64_t job_quiet_ms(const struct job *job)
{
    return MAX(watch_status(job->watch).observed_to_ms - job->progress.progressed_ms, 0);
}

bool job_is_diagnosed(const struct job *job)
{
    return job->progress.quiet || job->progress.vain || job->progress.suspect != SUSPECT_NOTHING;
}

void job_measure(struct job *job)
{
    struct launch_usage usage;

    if (!job->watch)
        return;
    usage = launch_usage(job->launch);
    /* With no cgroup, that counts only the processes which have ended. */
    if (sandboxes_cgroup_dir(job->account->executor->sandboxes) < 0)
        usage.cpu_ms = MAX(usage.cpu_ms, watch_status(job->watch).gauges.cpu_ms);
    job->refreshed_ms = clock_now_ms();
    job->record.cpu_ms = MAX(job->record.cpu_ms, usage.cpu_ms);
    job->record.memory_peak = MAX(job->record.memory_peak, usage.memory_peak);
    job->record.oom_kills = MAX(usage.oom_kills, 0);
}

static void add_sample(const struct job *job, struct job_record *record, struct arena *arena)
{
    struct watch_status status = watch_status(job->watch);

    record->quiet_ms = job_quiet_ms(job);
    record->unwatched = status.trouble;
    if (!record->diagnosis.kind && job_is_diagnosed(job))
        record->diagnosis = record_diagnosis(status.diagnosis, arena);
    if (!job->decided)
        record->suspect =
            status.trouble
                ?: record_suspect(job->progress.suspect, record->diagnosis.summary, arena);
    record->memory_peak = MAX(record->memory_peak, status.gauges.memory_peak);
    record->io_bytes = MAX(status.gauges.io_bytes, 0);
    record->net_bytes = MAX(status.gauges.net_bytes, 0);
    record->memory_now = MAX(status.gauges.memory_bytes, 0);
    record->tasks = MAX(status.gauges.tasks, 0);
}

void job_pack(struct job *job, struct buffer *out)
{
    CLEANUP_ARENA struct arena arena = {0};
    struct job_record record = job->record;

    if (job->watch)
        add_sample(job, &record, &arena);
    record_pack(&record, out);
}

void job_send(struct job *job, enum event_type type, uint32_t tag)
{
    CLEANUP_BUFFER struct buffer body = {0};

    job_pack(job, &body);
    link_send(&job->account->link, (struct frame){.type = type, .tag = tag}, body.data, body.length,
              NULL);
}

const char *job_enforcer(struct controllers controllers)
{
    return controllers.memory && controllers.pids ? "cgroup" : "sampler";
}
