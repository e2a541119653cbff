/* Cases for the rules of docs/deadlines.md. Those of the global timeout are in test_settings.c. */
#include "policy/deadline.h"
#include "tests/unit/policy_support.h"

#define NONE CALL_UNSET
#define S SECOND_MS

static const char modes[] = "[tools.step]\ntimeout = 'iterations'\n"
                            "[tools.grow]\ntimeout = 'extend'\n"
                            "[profiles.default]\nmax_iterations = 9223372036854775807\n";

struct vector {
    const char *tool;
    int64_t requested_ms, max_iterations, timeout_ms;
};

static void assert_vectors(const struct vector *vectors)
{
    for (; vectors->tool; vectors++) {
        struct call call = plain_call();

        call.tool = vectors->tool;
        call.timeout_ms = vectors->requested_ms;
        call.max_iterations = vectors->max_iterations;
        struct job_spec *spec = resolve(modes, call);

        assert_int_equal(spec->deadlines.timeout_ms, vectors->timeout_ms);
        assert_int_equal(spec->clamped.count,
                         call.timeout_ms != NONE && call.timeout_ms != vectors->timeout_ms);
        job_spec_free(spec);
    }
}

static void the_clocks_have_their_defaults(void **state)
{
    struct job_spec *spec = resolve("", plain_call());

    (void)state;
    assert_int_equal(spec->deadlines.stall_ms, 300 * S);
    assert_int_equal(spec->deadlines.cap_ms, 86400 * S);
    assert_int_equal(spec->deadlines.grace_ms, 5 * S);
    job_spec_free(spec);
}

static void inherit_takes_the_global_timeout_or_clamps_the_calls(void **state)
{
    static const struct vector vectors[] = {
        {"http_request", NONE, NONE, 120 * S},
        {"http_request", 900 * S, NONE, 900 * S},
        {"http_request", 0, NONE, 1 * S},
        {"http_request", 3601 * S, NONE, 3600 * S},
        {"http_request", INT64_MAX, NONE, 3600 * S},
        {0},
    };

    (void)state;
    assert_vectors(vectors);
}

static void unbounded_has_only_the_timeout_that_the_call_gives(void **state)
{
    static const struct vector vectors[] = {
        {"shell", NONE, NONE, 0},
        {"shell", 0, NONE, 0},
        {"shell", 900 * S, NONE, 900 * S},
        {"shell", 99999 * S, NONE, 3600 * S},
        {"node_exec", 99999 * S, NONE, 1800 * S},
        {"npm_exec", 99999 * S, NONE, 1800 * S},
        {"shell", 200, NONE, 1 * S},
        {"shell", INT64_C(1) << 31, NONE, 3600 * S},
        {"shell", INT64_MAX, NONE, 3600 * S},
        {"agent", NONE, NONE, 0},
        {"agent", INT64_MAX, NONE, 86400 * S},
        {0},
    };

    (void)state;
    assert_vectors(vectors);
}

static void an_operator_can_change_max_timeout(void **state)
{
    struct call call = plain_call();

    (void)state;
    call.timeout_ms = 99999 * S;
    struct job_spec *spec = resolve("tools.shell.max_timeout = '2h'", call);

    assert_int_equal(spec->deadlines.timeout_ms, 7200 * S);
    assert_string_equal(spec->clamped.items[0],
                        "timeout 99999 s was clamped to 2 h, the tool's max_timeout");
    job_spec_free(spec);
}

static void iterations_scale_the_timeout_unless_the_call_gives_one(void **state)
{
    static const struct vector vectors[] = {
        {"step", 120 * S, 50, 120 * S}, {"step", 5 * S, 50, 10 * S},
        {"step", 0, 50, 10 * S},        {"step", 9000 * S, 50, 600 * S},
        {"step", NONE, 10, 240 * S},    {"step", NONE, 20, 240 * S},
        {"step", NONE, 21, 252 * S},    {"step", NONE, 25, 300 * S},
        {"step", NONE, 50, 600 * S},    {"step", NONE, INT64_MAX, 600 * S},
        {"step", NONE, NONE, 600 * S},  {0},
    };

    (void)state;
    assert_vectors(vectors);
}

static void extend_starts_from_the_calls_timeout_or_the_tools(void **state)
{
    static const struct vector vectors[] = {
        {"grow", NONE, NONE, 300 * S},
        {"grow", 0, NONE, 300 * S},
        {"grow", 5 * S, NONE, 5 * S},
        {"grow", 9000 * S, NONE, 600 * S},
        {0},
    };

    (void)state;
    assert_vectors(vectors);
}

