#include "executor/loop/share.h"

#include "executor/loop/internal.h"
#include "lib/io.h"

#define SHARE_US 2000

static void renew(struct share *share)
{
    uint64_t turn = loop_turn_number(share->next_turn.loop);

    if (share->turn != turn)
        share->spent_us = 0;
    share->turn = turn;
}

bool share_has_time(struct share *share)
{
    renew(share);
    return share->spent_us + (share->depth ? clock_now_us() - share->entered_us : 0) < SHARE_US;
}

void share_enter(struct share *share)
{
    renew(share);
    if (share->depth++ == 0)
        share->entered_us = clock_now_us();
}

void share_leave(struct share *share)
{
    if (--share->depth == 0)
        share->spent_us += clock_now_us() - share->entered_us;
}

void share_queue(struct share *share, struct claim *claim)
{
    if (claim->waiting)
        return;
    claim->waiting = true;
    TAILQ_INSERT_TAIL(&share->line, claim, link);
    if (!share->next_turn.armed)
        timer_set(&share->next_turn, 0);
}

void share_withdraw(struct share *share, struct claim *claim)
{
    if (!claim->waiting)
        return;
    claim->waiting = false;
    TAILQ_REMOVE(&share->line, claim, link);
    if (TAILQ_EMPTY(&share->line))
        timer_stop(&share->next_turn);
}

static void run_charged(struct share *share, struct claim *claim)
{
    share_enter(share);
    claim->run(claim);
    share_leave(share);
}

void share_run(struct share *share, struct claim *claim)
{
    if (TAILQ_EMPTY(&share->line) && share_has_time(share))
        run_charged(share, claim);
    else
        share_queue(share, claim);
}

static void run_line(struct timer *timer)
{
    struct share *share = CONTAINER_OF(timer, struct share, next_turn);
    struct claim *claim;

    while ((claim = TAILQ_FIRST(&share->line)) && share_has_time(share)) {
        share_withdraw(share, claim);
        run_charged(share, claim);
    }
    if (claim)
        timer_set(timer, 0);
}

void share_init(struct share *share, struct loop *loop)
{
    *share = (struct share){0};
    TAILQ_INIT(&share->line);
    timer_init(&share->next_turn, loop, run_line);
}
