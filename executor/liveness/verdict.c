#include "executor/liveness/verdict.h"

#define SAMPLES_PER_WINDOW 8
#define INTERVAL_MIN_MS 125
#define STALE_DIAGNOSIS_MS 2000 /* the daemon was not running when this one arrived */
#define REDIAGNOSE_NOTICES 3    /* how often a quiet job that still runs is diagnosed again */
#define REDIAGNOSE_FACTOR 4     /* one that does not run, each time its quiet has grown this much */
#define WINDOW_MAX_MS (INT64_C(1) << 40)
#define DEMAND_MAX_US (INT32_MAX / 2)

/* Intervals are halves of each other, so that one pass of the sampler serves many jobs. */
static int64_t interval_for(int64_t resolution_ms)
{
    int64_t interval_ms = INTERVAL_MAX_MS;

    while (interval_ms > INTERVAL_MIN_MS && interval_ms * SAMPLES_PER_WINDOW > resolution_ms)
        interval_ms /= 2;
    return interval_ms;
}

void verdict_init(struct verdict *verdict, enum liveness mode, int64_t window_ms, int64_t period_ms,
                  int64_t now_ms)
{
    int64_t resolution_ms = period_ms > 0 ? MIN(period_ms, window_ms) : window_ms;

    *verdict = (struct verdict){
        .mode = mode,
        .window_ms = MIN(window_ms, WINDOW_MAX_MS),
        .interval_ms = interval_for(resolution_ms),
        .notice_ms = MIN(resolution_ms / 2, NOTICE_MAX_MS),
        .demand_span_ms = MIN(resolution_ms / 2, DEMAND_SPAN_MAX_MS),
        .last_news_ms = now_ms,
        .last_io_ms = now_ms,
    };
    verdict->rest_ms =
        REST_MS * SAMPLES_PER_WINDOW <= resolution_ms ? REST_MS : verdict->interval_ms;
    verdict_progress(verdict, now_ms);
}

void verdict_progress(struct verdict *verdict, int64_t now_ms)
{
    verdict->counted_to_ms = now_ms;
    verdict->quiet_ms = verdict->unsampled_ms = 0;
    verdict->deadline_ms = verdict->window_ms;
    verdict->next_diagnosis_ms = verdict->notice_ms;
    verdict->sleep_allowed = verdict->mode != LIVENESS_OUTPUT;
    verdict->stalled = verdict->prompt_checked = verdict->at_prompt = false;
    verdict_drop_question(verdict);
}

void verdict_drop_question(struct verdict *verdict)
{
    verdict->question++;
    verdict->asking = false;
}

void verdict_output(struct verdict *verdict, enum novelty_grade grade, size_t length,
                    int64_t now_ms)
{
    static const enum novelty_grade needed[] = {
        [LIVENESS_ACTIVITY] = OUTPUT_REPEATED,
        [LIVENESS_STRICT] = OUTPUT_NEW,
        [LIVENESS_OUTPUT] = OUTPUT_REDRAWN,
    };

    verdict->output_bytes += (int64_t)length;
    verdict->last_io_ms = now_ms;
    if (grade == OUTPUT_NEW)
        verdict->last_news_ms = now_ms;
    else if (grade == OUTPUT_REPEATED)
        verdict->last_repeat_ms = now_ms;
    if (grade >= needed[verdict->mode])
        verdict_progress(verdict, now_ms);
}

void verdict_set_blocked(struct verdict *verdict, bool blocked, int64_t now_ms)
{
    if (blocked || verdict->blocked)
        verdict_progress(verdict, now_ms);
    verdict->blocked = blocked;
}

int64_t verdict_quiet_ms(const struct verdict *verdict, int64_t now_ms)
{
    int64_t gap_ms = MAX(now_ms - verdict->counted_to_ms, 0);

    if (verdict->blocked)
        return 0;
    return verdict->quiet_ms +
           MIN(gap_ms, verdict->rest_ms + verdict->interval_ms + LATE_SAMPLE_MS);
}

static void count_quiet(struct verdict *verdict, int64_t now_ms)
{
    verdict->quiet_ms = verdict_quiet_ms(verdict, now_ms);
    verdict->counted_to_ms = now_ms;
}

