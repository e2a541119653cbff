#include "executor/liveness/doubt.h"

#include "lib/util.h"

#define LOOK_AFTER_PARTS 16 /* of the time after which a job is suspect */
#define SUSPECT_SAMPLES 2
#define HOPE_FACTOR 2 /* times that time: how long a job lives on what may not be news */

const char *const suspicions[] = {
    [SUSPECT_BLOCKED] = "its main process is blocked, and only others are active",
    [SUSPECT_REFUSED] = "it keeps making a call that fails, and may be retrying in vain",
    [SUSPECT_SPIN] = "it uses the CPU with no new output or I/O, and may be in an endless loop",
    [SUSPECT_EXCHANGE] = "it only sends or receives the same small messages, such as pings",
    [SUSPECT_CRASH] = "it keeps running a command that fails",
    [SUSPECT_POLL] = "it keeps looking for something that does not change",
    [SUSPECT_LINES] = "it only repeats lines that it has printed before",
    [SUSPECT_CLOCK] = "only times and rates change in what it draws",
    [SUSPECT_REWRITE] = "it only reads or writes the same few bytes again",
    [SUSPECT_UNSEEN] = "it shows no progress, but without eBPF not all that it does can be seen",
    [SUSPECT_NEIGHBOUR] = "it waits, and the job that it seems to wait for may never be done",
    NULL,
};

/* The first turn of a loop is news, and the rest of two windows is left for it. */
int64_t doubt_suspect_ms(int64_t window_ms)
{
    return MIN(window_ms + window_ms / 3, SUSPECT_MAX_MS);
}

void doubt_init(struct doubt *doubt, int64_t window_ms)
{
    *doubt = (struct doubt){.window_ms = window_ms, .suspect_ms = doubt_suspect_ms(window_ms)};
}

static void note_news(struct doubt *doubt, int64_t at_ms)
{
    if (at_ms <= doubt->news_ms)
        return;
    doubt->news_ms = at_ms;
    doubt->active_ms = MAX(doubt->active_ms, at_ms);
    doubt->active_count = 0;
    doubt->longest_gap_ms = 0;
}

static void note_effort(struct doubt *doubt, int64_t at_ms)
{
    doubt->effort_ms = MAX(doubt->effort_ms, at_ms);
    doubt->first_refusal_ms = MAX(doubt->first_refusal_ms, at_ms);
    if (at_ms >= doubt->last_refusal_ms)
        doubt->refusals = 0;
}

static void note_own_news(struct doubt *doubt, int64_t now_ms)
{
    note_news(doubt, now_ms);
    doubt->own_news_ms = now_ms;
    doubt->borrowing = false;
}

void doubt_clear(struct doubt *doubt, int64_t now_ms)
{
    note_own_news(doubt, now_ms);
    note_effort(doubt, now_ms);
    doubt->unmetered_ms = doubt->plain_news_ms = now_ms;
    doubt->ran_since = false;
    doubt->looked_news = 0;
}

void doubt_inherit(struct doubt *doubt, const struct standing *others, int64_t now_ms)
{
    int64_t hope_ms = MIN(others->hope_ms, doubt->own_news_ms + HOPE_FACTOR * doubt->suspect_ms);

    note_news(doubt, MAX(others->news_ms, hope_ms));
    note_effort(doubt, others->effort_ms);
    doubt->unmetered_ms = MAX(doubt->unmetered_ms, others->effort_ms);
    doubt->borrowing = others->progress_ms > 0 && now_ms - others->progress_ms < doubt->window_ms;
}

static bool was_shown(const struct doubt *doubt, enum suspicion sign, int64_t now_ms)
{
    int64_t lately_ms = MAX(2 * doubt->longest_gap_ms, doubt->suspect_ms / 2);

    return doubt->shown_ms[sign] > 0 && now_ms - doubt->shown_ms[sign] <= lately_ms;
}

static bool is_plain_news(const struct doubt *doubt, const struct conduct *conduct, int64_t now_ms)
{
    /* A runaway loop grows too, and a program that keeps crashing reads and grows in each life. */
    bool takes_in = conduct->bulk || (conduct->grew && !conduct->busy);

    return conduct->output == GRADE_NEW || conduct->step == GRADE_NEW || conduct->closeup->plenty ||
           (takes_in && !was_shown(doubt, SUSPECT_CRASH, now_ms));
}

