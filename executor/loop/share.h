/*
 * One party's share of the loop: a few milliseconds of each turn, for all its work together. Work
 * that finds the share spent waits in line for the next turn, so a party gains nothing by dividing
 * its work among many descriptors.
 */
#pragma once

#include "executor/loop/loop.h"

/* A place in a share's line. It is embedded in its owner, which `run` may free. */
struct claim {
    void (*run)(struct claim *claim);
    bool waiting;
    TAILQ_ENTRY(claim) link;
};

struct share {
    struct timer next_turn;
    TAILQ_HEAD(, claim) line;
    uint64_t turn; /* the one that `spent_us` counts */
    int64_t spent_us, entered_us;
    unsigned depth;
};

void share_init(struct share *share, struct loop *loop);
bool share_has_time(struct share *share);
/* The time between these is charged to the share. They nest. */
void share_enter(struct share *share);
void share_leave(struct share *share);

/* Runs the claim now, charging the share, if it has time and nobody is in line; else queues it. */
void share_run(struct share *share, struct claim *claim);
/* Has it run later, from the loop. Both of these are harmless when repeated. */
void share_queue(struct share *share, struct claim *claim);
void share_withdraw(struct share *share, struct claim *claim);