/*
 * Wake-up latency is taken out of the time and not added to the demand. That gives the share which
 * the job would have on an idle machine, so load neither kills slow work nor hides a polling loop.
 */
static bool is_busy(int64_t wanted_us, int64_t latency_us, int64_t span_us)
{
    int64_t own_time_us = MAX(span_us - latency_us, span_us / 10);

    return wanted_us > 0 && wanted_us * 100 >= own_time_us * BUSY_PERCENT;
}

static const struct demand *add_demand(struct verdict *verdict, const struct activity *activity)
{
    struct demand *demand = &verdict->demand[verdict->demand_count++ % DEMAND_SAMPLES];

    demand->span_us = (int32_t)MIN(activity->span_us, DEMAND_MAX_US);
    demand->wanted_us = (int32_t)MIN(activity->cpu_us + activity->held_us, DEMAND_MAX_US);
    demand->latency_us = (int32_t)MIN(activity->latency_us, demand->span_us);
    return demand;
}

static bool demand_is_sustained(const struct verdict *verdict)
{
    int64_t full_us = verdict->demand_span_ms * 1000;
    int64_t span_us = 0, wanted_us = 0, latency_us = 0;

    for (uint32_t i = 1; i <= MIN(verdict->demand_count, DEMAND_SAMPLES) && span_us < full_us;
         i++) {
        const struct demand *demand =
            &verdict->demand[(verdict->demand_count - i) % DEMAND_SAMPLES];

        /* The long sample of a job at rest must not thin out the work that followed it. */
        span_us = demand->wanted_us > 0 ? span_us + demand->span_us
                                        : MIN(span_us + demand->span_us, full_us);
        wanted_us += demand->wanted_us;
        latency_us += demand->latency_us;
    }
    return is_busy(wanted_us, latency_us, MAX(span_us, full_us));
}

/*
 * Sets the job's writes against its output. A write can be sampled just before or just after we
 * read it from the pipe, so a difference either way is carried over. But with no output on its way,
 * a surplus is certain: were it carried, a spinner's next frame would always seem to explain it.
 */
static bool wrote_elsewhere(struct verdict *verdict, int64_t unsure_bytes, bool caught_up)
{
    int64_t overdue = verdict->unexplained_bytes - verdict->output_bytes;
    int64_t balance = overdue + unsure_bytes;
    bool wrote = (caught_up ? balance : overdue) > 0;

    verdict->unexplained_bytes = wrote ? 0 : MAX(balance, -verdict->output_bytes);
    verdict->output_bytes = 0;
    return wrote;
}

static bool shows_progress(struct verdict *verdict, const struct activity *activity, bool caught_up,
                           int64_t now_ms)
{
    const struct demand *last = add_demand(verdict, activity);
    bool busy_now = is_busy(last->wanted_us, last->latency_us, last->span_us);
    bool busy = busy_now && demand_is_sustained(verdict);
    bool moved = wrote_elsewhere(verdict, activity->unsure_bytes, caught_up) || activity->moved;

    if (busy)
        verdict->last_busy_ms = now_ms;
    if (moved)
        verdict->last_news_ms = now_ms;
    if (moved || activity->did_io)
        verdict->last_io_ms = now_ms;
    verdict->stirring = busy_now || activity->runnable || verdict->unexplained_bytes > 0;
    return verdict->mode != LIVENESS_OUTPUT && (busy || moved);
}

static int64_t ask_at(struct verdict *verdict, int64_t quiet_ms, int64_t now_ms)
{
    verdict->asking = true;
    return now_ms + MAX(quiet_ms - verdict->quiet_ms, 0);
}

