#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "tests/unit/liveness_rig.h"

#define PRINTS(worth) .grade = GRADE_##worth, .output_bytes = 9
#define LOOKED(...) .closeup = {.taken = true, __VA_ARGS__}
#define RETRIES LOOKED(.refused = true, .printed = true, .tie = TIE_REFUSED)

static void each_activity_meets_its_fate(void **state)
{
    static const struct {
        const char *name;
        struct habit habit;
        enum suspicion suspicion;
        bool stalls;
    } rows[] = {
        {"news", {PRINTS(NEW), RETRIES}, SUSPECT_NOTHING, false},
        {"new steps", {.step = GRADE_NEW}, SUSPECT_NOTHING, false},
        {"numbered steps", {.step = GRADE_COUNTED}, SUSPECT_NOTHING, false},
        {"the same step", {.step = GRADE_REPEATED}, SUSPECT_NOTHING, true},
        {"what /proc cannot judge", {.unseen = true}, SUSPECT_UNSEEN, false},
        {"a few bytes to nowhere", {.written_bytes = 9, .faint = true}, SUSPECT_UNSEEN, false},
        {"a count beside refusals that /proc shows",
         {PRINTS(COUNTED), .refused = true},
         SUSPECT_REFUSED,
         false},
        {"a count of work", {PRINTS(COUNTED), LOOKED(.printed = true)}, SUSPECT_NOTHING, false},
        {"a count of work, beside a thread that retries",
         {PRINTS(COUNTED), LOOKED(.refused = true, .printed = true)},
         SUSPECT_NOTHING,
         false},
        {"a count of polls",
         {PRINTS(COUNTED), LOOKED(.polled = true, .printed = true, .tie = TIE_POLL)},
         SUSPECT_POLL,
         false},
        {"a count of attempts", {PRINTS(COUNTED), RETRIES}, SUSPECT_REFUSED, true},
        {"attempts that will run out", {PRINTS(BOUNDED), RETRIES}, SUSPECT_REFUSED, false},
        {"attempts while it computes",
         {PRINTS(COUNTED), .cpu_percent = 100, RETRIES},
         SUSPECT_REFUSED,
         false},
        {"attempts while data moves",
         {PRINTS(COUNTED), .moved = true, RETRIES},
         SUSPECT_REFUSED,
         false},
        {"a scan of ports",
         {PRINTS(REPEATED),
          LOOKED(.refused = true, .newly_refused = true, .printed = true, .tie = TIE_REFUSED)},
         SUSPECT_REFUSED,
         false},
        {"attempts on a full disk",
         {.moved = true, LOOKED(.refused = true, .out_of_room = true)},
         SUSPECT_REFUSED,
         true},
        {"a spin", {.cpu_percent = 100}, SUSPECT_SPIN, false},
        {"a spin that grows", {.cpu_percent = 100, .grew = true}, SUSPECT_SPIN, false},
        {"a spin at end of file",
         {.cpu_percent = 100, LOOKED(.refused = true, .spun = true)},
         SUSPECT_REFUSED,
         true},
        {"a count of work, with a look at stdin in each step",
         {PRINTS(COUNTED), .cpu_percent = 100,
          LOOKED(.refused = true, .spun = true, .printed = true, .tie = TIE_REFUSED)},
         SUSPECT_REFUSED,
         false},
        {"a count of work, in a folder that exists",
         {PRINTS(COUNTED),
          LOOKED(.refused = true, .found_existing = true, .printed = true, .tie = TIE_REFUSED)},
         SUSPECT_REFUSED,
         false},
        {"gathering", {.grew = true}, SUSPECT_NOTHING, false},
        {"the same line", {PRINTS(REPEATED)}, SUSPECT_LINES, false},
        {"a clock", {PRINTS(TICKED)}, SUSPECT_CLOCK, false},
        {"a meter", {PRINTS(TICKED), .chain.awaits_peer = true}, SUSPECT_CLOCK, true},
        {"a countdown", {PRINTS(BOUNDED), .chain.awaits_peer = true}, SUSPECT_NOTHING, false},
        {"data that is not looked at", {.moved = true, .cpu_percent = 100}, SUSPECT_NOTHING, false},
        {"data that no call explains",
         {.moved = true, LOOKED(.unexplained = true)},
         SUSPECT_NOTHING,
         false},
        {"pings",
         {.moved = true, LOOKED(.received = GRADE_REPEATED, .exchanged = true)},
         SUSPECT_EXCHANGE,
         false},
        {"a poll that advances",
         {.moved = true, LOOKED(.received = GRADE_COUNTED, .exchanged = true)},
         SUSPECT_NOTHING,
         false},
        {"a heartbeat file",
         {.moved = true, LOOKED(.written = GRADE_REPEATED)},
         SUSPECT_REWRITE,
         false},
        {"crashes",
         {PRINTS(REPEATED), .grew = true, .cpu_percent = 50, LOOKED(.crashed = true)},
         SUSPECT_CRASH,
         false},
        {"a sidecar",
         {PRINTS(NEW), .dormant = true, .chain.blocked_ms = HOUR_MS},
         SUSPECT_BLOCKED,
         false},
        {"a worker that is waited for", {PRINTS(NEW), .dormant = true}, SUSPECT_NOTHING, false},
    };
    static const int64_t windows_ms[] = {WINDOW_MS, 30 * SECOND_MS, 5 * MINUTE_MS};

    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(rows) * ARRAY_LENGTH(windows_ms); i++) {
        const struct habit *habit = &rows[i % ARRAY_LENGTH(rows)].habit;
        typeof(rows[0]) *row = &rows[i % ARRAY_LENGTH(rows)];
        int64_t window_ms = windows_ms[i / ARRAY_LENGTH(rows)];
        struct rig rig = rig_new(LIVENESS_ACTIVITY, window_ms);
        int64_t stalled_ms = play(&rig, habit, MIN(7 * window_ms / 4, MINUTE_MS));

        if (rig.verdict.suspicion != row->suspicion)
            fail_msg("%s: suspicion %d", row->name, rig.verdict.suspicion);
        if (stalled_ms == LIVES)
            stalled_ms = play(&rig, habit, 10 * window_ms);
        if (row->stalls ? stalled_ms < window_ms || stalled_ms > 2 * window_ms + 2 * SECOND_MS
                        : stalled_ms != LIVES)
            fail_msg("%s: stalled at %jd", row->name, (intmax_t)stalled_ms);

        rig = rig_new(LIVENESS_OUTPUT, window_ms);
        stalled_ms = play(&rig, habit, 10 * window_ms);
        assert_int_equal(stalled_ms == LIVES, habit->output_bytes > 0);
        assert_int_equal(rig.verdict.suspicion, SUSPECT_NOTHING);
    }
}

