#include "executor/job/record.h"

#include "lib/io.h"
#include "lib/jsonwrite.h"
#include "lib/signals.h"

const char *const job_state_names[STATE_COUNT] = {
    [STATE_PENDING_APPROVAL] = "pending_approval",
    [STATE_QUEUED] = "queued",
    [STATE_RUNNING] = "running",
    [STATE_STOPPING] = "stopping",
    [STATE_DONE] = "done",
};

const char *const reason_names[REASON_COUNT] = {
    [REASON_EXITED] = "exited",           [REASON_SIGNALED] = "signaled",
    [REASON_OOM_KILLED] = "oom_killed",   [REASON_CANCELLED] = "cancelled",
    [REASON_STALLED] = "stalled",         [REASON_TIMED_OUT] = "timed_out",
    [REASON_SANDBOX_CAP] = "sandbox_cap", [REASON_CPU_LIMIT] = "cpu_limit",
    [REASON_DENIED] = "denied",           [REASON_FAILED_TO_START] = "failed_to_start",
};

const char *record_enforcer(struct controllers controllers)
{
    return controllers.memory && controllers.pids ? "cgroup" : "sampler";
}

static int64_t end_or_now_ms(const struct job_record *record)
{
    return record->ended_ms ? record->ended_ms : clock_now_ms();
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
    if (record->exit_code == NO_EXIT_CODE)
        json_put_null(out, "exit_code");
    else
        json_put_int(out, "exit_code", record->exit_code);
    json_put_string(out, "signal", record->signal ? signal_name(record->signal).text : NULL);
}

void record_put_confinement(struct buffer *out, const struct job_record *record)
{
    const struct job_spec *spec = record->spec;

    json_put_string(out, "sandbox_mode", spec ? sandbox_mode_names[spec->confinement.mode] : NULL);
    json_put_string(out, "network", spec ? network_names[spec->confinement.network] : NULL);
}

void record_put_usage(struct buffer *out, const struct job_record *record,
                      const struct launch_usage *usage)
{
    json_put_object(out, "usage");
    json_put_int(out, "wall_ms", record_wall_ms(record));
    json_put_int(out, "queued_ms", queued_ms(record));
    json_put_int(out, "cpu_ms", usage->cpu_ms);
    json_put_int(out, "memory_peak", usage->memory_peak);
    json_put_int(out, "oom_kills", usage->oom_kills);
    json_end_object(out);
}
