#include "policy/deadline.h"

#include "lib/units.h"

/* min(base * (extensions + 1), the bound), without overflow. */
static int64_t budget_ms(const struct deadlines *deadlines, int64_t extensions)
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
    int64_t grown = budget_ms(deadlines, used + 1);

    if (grown <= budget_ms(deadlines, used))
        return EXTEND_EXHAUSTED;
    *wait_ms = grown - MIN(MAX(elapsed_ms, 0), grown);
    return EXTEND_MORE;
}

int64_t deadline_slots(const char *variable, int64_t configured)
{
    struct error ignored;
    int64_t slots;

    if (!variable || units_parse_count(variable, &slots, &ignored) < 0 || slots == 0)
        return configured;
    return slots;
}
