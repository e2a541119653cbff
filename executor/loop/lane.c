#include "executor/loop/lane.h"

#include <fcntl.h>

#include "executor/loop/internal.h"
#include "executor/loop/workers.h"
#include "lib/alloc.h"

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
    lane->running++;
    workers_submit(loop_workers(lane->loop), task);
}

void lane_submit(struct lane *lane, struct task *task)
{
    task->lane = lane;
    TAILQ_INSERT_TAIL(&lane->waiting, task, link);
    start_next(lane);
}

void lane_finish(struct task *task)
{
    task->lane->running--;
    start_next(task->lane);
    task->done(task, task->result);
}

struct closing {
    struct task task;
    struct passed_fds fds;
};

static int close_descriptors(struct task *task)
{
    io_close_fds(&CONTAINER_OF(task, struct closing, task)->fds);
    return 0;
}

static void free_closing(struct task *task, int result)
{
    (void)result;
    task->lane->closing--;
    free(CONTAINER_OF(task, struct closing, task));
}

/* A cancelled poll holds its file open. Were it the last to, the loop's thread would release it. */
void lane_close_all(struct lane *lane, struct passed_fds *fds)
{
    struct closing *closing;

    if (fds->count == 0)
        return;
    closing = xcalloc(1, sizeof(*closing));
    *closing = (struct closing){{.work = close_descriptors, .done = free_closing}, *fds};
    /* Only the close of a pipe's write end is awaited at once, as the end of someone's input. */
    for (closing->task.can_wait = true; fds->count > 0; fds->count--)
        closing->task.can_wait &=
            (fcntl(fds->fds[fds->count - 1], F_GETFL) & O_ACCMODE) != O_WRONLY;
    lane->closing++;
    loop_submit_after_polls(lane, &closing->task);
}

void lane_close(struct lane *lane, int fd)
{
    lane_close_all(lane, &(struct passed_fds){{fd}, fd >= 0});
}