static void news_ends_a_suspicion_and_a_stall_that_was_only_reported(void **state)
{
    struct rig rig = rig_new(LIVENESS_ACTIVITY, WINDOW_MS);
    struct habit retries = {PRINTS(COUNTED), RETRIES};

    (void)state;
    assert_int_not_equal(play(&rig, &retries, MINUTE_MS), LIVES);
    assert_int_equal(play(&rig, &retries, MINUTE_MS), LIVES);
    assert_true(rig.verdict.vain && verdict_wants_look(&rig.verdict));
    play(&rig, &(struct habit){PRINTS(NEW)}, rig.now_ms + 1);
    assert_false(rig.verdict.vain || verdict_wants_look(&rig.verdict));
    assert_int_equal(rig.verdict.suspicion, SUSPECT_NOTHING);
    assert_in_range(play(&rig, &retries, HOUR_MS) - MINUTE_MS, 2 * WINDOW_MS, 3 * WINDOW_MS);
}

static void retries_wait_out_one_long_sleep_of_another_process(void **state)
{
    struct rig rig = rig_new(LIVENESS_ACTIVITY, WINDOW_MS);
    struct habit habit = {PRINTS(COUNTED), RETRIES, .chain.long_timer_ms = 2000};

    (void)state;
    assert_in_range(play(&rig, &habit, MINUTE_MS), 2 * WINDOW_MS + 2000, 3 * WINDOW_MS);
}

/* Plays both, the first waiting for the second. Returns the time of the first one's stall. */
static int64_t play_pair(struct rig rigs[2], const struct habit habits[2], int64_t until_ms)
{
    int64_t stalled_ms = LIVES;

    rigs[0].awaited = &rigs[1].verdict;
    while (stalled_ms == LIVES && rigs[0].now_ms < until_ms) {
        stalled_ms = play(&rigs[0], &habits[0], rigs[0].now_ms + 1);
        play(&rigs[1], &habits[1], rigs[0].now_ms);
    }
    return stalled_ms;
}

static void a_job_shares_the_fate_of_the_one_that_it_waits_for(void **state)
{
    static const struct {
        const char *name;
        struct habit habits[2];
        bool mutual, stalls;
        enum suspicion suspicion;
    } rows[] = {
        {"one that works", {{0}, {PRINTS(NEW)}}, .suspicion = SUSPECT_NOTHING},
        {"one that only spins", {{0}, {.cpu_percent = 100}}, .suspicion = SUSPECT_NEIGHBOUR},
        {"one that is idle", {{0}, {0}}, .stalls = true},
        {"each other", {{0}, {0}}, .mutual = true, .stalls = true},
        {"retries while it works",
         {{PRINTS(COUNTED), RETRIES}, {PRINTS(NEW)}},
         .suspicion = SUSPECT_NOTHING},
        {"retries of each other",
         {{PRINTS(COUNTED), RETRIES}, {PRINTS(COUNTED), RETRIES}},
         .mutual = true,
         .stalls = true},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        struct rig rigs[] = {rig_new(LIVENESS_ACTIVITY, WINDOW_MS),
                             rig_new(LIVENESS_ACTIVITY, WINDOW_MS)};

        rigs[1].awaited = rows[i].mutual ? &rigs[0].verdict : NULL;
        int64_t stalled_ms = play_pair(rigs, rows[i].habits, MINUTE_MS);

        if (rows[i].stalls ? stalled_ms == LIVES || stalled_ms > 3 * WINDOW_MS
                           : stalled_ms != LIVES || rigs[0].verdict.suspicion != rows[i].suspicion)
            fail_msg("%s: stalled at %jd, suspicion %d", rows[i].name, (intmax_t)stalled_ms,
                     rigs[0].verdict.suspicion);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_activity_meets_its_fate),
        cmocka_unit_test(news_ends_a_suspicion_and_a_stall_that_was_only_reported),
        cmocka_unit_test(retries_wait_out_one_long_sleep_of_another_process),
        cmocka_unit_test(a_job_shares_the_fate_of_the_one_that_it_waits_for),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
