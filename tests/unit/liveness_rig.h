/* Plays a job to the verdict. */
#pragma once

#include "executor/liveness/verdict.h"
#include "lib/units.h"

#define WINDOW_MS 3000
#define LIVES (-1)
#define NO_QUESTION (-1)

/* A job that does the same in every interval. */
struct habit {
    int cpu_percent, held_percent, latency_percent;
    bool moved, runnable, awaits_input, output_under_way;
    int grade, output_bytes, written_bytes;
    enum grade step;
    bool grew, dormant, unseen, refused, faint;
    struct closeup closeup;
    struct chain_evidence chain;
    int64_t sleep_ms; /* it sleeps this long, over and over */
};

/* Plays the daemon and the observer. */
struct rig {
    struct verdict verdict;
    int64_t now_ms, sampled_ms, question_ms;
    struct inquiry inquiry;
    const struct verdict *awaited;
};

static inline struct rig rig_new(enum liveness mode, int64_t window_ms)
{
    struct rig rig = {.question_ms = NO_QUESTION};

    verdict_init(&rig.verdict, mode, window_ms, 0, 0);
    return rig;
}

static inline int64_t sample(struct rig *rig, const struct habit *habit)
{
    int64_t span_us = (rig->now_ms - rig->sampled_ms) * 1000;
    struct activity activity = {
        .span_us = span_us,
        .cpu_us = span_us * habit->cpu_percent / 100,
        .held_us = span_us * habit->held_percent / 100,
        .latency_us = span_us * habit->latency_percent / 100,
        .unsure_bytes = habit->written_bytes,
        .moved = habit->moved,
        .runnable = habit->runnable,
        .grew = habit->grew,
        .unseen = habit->unseen,
        .refused = habit->refused,
        .unsure_is_faint = habit->faint,
        .dormant = habit->dormant,
        .step = habit->step,
        .closeup = habit->closeup,
    };
    struct worth worth = {habit->grade, habit->grade == GRADE_NEW};

    rig->sampled_ms = rig->now_ms;
    if (habit->output_bytes > 0)
        verdict_output(&rig->verdict, worth, (size_t)habit->output_bytes, rig->now_ms);
    if (!verdict_sample(&rig->verdict, &activity, !habit->output_under_way, rig->now_ms,
                        &rig->inquiry))
        return NO_QUESTION;
    return rig->inquiry.at_ms;
}

/* Returns the time of the stall, or LIVES. */
static inline int64_t play(struct rig *rig, const struct habit *habit, int64_t until_ms)
{
    while (rig->now_ms < until_ms) {
        bool asked = rig->question_ms != NO_QUESTION;
        uint32_t question = rig->inquiry.number;

        bool rests = !habit->cpu_percent && !habit->held_percent && !habit->runnable &&
                     !habit->moved && !habit->output_bytes && !rig->verdict.interactive;
        int64_t step_ms = rests ? rig->verdict.rest_ms : rig->verdict.interval_ms;

        rig->now_ms = asked ? rig->question_ms : rig->now_ms + step_ms;
        /* A review is answered with the sample that asked for it. */
        rig->question_ms = rig->now_ms > rig->sampled_ms ? sample(rig, habit) : NO_QUESTION;

        int64_t left_ms = habit->sleep_ms ? habit->sleep_ms - rig->now_ms % habit->sleep_ms : 0;
        struct prospect prospect = {
            .taken_ms = rig->now_ms,
            .timer_ms = left_ms <= rig->verdict.window_ms ? left_ms : 0,
            .awaits_input = habit->awaits_input,
            .chain = habit->chain,
        };
        struct standing others = {0};

        if (rig->awaited)
            verdict_lend(rig->awaited, false, &others, rig->now_ms);
        enum ruling ruling =
            asked ? verdict_diagnosed(&rig->verdict, question, &prospect, &others, rig->now_ms)
                  : RULING_VOID;

        if (ruling == RULING_STALLED || ruling == RULING_VAIN)
            return rig->now_ms;
    }
    return LIVES;
}
