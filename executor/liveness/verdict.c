#include "executor/liveness/verdict.h"

#define SAMPLES_PER_WINDOW 8
#define INTERVAL_MIN_MS 125
#define STALE_DIAGNOSIS_MS 2000 /* the daemon was not running when this one arrived */
#define REDIAGNOSE_NOTICES 3    /* how often a quiet job that still runs is diagnosed again */
#define REDIAGNOSE_FACTOR 4     /* one that does not run, each time its quiet has grown this much */
#define LOST_REVIEW_MS 10000    /* its answer will not come */
#define DORMANCY_CHECKS 4       /* at most, in the time after which a job is suspect */
#define INHERIT_MIN_MS 10       /* less than this is two readings of one moment */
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
        .observed_to_ms = now_ms,
        .suspicion = SUSPECT_NOTHING,
    };
    doubt_init(&verdict->doubt, verdict->window_ms);
    verdict->rest_ms =
        REST_MS * SAMPLES_PER_WINDOW <= resolution_ms ? REST_MS : verdict->interval_ms;
    verdict_progress(verdict, now_ms);
}

static void end_quiet(struct verdict *verdict, int64_t now_ms)
{
    verdict->counted_to_ms = now_ms;
    verdict->quiet_ms = verdict->unsampled_ms = 0;
    verdict->deadline_ms = verdict->window_ms;
    verdict->next_diagnosis_ms = verdict->notice_ms;
    verdict->sleep_allowed = verdict->mode != LIVENESS_OUTPUT;
    verdict->stalled = verdict->prompt_checked = verdict->at_prompt = false;
    verdict->logs_retries = false;
    verdict->question++;
    verdict->asking = false;
}

void verdict_progress(struct verdict *verdict, int64_t now_ms)
{
    end_quiet(verdict, now_ms);
    doubt_clear(&verdict->doubt, verdict->observed_ms);
}

void verdict_drop_question(struct verdict *verdict)
{
    verdict->question++;
    verdict->asking = false;
    verdict->review.number = 0;
}

void verdict_output(struct verdict *verdict, struct worth worth, size_t length, int64_t now_ms)
{
    verdict->output_bytes += (int64_t)length;
    verdict->output = MAX(verdict->output, worth.grade);
    if (verdict->mode == LIVENESS_OUTPUT ||
        (verdict->mode == LIVENESS_STRICT ? worth.unseen : worth.grade > GRADE_NOTHING))
        end_quiet(verdict, now_ms);
    else if (worth.grade >= GRADE_REPEATED)
        verdict->logs_retries = true;
}

void verdict_regrade(struct verdict *verdict, enum grade grade)
{
    if (grade >= GRADE_COUNTED)
        verdict->output = MAX(verdict->output, grade);
}

void verdict_set_blocked(struct verdict *verdict, bool blocked, int64_t now_ms)
{
    if (blocked || verdict->blocked)
        verdict_progress(verdict, now_ms);
    verdict->blocked = blocked;
}

static int64_t observed_part(const struct verdict *verdict, int64_t gap_ms)
{
    return MIN(MAX(gap_ms, 0), verdict->rest_ms + verdict->interval_ms + LATE_SAMPLE_MS);
}

static int64_t to_real_time(const struct verdict *verdict, int64_t observed_ms)
{
    return verdict->observed_to_ms - (verdict->observed_ms - observed_ms);
}

static int64_t to_observed_time(const struct verdict *verdict, int64_t real_ms)
{
    int64_t ago_ms = MAX(verdict->observed_to_ms - real_ms, 0);

    return real_ms > 0 ? MAX(verdict->observed_ms - ago_ms, 0) : 0;
}