/* A number that rises counts work, unless the thread that shows it only tries the same again. */
static bool counts_work(const struct doubt *doubt, enum grade grade)
{
    return grade == GRADE_NEW || (grade == GRADE_BOUNDED && doubt->tie < TIE_REFUSED) ||
           (grade == GRADE_COUNTED && doubt->tie < TIE_POLL);
}

static bool is_news(struct doubt *doubt, const struct conduct *conduct)
{
    const struct closeup *closeup = conduct->closeup;
    bool fresh_data =
        closeup->received >= GRADE_COUNTED ||
        (conduct->moved && (counts_work(doubt, doubt->written) || closeup->unexplained));

    /* Looks can be interrupted. Data that was not seen is taken to be like the last that was. */
    if (closeup->taken && conduct->moved)
        doubt->last_was_stale = !fresh_data;
    else if (conduct->moved)
        fresh_data = !doubt->last_was_stale;
    return fresh_data || counts_work(doubt, conduct->output) || counts_work(doubt, conduct->step);
}

static void note_signs(struct doubt *doubt, const struct conduct *conduct, int64_t now_ms)
{
    const struct closeup *closeup = conduct->closeup;
    const bool signs[SUSPICIONS] = {
        [SUSPECT_REFUSED] = closeup->refused || conduct->refused,
        [SUSPECT_SPIN] = conduct->busy && !was_shown(doubt, SUSPECT_CRASH, now_ms),
        [SUSPECT_EXCHANGE] = closeup->exchanged && conduct->moved,
        [SUSPECT_CRASH] = closeup->crashed,
        [SUSPECT_POLL] = closeup->polled,
        [SUSPECT_LINES] = conduct->output >= GRADE_REPEATED,
        [SUSPECT_CLOCK] = conduct->output == GRADE_TICKED,
        [SUSPECT_REWRITE] = conduct->moved || conduct->grew || conduct->step >= GRADE_COUNTED,
        [SUSPECT_UNSEEN] = conduct->unseen,
    };

    for (int i = 0; i < SUSPICIONS; i++)
        if (signs[i])
            doubt->shown_ms[i] = now_ms;
}

/*
 * True if what moved was the trace of its attempts: the time stamp of a file that has no room, or
 * its own complaints passing through a pipe.
 */
static bool only_tried(const struct doubt *doubt, const struct closeup *closeup)
{
    if (!closeup->taken || closeup->unexplained)
        return false;
    if (closeup->out_of_room && doubt->written <= GRADE_REPEATED)
        return true;
    return closeup->only_piped && doubt->tie == TIE_REFUSED && doubt->written <= GRADE_COUNTED;
}

/* A count of attempts never gets ahead of the refusals, and a busy job's may be one of work. */
static bool counts_attempts(const struct doubt *doubt, const struct conduct *conduct)
{
    return doubt->refused_since_count && !conduct->busy && !conduct->closeup->found_existing;
}

static void weigh_effort(struct doubt *doubt, const struct conduct *conduct, int64_t now_ms)
{
    const struct closeup *closeup = conduct->closeup;
    bool works = (conduct->moved && !only_tried(doubt, closeup)) || conduct->grew ||
                 conduct->unseen || (conduct->busy && conduct->ran && !closeup->spun);
    enum grade shown = MAX(conduct->output, conduct->step >= GRADE_COUNTED ? conduct->step : 0);

    if (works || shown >= GRADE_REPEATED)
        doubt->unmetered_ms = now_ms;
    else if (shown == GRADE_TICKED)
        doubt->ticked_ms = now_ms;

    doubt->refused_since_count |= closeup->refused;

    /* Whatever prints without being refused may be at work on something else. */
    bool strays = closeup->newly_refused || closeup->received >= GRADE_COUNTED ||
                  (shown >= GRADE_REPEATED && doubt->tie < TIE_REFUSED) ||
                  (conduct->output == GRADE_COUNTED && !counts_attempts(doubt, conduct));

    doubt->refused_since_count &= conduct->output != GRADE_COUNTED;
    if (works || shown >= GRADE_BOUNDED || (strays && doubt->refusals > 0)) {
        note_effort(doubt, now_ms);
    } else if (closeup->refused && !strays) {
        doubt->first_refusal_ms = doubt->refusals++ ? doubt->first_refusal_ms : now_ms;
        doubt->last_refusal_ms = now_ms;
    }
}

