/* The loop's armed timers, soonest first: a pairing heap, which needs no memory of its own. */
#pragma once

#include "executor/loop/loop.h"

struct timers {
    struct timer *soonest;
};

void timers_insert(struct timers *timers, struct timer *timer);
void timers_remove(struct timers *timers, struct timer *timer);
