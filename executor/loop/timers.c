#include "executor/loop/timers.h"

static bool is_sooner(const struct timer *a, const struct timer *b)
{
    return a->due_ms != b->due_ms ? a->due_ms < b->due_ms : a->round < b->round;
}

/* Joins two heaps. A first child's `previous` is its parent; any other's is its elder sibling. */
static struct timer *meld(struct timer *a, struct timer *b)
{
    struct timer *root, *other;

    if (!a || !b)
        return a ? a : b;
    root = is_sooner(b, a) ? b : a;
    other = root == a ? b : a;
    other->previous = root;
    other->next = root->child;
    if (root->child)
        root->child->previous = other;
    root->child = other;
    return root;
}

static struct timer *take_first(struct timer **siblings)
{
    struct timer *first = *siblings;

    if (first) {
        *siblings = first->next;
        first->next = first->previous = NULL;
    }
    return first;
}

/* Melding in pairs first, then back to front, is what keeps the heap shallow. */
static struct timer *meld_siblings(struct timer *siblings)
{
    struct timer *pairs = NULL, *root = NULL;

    while (siblings) {
        struct timer *first = take_first(&siblings);
        struct timer *pair = meld(first, take_first(&siblings));

        pair->next = pairs;
        pairs = pair;
    }
    while (pairs)
        root = meld(root, take_first(&pairs));
    return root;
}

void timers_insert(struct timers *timers, struct timer *timer)
{
    timer->child = timer->next = timer->previous = NULL;
    timers->soonest = meld(timers->soonest, timer);
}

void timers_remove(struct timers *timers, struct timer *timer)
{
    if (timer == timers->soonest)
        timers->soonest = NULL;
    else if (timer->previous->child == timer)
        timer->previous->child = timer->next;
    else
        timer->previous->next = timer->next;
    if (timer->next)
        timer->next->previous = timer->previous;
    timers->soonest = meld(timers->soonest, meld_siblings(timer->child));
}
