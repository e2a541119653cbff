#include "policy/deadline.h"

#include <string.h>

#define STEP_MIN_MS (10 * SECOND_MS)
#define STEP_USUAL_MS (240 * SECOND_MS)
#define STEP_MAX_MS (600 * SECOND_MS)
#define ITERATION_MS (12 * SECOND_MS)

int64_t deadline_mode_bound_ms(enum timeout_mode mode)
{
    if (mode == TIMEOUT_INHERIT)
        return GLOBAL_TIMEOUT_MAX_MS;
    return mode == TIMEOUT_ITERATIONS ? STEP_MAX_MS : CAP_MAX_MS;
}

int64_t deadline_timeout_ms(const struct timeout_rule *rule, int64_t requested_ms)
{
    int64_t wanted = requested_ms, least = TIMEOUT_MIN_MS;

    switch (rule->mode) {
    case TIMEOUT_INHERIT:
        if (requested_ms == CALL_UNSET)
            wanted = rule->global_ms;
        break;
    case TIMEOUT_UNBOUNDED:
        if (requested_ms <= 0)
            return 0;
        break;
    case TIMEOUT_EXTEND:
        if (requested_ms <= 0)
            wanted = rule->base_ms;
        break;
    case TIMEOUT_ITERATIONS:
        least = STEP_MIN_MS;
        if (requested_ms == CALL_UNSET)
            wanted = MAX(STEP_USUAL_MS,
                         ITERATION_MS * MIN(rule->max_iterations, STEP_MAX_MS / ITERATION_MS));
        break;
    }
    return MIN(MAX(wanted, least), MIN(rule->max_ms, deadline_mode_bound_ms(rule->mode)));
}

int64_t deadline_override_ms(const char *variable)
{
    const char *digits = variable ? variable + (*variable == '+') : "";
    struct error ignored;
    int64_t ms;

    if (digits[strspn(digits, "0123456789")] || units_parse_duration(digits, &ms, &ignored) < 0)
        return 0;
    return ms <= GLOBAL_TIMEOUT_MAX_MS ? ms : 0;
}

int64_t deadline_budget_ms(const struct deadlines *deadlines, int64_t extensions)
{
    int64_t periods, budget;

    if (__builtin_add_overflow(extensions, 1, &periods) ||
        __builtin_mul_overflow(deadlines->timeout_ms, periods, &budget))
        return deadlines->max_timeout_ms;
    return MIN(budget, deadlines->max_timeout_ms);
}

enum extend_decision deadline_extend(const struct deadlines *deadlines, bool progressed,
                                     int64_t used, int64_t elapsed_ms, int64_t *wait_ms)
{
    *wait_ms = 0;
    if (!progressed)
        return EXTEND_STALLED;
    if (used >= deadlines->max_extensions)
        return EXTEND_EXHAUSTED;
    int64_t grown = deadline_budget_ms(deadlines, used + 1);

    if (grown <= deadline_budget_ms(deadlines, used))
        return EXTEND_EXHAUSTED;
    *wait_ms = grown - MIN(MAX(elapsed_ms, 0), grown);
    return EXTEND_MORE;
}

struct slots deadline_slots(const char *variable, struct slots configured)
{
    struct error ignored;
    int64_t count;

    if (!variable || units_parse_count(variable, &count, &ignored) < 0 || count == 0)
        return configured;
    return (struct slots){.count = MIN(count, MAX_SLOTS)};
}