int64_t verdict_sample(struct verdict *verdict, const struct activity *activity, bool caught_up,
                       int64_t now_ms)
{
    bool first = !verdict->sampled;

    verdict->sampled = true;
    if (shows_progress(verdict, activity, caught_up, now_ms) || verdict->blocked) {
        verdict_progress(verdict, now_ms);
        return VERDICT_NO_QUESTION;
    }
    count_quiet(verdict, now_ms);
    /* Only output could be seen until now, so the window is counted from here. */
    if (first && verdict->mode != LIVENESS_OUTPUT) {
        verdict->unsampled_ms = verdict->quiet_ms;
        verdict->deadline_ms += verdict->unsampled_ms;
    }
    if (activity->cpu_us > 0)
        verdict->next_diagnosis_ms =
            MIN(verdict->next_diagnosis_ms,
                verdict->quiet_ms + REDIAGNOSE_NOTICES * verdict->notice_ms);
    if (verdict->asking)
        return VERDICT_NO_QUESTION;

    if (verdict->interactive && !verdict->prompt_checked && !verdict->stirring &&
        verdict->quiet_ms + verdict->interval_ms >= PROMPT_CHECK_MS)
        return ask_at(verdict, PROMPT_CHECK_MS, now_ms);

    int64_t due_ms = verdict->next_diagnosis_ms;

    if (!verdict->stalled && verdict->deadline_ms <= due_ms + 2 * verdict->rest_ms)
        due_ms = verdict->deadline_ms;
    if (due_ms > verdict->quiet_ms + verdict->rest_ms)
        return VERDICT_NO_QUESTION;
    /* Only the deadline is worth a pass of its own. */
    if (due_ms != verdict->deadline_ms && due_ms > verdict->quiet_ms)
        return VERDICT_NO_QUESTION;
    return ask_at(verdict, due_ms, now_ms);
}

/* Moves a deadline that has come, if the job may be about to go on. Never past a second window. */
static void reprieve(struct verdict *verdict, const struct prospect *prospect)
{
    int64_t last_ms = 2 * verdict->window_ms + verdict->unsampled_ms + AFTER_SLEEP_MS;
    int64_t wait_ms = 0;

    if (verdict->sleep_allowed && prospect->timer_ms > 0) {
        verdict->sleep_allowed = false;
        wait_ms = prospect->timer_ms + AFTER_SLEEP_MS;
    } else if (verdict->mode != LIVENESS_OUTPUT && (verdict->stirring || prospect->running)) {
        wait_ms = verdict->quiet_ms + verdict->interval_ms <= last_ms ? verdict->interval_ms : 0;
    }
    verdict->deadline_ms = MIN(verdict->quiet_ms + wait_ms, last_ms);
}

enum ruling verdict_diagnosed(struct verdict *verdict, uint32_t question,
                              const struct prospect *prospect, int64_t now_ms)
{
    if (!verdict->asking || question != verdict->question)
        return RULING_VOID;
    verdict_drop_question(verdict);
    if (now_ms - prospect->taken_ms > STALE_DIAGNOSIS_MS)
        return RULING_VOID;

    count_quiet(verdict, now_ms);
    verdict->prompt_checked = true;
    if (!verdict_is_quiet(verdict)) {
        verdict->at_prompt = verdict->interactive && prospect->awaits_input && !prospect->running;
        return verdict->at_prompt ? RULING_QUIET : RULING_VOID;
    }
    verdict->next_diagnosis_ms = REDIAGNOSE_FACTOR * verdict->quiet_ms;
    if (verdict->stalled || verdict->quiet_ms < verdict->deadline_ms)
        return RULING_QUIET;
    reprieve(verdict, prospect);
    verdict->stalled = verdict->quiet_ms >= verdict->deadline_ms;
    return verdict->stalled ? RULING_STALLED : RULING_QUIET;
}

bool verdict_is_quiet(const struct verdict *verdict)
{
    return verdict->at_prompt || verdict->quiet_ms >= verdict->notice_ms;
}

const char *const suspicions[] = {
    [SUSPECT_SPIN] = "it uses the CPU with no output or I/O: it may be in an endless loop",
    [SUSPECT_RETRY] =
        "it only repeats lines that it has printed before: it may be retrying in vain",
    NULL,
};

enum suspicion verdict_suspect(const struct verdict *verdict)
{
    int64_t since_ms = verdict->counted_to_ms - MIN(verdict->window_ms, SUSPECT_MAX_MS);

    if (verdict->mode == LIVENESS_OUTPUT || verdict->blocked || verdict_is_quiet(verdict))
        return SUSPECT_NOTHING;
    if (verdict->last_busy_ms > since_ms)
        return verdict->last_io_ms <= since_ms ? SUSPECT_SPIN : SUSPECT_NOTHING;
    if (verdict->last_repeat_ms > since_ms && verdict->last_news_ms <= since_ms)
        return SUSPECT_RETRY;
    return SUSPECT_NOTHING;
}
