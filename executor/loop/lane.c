#include "executor/loop/lane.h"

#include "executor/loop/internal.h"
#include "executor/loop/workers.h"
#include "lib/io.h"
#include "lib/units.h"

#define STUCK_MS (5 * SECOND_MS)

void lane_init(struct lane *lane, struct loop *loop, int width)
{
    *lane = (struct lane){.loop = loop, .width = width};
    TAILQ_INIT(&lane->waiting);
}

static void start_next(struct lane *lane)
{
    struct task *task = TAILQ_FIRST(&lane->waiting);

    if (!task || lane->running == lane->width)
        return;
    TAILQ_REMOVE(&lane->waiting, task, link);
    task->started = true;
    lane->running++;
    lane->moved_ms = clock_now_ms();
    workers_submit(loop_workers(lane->loop), task);
}

void lane_submit(struct lane *lane, struct task *task)
{
    task->lane = lane;
    task->started = false;
    TAILQ_INSERT_TAIL(&lane->waiting, task, link);
    start_next(lane);
}

void lane_finish(struct task *task)
{
    task->lane->running--;
    start_next(task->lane);
    task->done(task, task->result);
}

bool lane_withdraw(struct task *task)
{
    if (!task->started)
        TAILQ_REMOVE(&task->lane->waiting, task, link);
    return !task->started;
}

bool lane_is_stuck(const struct lane *lane)
{
    return lane->running == lane->width && clock_now_ms() - lane->moved_ms >= STUCK_MS;
}

struct closing {
    struct task task;
    int fd;
};

static int close_descriptor(struct task *task)
{
    return close(CONTAINER_OF(task, struct closing, task)->fd);
}

static void free_closing(struct task *task, int result)
{
    (void)result;
    task->lane->closing--;
    free(CONTAINER_OF(task, struct closing, task));
}

/* If a stopped poll outlasted the descriptor, the last close would be the loop's after all. */
void lane_close(struct lane *lane, int fd)
{
    struct closing *closing;

    if (fd < 0)
        return;
    closing = loop_allocate(sizeof(*closing));
    *closing = (struct closing){.task = {.work = close_descriptor, .done = free_closing}, .fd = fd};
    lane->closing++;
    loop_submit_after_polls(lane, &closing->task);
}
