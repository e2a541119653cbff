/* Why a job ended, from the kernel's evidence, in words that say what to do next. */
#include "executor/job/internal.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "lib/signals.h"
#include "lib/units.h"

void outcome_decide(struct job *job, enum reason reason, const char *format, ...)
{
    va_list arguments;

    if (job->decided)
        return;
    job->decided = true;
    job->record.reason = reason;
    va_start(arguments, format);
    buffer_vprintf(&job->record.message, format, arguments);
    va_end(arguments);
}

void outcome_add(struct job *job, const char *format, ...)
{
    struct buffer *message = &job->record.message;
    va_list arguments;

    if (message->length)
        buffer_append_string(message, message->data[message->length - 1] == '.' ? " " : ". ");
    va_start(arguments, format);
    buffer_vprintf(message, format, arguments);
    va_end(arguments);
}

/* Keeps the diagnosis of a quiet job for its result, and returns the summary. */
static const char *keep_diagnosis(struct job *job)
{
    const struct diagnosis *diagnosis = watch_status(job->watch).diagnosis;

    job->record.diagnosis = diagnosis ? arena_alloc(&job->arena, 1, sizeof(*diagnosis)) : NULL;
    if (!job->record.diagnosis)
        return NULL;
    *job->record.diagnosis = *diagnosis;
    return diagnosis->summary;
}

void outcome_stalled(struct job *job, int64_t quiet_for_ms, const char *remedy)
{
    const char *summary = keep_diagnosis(job);

    outcome_decide(job, REASON_STALLED, "no progress for %s%s%s", units_duration(quiet_for_ms).text,
                   summary ? ": " : "", summary ? summary : "");
    outcome_add(job, "If that wait is expected, give it a longer %s.", remedy);
}

void outcome_timed_out(struct job *job)
{
    const char *summary;

    if (job->decided)
        return;
    summary = keep_diagnosis(job);
    outcome_decide(job, REASON_TIMED_OUT, "timed out after %s",
                   units_duration(job->record.timeout_ms).text);
    if (summary)
        outcome_add(job, "It had gone quiet: %s", summary);
    else if (job->record.timeout_ms < job->spec->deadlines.max_timeout_ms)
        outcome_add(job, "If it needs longer, give it a longer `timeout`.");
    else
        outcome_add(job, "That is the most that this tool allows: split the work.");
}

void outcome_over_limit(struct job *job, const struct limit_breach *breach)
{
    const char *whose = breach->total ? "the limit on all jobs together" : "its limit";

    switch (breach->kind) {
    case LIMIT_MEMORY:
        job->record.usage.oom_kills = 1;
        job->record.usage.memory_peak = breach->total ? 0 : breach->seen;
        outcome_decide(job, REASON_OOM_KILLED,
                       "killed for memory: the peak was %s and %s is %s; use less, or raise "
                       "`memory`",
                       units_size(breach->seen).text, whose, units_size(breach->limit).text);
        break;
    case LIMIT_PIDS:
        outcome_decide(job, REASON_SIGNALED,
                       "killed for too many processes and threads: the peak was %" PRId64
                       " and %s is %" PRId64 "; start fewer at once, or raise `pids`",
                       breach->seen, whose, breach->limit);
        break;
    case LIMIT_CPU_TIME:
        outcome_decide(
            job, REASON_CPU_LIMIT, "used %s of CPU time and %s is %s; do less, or raise `cpu_time`",
            units_duration(breach->seen).text, whose, units_duration(breach->limit).text);
        break;
    }
}

static void keep_leftovers(struct job *job, const struct cell_exit *exit)
{
    struct job_record *record = &job->record;

    if (exit->leftover_count == 0)
        return;
    record->leftovers = arena_alloc(&job->arena, exit->leftover_count, sizeof(*exit->leftovers));
    if (!record->leftovers)
        return;
    memcpy(record->leftovers, exit->leftovers, exit->leftover_count * sizeof(*exit->leftovers));
    record->leftover_count = exit->leftover_count;
}

static void decide_signaled(struct job *job, int signal)
{
    if (signal == SIGKILL && cell_usage(job->cell).oom_kills > 0)
        outcome_decide(job, REASON_OOM_KILLED, "killed for memory");
    else
        outcome_decide(job, REASON_SIGNALED, "killed by %s (%s), which no limit or deadline sent",
                       signal_name(signal).text, strsignal(signal));
}

void outcome_exited(struct job *job, const struct cell_exit *exit)
{
    struct job_record *record = &job->record;

    if (!job->decided)
        keep_leftovers(job, exit);
    if (WIFSIGNALED(exit->wait_status)) {
        record->signal = WTERMSIG(exit->wait_status);
        decide_signaled(job, record->signal);
    } else {
        if (!job->decided || record->reason != REASON_FAILED_TO_START)
            record->exit_code = WEXITSTATUS(exit->wait_status);
        outcome_decide(job, REASON_EXITED, "%s", "");
    }
    if (exit->note)
        outcome_add(job, "%s", exit->note);
}

static void add_memory_evidence(struct job *job, const struct cell_usage *usage)
{
    outcome_add(job, "The kernel ran out of memory for the job and killed %" PRId64 " process%s.",
                usage->oom_kills, usage->oom_kills == 1 ? "" : "es");
    if (usage->oom_at_own_limit)
        outcome_add(job, "The peak was %s and its limit is %s; use less, or raise `memory`.",
                    units_size(usage->memory_peak).text,
                    units_size(job->spec->limits.memory_bytes).text);
    else
        outcome_add(job,
                    "Its peak was %s; what ran out was the limit on all jobs together, or the "
                    "machine. Run fewer jobs at once.",
                    units_size(usage->memory_peak).text);
}

void outcome_conclude(struct job *job)
{
    struct job_record *record = &job->record;
    struct cell_usage usage = job_progress(job).usage;

    if (usage.oom_kills > 0)
        add_memory_evidence(job, &usage);
    if (usage.refused_forks > 0 && record->reason != REASON_EXITED)
        outcome_add(job, "It was refused %" PRId64 " new processes by the `pids` limit.",
                    usage.refused_forks);
    /* A kill by the sampler is in the record already. */
    usage.oom_kills += record->usage.oom_kills;
    usage.memory_peak = MAX(usage.memory_peak, record->usage.memory_peak);
    record->usage = usage;
}
