/* The deadline rules of docs/deadlines.md, as pure functions. */
#pragma once

#include "lib/units.h"
#include "policy/spec.h"

#define CAP_MAX_MS (24 * HOUR_MS)
#define STALL_MIN_MS SECOND_MS
#define TIMEOUT_MIN_MS SECOND_MS
#define GLOBAL_TIMEOUT_MAX_MS HOUR_MS
#define MAX_SLOTS 65536

/* What an `extend` tool has unless its policy says otherwise. */
#define EXTEND_BASE_MS (300 * SECOND_MS)
#define EXTEND_BUDGET_MS (600 * SECOND_MS)
#define EXTEND_TIMES 5

/* The highest `max_timeout` that a mode allows. */
int64_t deadline_mode_bound_ms(enum timeout_mode mode);

struct timeout_rule {
    enum timeout_mode mode;
    int64_t max_ms;         /* the tool's max_timeout */
    int64_t global_ms;      /* for `inherit` */
    int64_t base_ms;        /* for `extend` */
    int64_t max_iterations; /* for `iterations` */
};

/* A job's timeout, or 0 for none. `requested_ms` is the call's, or CALL_UNSET. */
int64_t deadline_timeout_ms(const struct timeout_rule *rule, int64_t requested_ms);

/* The global timeout that a variable's text sets, or 0 if it is no valid override. */
int64_t deadline_override_ms(const char *variable);

enum extend_decision {
    EXTEND_MORE,
    EXTEND_STALLED,   /* the period saw no progress */
    EXTEND_EXHAUSTED, /* no extension is left, or the budget cannot grow */
};

/* In `extend` mode: min(base * (extensions + 1), the bound), without overflow. */
int64_t deadline_budget_ms(const struct deadlines *deadlines, int64_t extensions);

/*
 * Decides for a job in `extend` mode whose budget ran out after `used` extensions. With
 * EXTEND_MORE, *wait_ms is the time from `elapsed_ms` to the end of the new budget, never negative.
 */
enum extend_decision deadline_extend(const struct deadlines *deadlines, bool progressed,
                                     int64_t used, int64_t elapsed_ms, int64_t *wait_ms);

/* The daemon's slots: SANDGLASS_SLOTS (`variable`, or NULL) if it is valid, else `configured`. */
struct slots deadline_slots(const char *variable, struct slots configured);