static void extend_grows_the_budget_while_there_is_progress(void **state)
{
    static const struct {
        int64_t used, elapsed, base, wait;
        enum extend_decision decision;
        bool progressed;
    } vectors[] = {
        {0, 5, 5, 0, EXTEND_STALLED, false},   {0, 5, 5, 5, EXTEND_MORE, true},
        {5, 30, 5, 0, EXTEND_EXHAUSTED, true}, {3, 600, 300, 0, EXTEND_EXHAUSTED, true},
        {3, 480, 120, 120, EXTEND_MORE, true}, {4, 600, 120, 0, EXTEND_EXHAUSTED, true},
        {1, 500, 250, 100, EXTEND_MORE, true}, {0, 12, 5, 0, EXTEND_MORE, true},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(vectors); i++) {
        struct call call = plain_call();
        int64_t wait_ms = -1;

        call.tool = "grow";
        call.timeout_ms = vectors[i].base * S;
        struct job_spec *spec = resolve(modes, call);

        assert_int_equal(deadline_extend(&spec->deadlines, vectors[i].progressed, vectors[i].used,
                                         vectors[i].elapsed * S, &wait_ms),
                         vectors[i].decision);
        assert_int_equal(wait_ms, vectors[i].wait * S);
        job_spec_free(spec);
    }
}

static void a_huge_budget_does_not_wrap(void **state)
{
    struct deadlines huge = {
        .timeout_ms = INT64_MAX / 2 + 1, .max_timeout_ms = INT64_MAX, .max_extensions = INT64_MAX};
    int64_t wait_ms;

    (void)state;
    assert_int_equal(deadline_extend(&huge, true, 0, huge.timeout_ms, &wait_ms), EXTEND_MORE);
    assert_int_equal(wait_ms, INT64_MAX / 2);
    assert_int_equal(deadline_extend(&huge, true, INT64_MAX - 1, 0, &wait_ms), EXTEND_EXHAUSTED);
}

static void changing_a_tools_mode_forgets_the_old_modes_bound(void **state)
{
    struct job_spec *spec = resolve("tools.shell.timeout = 'extend'", plain_call());

    (void)state;
    assert_int_equal(spec->deadlines.max_timeout_ms, 600 * S);
    job_spec_free(spec);
}

static void the_stall_window_is_chosen_within_the_operators_bounds(void **state)
{
    static const struct {
        const char *policy;
        int64_t asked, window;
    } vectors[] = {
        {"", 200, 1 * S},
        {"", 900 * S, 900 * S},
        {"", INT64_MAX, 86400 * S},
        {"profiles.default.max_stall = '10m'", 900 * S, 600 * S},
        {"profiles.default.max_stall = '1m'", NONE, 60 * S},
        {"tools.shell.max_stall = '20s'\nprofiles.default.max_stall = '1m'", 30 * S, 20 * S},
        {"tools.shell.stall = '20s'\nprofiles.default.stall = '1m'", NONE, 20 * S},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(vectors); i++) {
        struct call call = plain_call();

        call.stall_ms = vectors[i].asked;
        struct job_spec *spec = resolve(vectors[i].policy, call);

        assert_int_equal(spec->deadlines.stall_ms, vectors[i].window);
        assert_int_equal(spec->clamped.count,
                         call.stall_ms != NONE && call.stall_ms != vectors[i].window);
        job_spec_free(spec);
    }
}

static void only_a_valid_variable_overrides_the_slots(void **state)
{
    const struct slots configured = {256, 16};
    struct strings ignored = STRINGS("", "0", "-4", "lots");

    (void)state;
    assert_int_equal(deadline_slots("3", configured).count, 3);
    assert_int_equal(deadline_slots(" 16 ", configured).count, 16);
    assert_int_equal(deadline_slots("3", configured).extra, 0);
    assert_int_equal(deadline_slots(NULL, configured).count, 256);
    for (size_t i = 0; i < ignored.count; i++)
        assert_int_equal(deadline_slots(ignored.items[i], configured).count, 256);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_clocks_have_their_defaults),
        cmocka_unit_test(inherit_takes_the_global_timeout_or_clamps_the_calls),
        cmocka_unit_test(unbounded_has_only_the_timeout_that_the_call_gives),
        cmocka_unit_test(an_operator_can_change_max_timeout),
        cmocka_unit_test(iterations_scale_the_timeout_unless_the_call_gives_one),
        cmocka_unit_test(extend_starts_from_the_calls_timeout_or_the_tools),
        cmocka_unit_test(extend_grows_the_budget_while_there_is_progress),
        cmocka_unit_test(a_huge_budget_does_not_wrap),
        cmocka_unit_test(changing_a_tools_mode_forgets_the_old_modes_bound),
        cmocka_unit_test(the_stall_window_is_chosen_within_the_operators_bounds),
        cmocka_unit_test(only_a_valid_variable_overrides_the_slots),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