int64_t verdict_quiet_ms(const struct verdict *verdict, int64_t now_ms)
{
    if (verdict->blocked)
        return 0;
    return verdict->quiet_ms + observed_part(verdict, now_ms - verdict->counted_to_ms);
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

static bool shows_progress(struct verdict *verdict, const struct activity *activity, bool caught_up)
{
    const struct demand *last = add_demand(verdict, activity);
    bool busy_now = is_busy(last->wanted_us, last->latency_us, last->span_us);
    bool busy = busy_now && demand_is_sustained(verdict);
    bool wrote = wrote_elsewhere(verdict, activity->unsure_bytes, caught_up);
    bool only_printed = activity->closeup.taken && activity->closeup.only_piped;
    struct conduct conduct = {
        .output = verdict->output,
        .step = activity->step,
        .ran = verdict->sampled && (activity->cpu_us > 0 || verdict->output > GRADE_NOTHING),
        .busy = busy,
        .moved = activity->moved || (wrote && !only_printed && !activity->unsure_is_faint),
        .unseen = activity->unseen || (wrote && activity->unsure_is_faint),
        .refused = activity->refused,
        .grew = activity->grew,
        .bulk = activity->bulk,
        .closeup = &activity->closeup,
    };

    doubt_sample(&verdict->doubt, &conduct, verdict->observed_ms);
    verdict->output = GRADE_NOTHING;
    verdict->dormant = (verdict->dormant || activity->dormant) && !busy;
    verdict->stirring = busy_now || activity->runnable || verdict->unexplained_bytes > 0;
    return verdict->mode != LIVENESS_OUTPUT &&
           (busy || wrote || (activity->unseen && !verdict->logs_retries) || activity->moved ||
            activity->grew || activity->step >= GRADE_COUNTED);
}

static bool ask_at(struct verdict *verdict, int64_t quiet_ms, int64_t now_ms,
                   struct inquiry *inquiry)
{
    verdict->asking = true;
    *inquiry = (struct inquiry){
        .number = verdict->question,
        .at_ms = now_ms + MAX(quiet_ms - verdict->quiet_ms, 0),
        .since_ms = now_ms - verdict->quiet_ms,
        .stacks = verdict->stalled || quiet_ms == verdict->deadline_ms,
    };
    return true;
}

static void count_sample(struct verdict *verdict, const struct activity *activity, bool first,
                         int64_t now_ms)
{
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
}

static bool ask_of_quiet(struct verdict *verdict, int64_t now_ms, struct inquiry *inquiry)
{
    if (verdict->interactive && !verdict->prompt_checked && !verdict->stirring &&
        verdict->quiet_ms + verdict->interval_ms >= PROMPT_CHECK_MS)
        return ask_at(verdict, PROMPT_CHECK_MS, now_ms, inquiry);

    int64_t due_ms = verdict->next_diagnosis_ms;

    if (!verdict->stalled && verdict->deadline_ms <= due_ms + 2 * verdict->rest_ms)
        due_ms = verdict->deadline_ms;
    if (due_ms > verdict->quiet_ms + verdict->rest_ms)
        return false;
    /* Only the deadline is worth a pass of its own. */
    if (due_ms != verdict->deadline_ms && due_ms > verdict->quiet_ms)
        return false;
    return ask_at(verdict, due_ms, now_ms, inquiry);
}

/* A suspicion ends with the first sample that does not bear it out. */
static void drop_old_findings(struct verdict *verdict)
{
    const struct doubt *doubt = &verdict->doubt;
    int64_t effort_ms = verdict->vanity == VAIN_METER ? doubt->unmetered_ms : doubt->effort_ms;

    if (verdict->observed_ms - effort_ms < VAIN_WINDOWS * verdict->window_ms) {
        verdict->vain = false;
        verdict->vanity = VAIN_NOT;
    }
    if (doubt_suspect(doubt, verdict->observed_ms) == SUSPECT_NOTHING) {
        verdict->suspicion = SUSPECT_NOTHING;
        verdict->next_review_ms = 0;
    }
}

static bool ask_of_doubt(struct verdict *verdict, int64_t now_ms, struct inquiry *inquiry)
{
    const struct doubt *doubt = &verdict->doubt;
    int64_t at_ms = verdict->observed_ms;
    enum vanity vanity = doubt_vanity(doubt, at_ms);
    bool may_be_vain = vanity != VAIN_NOT && !verdict->vain && at_ms >= verdict->next_vanity_ms;
    bool may_be_suspect =
        doubt_suspect(doubt, at_ms) != SUSPECT_NOTHING && at_ms >= verdict->next_review_ms;
    bool may_be_blocked = verdict->dormant && verdict->quiet_ms <= verdict->interval_ms &&
                          at_ms >= verdict->next_dormancy_ms;

    if (verdict->mode == LIVENESS_OUTPUT || !(may_be_vain || may_be_suspect || may_be_blocked))
        return false;
    if (!verdict->vain)
        verdict->vanity = may_be_vain ? vanity : VAIN_NOT;
    verdict->dormant = false;
    verdict->next_dormancy_ms = at_ms + doubt->suspect_ms / DORMANCY_CHECKS;
    *inquiry = verdict->review = (struct inquiry){
        .number = ++verdict->question,
        .at_ms = now_ms,
        .since_ms = to_real_time(verdict, MIN(doubt->news_ms, at_ms - doubt->suspect_ms)),
        .stacks = may_be_vain || may_be_suspect,
    };
    verdict->question++;
    return true;
}

bool verdict_sample(struct verdict *verdict, const struct activity *activity, bool caught_up,
                    int64_t now_ms, struct inquiry *inquiry)
{
    bool first = !verdict->sampled;

    verdict->observed_ms += observed_part(verdict, now_ms - verdict->observed_to_ms);
    verdict->observed_to_ms = now_ms;

    bool progressed = shows_progress(verdict, activity, caught_up);

    verdict->sampled = true;
    if (verdict->blocked)
        verdict_progress(verdict, now_ms);
    else if (progressed)
        end_quiet(verdict, now_ms);
    else
        count_sample(verdict, activity, first, now_ms);
    drop_old_findings(verdict);
    /* The observer holds one question for each job. */
    if (verdict->asking || verdict->blocked ||
        (verdict->review.number && now_ms - verdict->review.at_ms < LOST_REVIEW_MS))
        return false;
    verdict->review.number = 0;
    return (!progressed && ask_of_quiet(verdict, now_ms, inquiry)) ||
           ask_of_doubt(verdict, now_ms, inquiry);
}

/* Never later than the others' own progress, so that two jobs which wait for each other stall. */
static void inherit(struct verdict *verdict, const struct standing *others, int64_t now_ms)
{
    int64_t quiet_ms = MAX(now_ms - others->progress_ms, 0);

    doubt_inherit(&verdict->doubt,
                  &(struct standing){to_observed_time(verdict, others->progress_ms),
                                     to_observed_time(verdict, others->effort_ms),
                                     to_observed_time(verdict, others->news_ms),
                                     to_observed_time(verdict, others->hope_ms)},
                  verdict->observed_ms);
    if (others->progress_ms == 0 || quiet_ms + INHERIT_MIN_MS >= verdict->quiet_ms)
        return;
    end_quiet(verdict, now_ms);
    verdict->quiet_ms = quiet_ms;
    verdict->prompt_checked = true;
}

/* Another process's one long sleep may be what the retries are waiting out. */
static bool is_in_vain(struct verdict *verdict, const struct prospect *prospect)
{
    int64_t wait_ms = prospect->chain.long_timer_ms;

    if (verdict->vain || verdict->vanity == VAIN_NOT)
        return false;
    if (wait_ms > 0 && verdict->next_vanity_ms < verdict->observed_ms - verdict->window_ms) {
        verdict->next_vanity_ms = verdict->observed_ms + wait_ms + AFTER_SLEEP_MS;
        return false;
    }
    verdict->next_vanity_ms = verdict->observed_ms + verdict->window_ms / 2;
    return verdict->vanity == VAIN_RETRY || prospect->chain.awaits_peer;
}

static enum ruling rule_on_doubt(struct verdict *verdict, const struct prospect *prospect)
{
    struct doubt *doubt = &verdict->doubt;
    int64_t at_ms = verdict->observed_ms;

    doubt->blocked = prospect->chain.blocked_ms >= doubt->suspect_ms - doubt->suspect_ms / 4 &&
                     verdict->quiet_ms < doubt->suspect_ms / 2 && !doubt->borrowing;
    drop_old_findings(verdict);
    if (!verdict->review.stacks)
        return RULING_VOID;
    verdict->suspicion = doubt_suspect(doubt, at_ms);
    /* The end of a blocked wait shows in no sample. Other evidence only grows stale. */
    verdict->next_review_ms =
        at_ms + (doubt->blocked ? doubt->suspect_ms / 2 : at_ms - doubt->news_ms);
    if (is_in_vain(verdict, prospect)) {
        verdict->vain = true;
        return RULING_VAIN;
    }
    return verdict->suspicion == SUSPECT_NOTHING ? RULING_VOID : RULING_SUSPECT;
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
                              const struct prospect *prospect, const struct standing *others,
                              int64_t now_ms)
{
    bool is_review = verdict->review.number != 0 && question == verdict->review.number;

    if (!is_review && (!verdict->asking || question != verdict->question))
        return RULING_VOID;
    verdict_drop_question(verdict);
    if (now_ms - prospect->taken_ms > STALE_DIAGNOSIS_MS)
        return RULING_VOID;

    count_quiet(verdict, now_ms);
    if (verdict->mode != LIVENESS_OUTPUT)
        inherit(verdict, others, now_ms);
    if (is_review)
        return rule_on_doubt(verdict, prospect);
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

bool verdict_wants_look(const struct verdict *verdict)
{
    return verdict->mode != LIVENESS_OUTPUT && !verdict->stalled &&
           doubt_wants_look(&verdict->doubt, verdict->observed_ms);
}

void verdict_lend(const struct verdict *verdict, bool guessed, struct standing *standing,
                  int64_t now_ms)
{
    const struct doubt *doubt = &verdict->doubt;
    int64_t news_ms = to_real_time(verdict, doubt->news_ms);
    int64_t effort_ms = to_real_time(verdict, MAX(doubt->effort_ms, doubt->news_ms));
    int64_t hope_ms = to_real_time(verdict, MAX(doubt->busy_ms, doubt->news_ms));
    int64_t progress_ms = now_ms - verdict_quiet_ms(verdict, now_ms);

    standing->progress_ms = MAX(standing->progress_ms, progress_ms);
    standing->effort_ms = MAX(standing->effort_ms, effort_ms);
    standing->hope_ms = MAX(standing->hope_ms, hope_ms);
    if (!guessed)
        standing->news_ms = MAX(standing->news_ms, news_ms);
}
