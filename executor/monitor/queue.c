#include "executor/monitor/queue.h"

#include <string.h>

#include "lib/alloc.h"

/* Launches in one turn of the loop, so that a reload which adds many slots delays no deadline. */
#define LAUNCHES_PER_TURN 32
/* A session that takes in no pipes gets no more, or the monitor would hold them all. */
#define MAX_UNTAKEN_STREAMS 64
#define UNTAKEN_PAUSE_MS 50

/* Counted by name, so that the count carries across a reload. */
struct tool_use {
    struct tool_use *next;
    int64_t running;
    const char *name;
};

struct queue {
    struct executor *executor;
    void (*launch)(struct job *job);
    struct timer wake;
    struct arena arena;
    struct tool_use *tools;
    int64_t running;
    uint64_t turns;
};

static struct tool_use *find_tool(struct queue *queue, struct tool_use **list, const char *name)
{
    struct tool_use *tool;

    for (tool = *list; tool; tool = tool->next)
        if (strcmp(tool->name, name) == 0)
            return tool;
    tool = arena_alloc(&queue->arena, 1, sizeof(*tool));
    *tool = (struct tool_use){.next = *list, .name = arena_string(&queue->arena, name)};
    *list = tool;
    return tool;
}

/* `own` is how many of the `taken` slots the caller holds. */
static bool has_room(struct slots slots, int64_t taken, int64_t own)
{
    return slots.count == 0 || taken < slots.count + (own == 0 ? slots.extra : 0);
}

static bool can_start(const struct job *job)
{
    if (job->in_named.named && !named_sandbox(job->in_named.named))
        return false;
    return has_room(job->spec->tool_slots, job->tool_use->running, job->own_tool_use->running);
}

static bool goes_before(const struct account *a, const struct account *b)
{
    return a->running != b->running ? a->running < b->running : a->last_turn < b->last_turn;
}

static struct job *choose(struct queue *queue)
{
    const struct executor *executor = queue->executor;
    int64_t caller_slots = policy_daemon(executor->policy)->caller_slots;
    struct job *chosen = NULL, *job;
    struct account *account;

    if (executor->stopping)
        return NULL;
    LIST_FOREACH (account, &executor->accounts, entry) {
        if (!has_room(executor->slots, queue->running, account->running) ||
            (caller_slots && account->running >= caller_slots) ||
            (chosen && !goes_before(account, chosen->account)))
            continue;
        if (account->link.outbox.enclosure_count > MAX_UNTAKEN_STREAMS) {
            if (!TAILQ_EMPTY(&account->queued))
                timer_set(&queue->wake, clock_now_ms() + UNTAKEN_PAUSE_MS);
            continue;
        }
        TAILQ_FOREACH (job, &account->queued, line)
            if (can_start(job))
                break;
        if (job)
            chosen = job;
    }
    return chosen;
}

static void count_slot(struct queue *queue, struct job *job, int change)
{
    job->holds_slot = change > 0;
    job->tool_use->running += change;
    job->own_tool_use->running += change;
    job->account->running += change;
    queue->running += change;
}

static void dispatch(struct queue *queue)
{
    for (int launches = 0; launches < LAUNCHES_PER_TURN; launches++) {
        struct job *job = choose(queue);

        if (!job)
            return;
        TAILQ_REMOVE(&job->account->queued, job, line);
        job->account->last_turn = ++queue->turns;
        count_slot(queue, job, 1);
        queue->launch(job);
    }
    timer_set(&queue->wake, clock_now_ms() + 1);
}

static void woken(struct timer *timer)
{
    dispatch(CONTAINER_OF(timer, struct queue, wake));
}

void queue_wake(struct queue *queue)
{
    if (queue->executor->counters.jobs_in_state[STATE_QUEUED] > 0)
        timer_set(&queue->wake, 0);
}

void queue_join(struct queue *queue, struct job *job)
{
    job->own_tool_use = find_tool(queue, &job->account->tools, job->spec->tool);
    job->tool_use = find_tool(queue, &queue->tools, job->spec->tool);
    TAILQ_INSERT_TAIL(&job->account->queued, job, line);
    dispatch(queue);
}

void queue_leave(struct queue *queue, struct job *job)
{
    if (job->holds_slot) {
        count_slot(queue, job, -1);
        queue_wake(queue);
    } else if (job->tool_use) {
        TAILQ_REMOVE(&job->account->queued, job, line);
    }
    job->tool_use = NULL;
}

struct queue *queue_new(struct executor *executor, void (*launch)(struct job *job))
{
    struct queue *queue = xcalloc(1, sizeof(*queue));

    *queue = (struct queue){.executor = executor, .launch = launch};
    timer_init(&queue->wake, executor->loop, woken);
    return queue;
}

void queue_free(struct queue *queue)
{
    if (!queue)
        return;
    timer_stop(&queue->wake);
    arena_free(&queue->arena);
    free(queue);
}