static void note_repetition(struct doubt *doubt, bool looked, int64_t now_ms)
{
    /* All that a look first sees is new to it. If the very next turn is the same, so was that. */
    if (looked && doubt->looked_news <= 1 && doubt->news_ms == doubt->own_news_ms) {
        doubt->news_ms = MAX(doubt->plain_news_ms, doubt->news_ms - doubt->suspect_ms / 2);
        doubt->own_news_ms = doubt->news_ms;
        doubt->looked_news = 2;
    }
    doubt->longest_gap_ms = MAX(doubt->longest_gap_ms, now_ms - doubt->active_ms);
    doubt->active_ms = now_ms;
    doubt->active_count++;
}

void doubt_sample(struct doubt *doubt, const struct conduct *conduct, int64_t now_ms)
{
    const struct closeup *closeup = conduct->closeup;
    bool active = conduct->output > GRADE_NOTHING || conduct->step >= GRADE_COUNTED ||
                  conduct->busy || conduct->moved || conduct->grew || conduct->unseen;

    if (closeup->printed)
        doubt->tie = closeup->tie;
    /* Never TIE_REFUSED, which can end a job: the thread that prints may be another. */
    if (conduct->refused)
        doubt->refused_ms = now_ms;
    if (doubt->refused_ms > 0)
        doubt->tie = now_ms - doubt->refused_ms <= doubt->suspect_ms / 2 ? TIE_POLL : TIE_NONE;
    if (conduct->busy)
        doubt->busy_ms = now_ms;
    doubt->ran_since |= conduct->ran;
    doubt->written = MAX(doubt->written, closeup->written);
    if (is_plain_news(doubt, conduct, now_ms)) {
        doubt_clear(doubt, now_ms);
        doubt->last_was_stale = false;
        doubt->tie = closeup->taken ? doubt->tie : TIE_NONE;
        doubt->written = GRADE_NOTHING;
        return;
    }
    weigh_effort(doubt, conduct, now_ms);
    note_signs(doubt, conduct, now_ms);
    if (is_news(doubt, conduct)) {
        note_own_news(doubt, now_ms);
        doubt->looked_news += closeup->taken;
    } else if (active) {
        note_repetition(doubt, closeup->taken, now_ms);
    }
    if (conduct->moved)
        doubt->written = GRADE_NOTHING;
}

bool doubt_wants_look(const struct doubt *doubt, int64_t now_ms)
{
    return doubt->ran_since &&
           now_ms - doubt->plain_news_ms >= doubt->suspect_ms / LOOK_AFTER_PARTS;
}

enum suspicion doubt_suspect(const struct doubt *doubt, int64_t now_ms)
{
    int64_t lately_ms = MAX(2 * doubt->longest_gap_ms, doubt->suspect_ms / 2);

    if (doubt->blocked)
        return SUSPECT_BLOCKED;
    if (now_ms - doubt->news_ms < doubt->suspect_ms)
        return SUSPECT_NOTHING;
    if (doubt->active_count < SUSPECT_SAMPLES || now_ms - doubt->active_ms > lately_ms)
        return doubt->borrowing ? SUSPECT_NEIGHBOUR : SUSPECT_NOTHING;
    for (int sign = 0; sign < SUSPICIONS; sign++)
        if (doubt->shown_ms[sign] > doubt->news_ms && was_shown(doubt, sign, now_ms))
            return sign;
    return SUSPECT_NOTHING;
}

enum vanity doubt_vanity(const struct doubt *doubt, int64_t now_ms)
{
    int64_t since_ms = now_ms - VAIN_WINDOWS * doubt->window_ms;

    if (doubt->last_refusal_ms == now_ms && doubt->effort_ms <= since_ms &&
        doubt->refusals >= VAIN_REFUSALS && now_ms - doubt->first_refusal_ms >= doubt->window_ms)
        return VAIN_RETRY;
    return doubt->ticked_ms == now_ms && doubt->unmetered_ms <= since_ms ? VAIN_METER : VAIN_NOT;
}
