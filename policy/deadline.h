/* The deadline rules of docs/deadlines.md, as pure functions. */
#pragma once

#include "policy/spec.h"

enum extend_decision {
    EXTEND_MORE,
    EXTEND_STALLED,   /* the period saw no progress */
    EXTEND_EXHAUSTED, /* no extension is left, or the budget cannot grow */
};

/*
 * Decides for a job in `extend` mode whose budget ran out after `used` extensions. With
 * EXTEND_MORE, *wait_ms is the time from `elapsed_ms` to the end of the new budget, never negative.
 */
enum extend_decision deadline_extend(const struct deadlines *deadlines, bool progressed,
                                     int64_t used, int64_t elapsed_ms, int64_t *wait_ms);

/* The daemon's slots: SANDGLASS_SLOTS (`variable`, or NULL) if it is valid, else `configured`. */
int64_t deadline_slots(const char *variable, int64_t configured);
