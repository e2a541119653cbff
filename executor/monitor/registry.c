#include "executor/monitor/registry.h"

#include <signal.h>
#include <string.h>

#include "executor/bounds.h"
#include "executor/monitor/outcome.h"
#include "executor/monitor/store.h"

static const struct {
    int64_t keep_ms, most;
} bounds[] = {
    [false] = {UNCOLLECTED_KEEP_MS, MAX_UNCOLLECTED_JOBS},
    [true] = {COLLECTED_KEEP_MS, MAX_COLLECTED_JOBS},
};

static void unlist(struct job *job)
{
    TAILQ_REMOVE(&job->account->finished[job->record.collected], job, line);
    job->account->finished_count[job->record.collected]--;
}

static void forget(struct job *job)
{
    unlist(job);
    journal_drop(job->account->executor->journal, &job->journal);
    account_send(job->account, EVENT_FORGOTTEN, job->record.id, JOB_ID_LENGTH + 1);
    job_free(job);
}

/* It runs from the loop, so that no job disappears under code that is walking the jobs. */
static void expire(struct timer *timer)
{
    struct account *account = CONTAINER_OF(timer, struct account, expiry);
    int64_t now_ms = clock_epoch_ms(), wait_ms = INT64_MAX;

    for (size_t kind = 0; kind < ARRAY_LENGTH(bounds); kind++) {
        for (struct job *job = TAILQ_FIRST(&account->finished[kind]), *next; job; job = next) {
            next = TAILQ_NEXT(job, line);
            if (job->kept_until_ms > now_ms && account->finished_count[kind] <= bounds[kind].most &&
                (!job->journal.listed || account->journal_bytes <= FULL_JOURNAL_BYTES)) {
                wait_ms = MIN(wait_ms, job->kept_until_ms - now_ms);
                break;
            }
            forget(job);
        }
    }
    /* The loop's clock stands still while the machine is suspended, so it looks again hourly. */
    if (wait_ms != INT64_MAX)
        timer_set(timer, clock_now_ms() + MIN(wait_ms, HOUR_MS));
}

/* Each list is in the order of expiry. Only jobs from before a restart come out of order. */
static void list(struct job *job)
{
    struct account *account = job->account;
    bool kind = job->record.collected;
    struct job *before = TAILQ_LAST(&account->finished[kind], job_list);

    job->kept_until_ms = (kind ? clock_epoch_ms() : job->record.ended_at_ms) + bounds[kind].keep_ms;
    while (before && before->kept_until_ms > job->kept_until_ms)
        before = TAILQ_PREV(before, job_list, line);
    if (before)
        TAILQ_INSERT_AFTER(&account->finished[kind], before, job, line);
    else
        TAILQ_INSERT_HEAD(&account->finished[kind], job, line);
    account->finished_count[kind]++;
    if (!account->expiry.loop)
        timer_init(&account->expiry, account->executor->loop, expire);
    timer_set(&account->expiry, 0);
}

/* There is no store yet while store_open() is reporting what dead daemons left. */
static bool results_last(const struct executor *executor)
{
    return executor->store ? executor->store->lasting : executor->options.lasting;
}

static void audited(struct job *job)
{
    struct executor *executor = job->account->executor;

    job->record.audited = true;
    if (job->record.collected || !results_last(executor))
        journal_drop(executor->journal, &job->journal);
    else
        journal_note(executor->journal, &job->journal);
    list(job);
}

static void line_done(struct audit_line *line)
{
    struct job *job = CONTAINER_OF(line, struct job, audit);

    job->account->unaudited--;
    audited(job);
}

void registry_record(struct job *job)
{
    job->audit = (struct audit_line){.record = &job->record, .done = line_done};
    audit_add(job->account->executor->audit, &job->audit, job->account->unaudited++);
}

void registry_collect(struct job *job)
{
    if (job->record.state != STATE_DONE || job->record.collected)
        return;
    if (job->record.audited)
        unlist(job);
    job->record.collected = true;
    if (!job->record.audited)
        return;
    journal_drop(job->account->executor->journal, &job->journal);
    list(job);
}

void registry_release(struct job *job)
{
    if (job->record.collected && job->record.audited)
        forget(job);
}

static void end_by_crash(struct job_record *record)
{
    bool ran = record->state >= STATE_RUNNING;

    record->reason = REASON_CANCELLED;
    record->signal = ran ? SIGKILL : 0;
    record->message = ran ? "the daemon died while the job was running, and took it along; what "
                            "it had done and used by then is not known. Check, and run it again"
                          : "the daemon died before the job had started; run it again";
    record->ended_ms = MAX(record->submitted_ms, record->started_ms);
    record->ended_at_ms = clock_epoch_ms();
    record->state = STATE_DONE;
}

void registry_restore(void *owner, const struct job_record *stored)
{
    struct executor *executor = owner;
    struct job_record record = *stored;
    struct job *job;

    if (job_find(executor, record.id))
        return;
    if (record.state != STATE_DONE)
        end_by_crash(&record);
    record.ended_at_ms = MIN(record.ended_at_ms, clock_epoch_ms());
    job = job_restore(executor, &record);
    if (stored->state == STATE_DONE && !stored->audited && stored->started_ms)
        outcome_uncounted(job);
    /* A crash can fall between the audit line and the journal's note of it. */
    if (record.audited || audit_has(executor->audit, record.id)) {
        audited(job);
        return;
    }
    journal_note(executor->journal, &job->journal);
    registry_record(job);
}
