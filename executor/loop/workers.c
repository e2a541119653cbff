#include "executor/loop/workers.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <time.h>

#include "executor/loop/internal.h"
#include "lib/alloc.h"

#define IDLE_SECONDS 1
#define STACK_BYTES (256 * (size_t)KIB)
#define RECHECK_MS 1
#define RETRY_MS 10
#define CAN_WAIT_MS 5

struct workers {
    struct fd_watch finished_event;
    struct timer wake;
    int64_t unreported;
    bool was_short; /* the last wake left tasks with no thread of their own */

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t has_work;
    struct tasks waiting, finished;
    int waiting_count, threads;
    int idle_threads; /* including those that have just been started */
    bool abandoned;   /* by the loop: the last thread frees all this */
};

static struct task *take_first(struct tasks *list)
{
    struct task *task = TAILQ_FIRST(list);

    if (task)
        TAILQ_REMOVE(list, task, link);
    return task;
}

/* Called with the lock held. NULL when it is time to leave. */
static struct task *await_work(struct workers *workers)
{
    struct timespec limit;
    int status = 0;

    clock_gettime(CLOCK_MONOTONIC, &limit);
    limit.tv_sec += IDLE_SECONDS;
    while (workers->waiting_count == 0 && !workers->abandoned && status == 0)
        status =
            pthread_cond_clockwait(&workers->has_work, &workers->lock, CLOCK_MONOTONIC, &limit);
    workers->idle_threads--;
    if (workers->waiting_count == 0 || workers->abandoned)
        return NULL;
    workers->waiting_count--;
    return take_first(&workers->waiting);
}

static void unlock_and_free_if_last(struct workers *workers)
{
    bool last = workers->abandoned && workers->threads == 0;

    pthread_mutex_unlock(&workers->lock);
    if (!last)
        return;
    close(workers->finished_event.fd);
    free(workers);
}

static void *serve(void *shared)
{
    struct workers *workers = shared;

    pthread_mutex_lock(&workers->lock);
    for (struct task *task; (task = await_work(workers));) {
        pthread_mutex_unlock(&workers->lock);
        task->result = task->work(task);
        pthread_mutex_lock(&workers->lock);
        TAILQ_INSERT_TAIL(&workers->finished, task, link);
        workers->idle_threads++;
        pthread_mutex_unlock(&workers->lock);
        eventfd_write(workers->finished_event.fd, 1);
        pthread_mutex_lock(&workers->lock);
    }
    workers->threads--;
    unlock_and_free_if_last(workers);
    return NULL;
}

static bool start_thread(struct workers *workers)
{
    pthread_attr_t attributes;
    pthread_t thread;
    bool started;

    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    started = pthread_create(&thread, &attributes, serve, workers) == 0;
    pthread_attr_destroy(&attributes);
    workers->threads += started;
    workers->idle_threads += started;
    return started;
}

/*
 * At the end of the turn, so that an answer to a client goes first. It also means that no worker
 * starts before the loop runs, by when the daemon has dropped its capabilities.
 * One thread does most batches sooner than a second could start. What it has not begun by the next
 * wake gets a thread for each task, as any of them may hang.
 */
static void wake_threads(struct timer *timer)
{
    struct workers *workers = CONTAINER_OF(timer, struct workers, wake);
    bool failed = false;

    pthread_mutex_lock(&workers->lock);
    int waiting = workers->waiting_count;
    while (!failed && workers->idle_threads < (workers->was_short ? waiting : MIN(waiting, 1)))
        failed = !start_thread(workers);
    workers->was_short = workers->idle_threads < waiting;
    pthread_mutex_unlock(&workers->lock);
    if (workers->was_short)
        timer_set(timer, clock_now_ms() + (failed ? RETRY_MS : RECHECK_MS));
    for (int i = 0; i < waiting; i++)
        pthread_cond_signal(&workers->has_work);
}

static void report_finished(struct fd_watch *watch, unsigned revents)
{
    struct workers *workers = CONTAINER_OF(watch, struct workers, finished_event);
    struct tasks finished = TAILQ_HEAD_INITIALIZER(finished);
    eventfd_t count;

    (void)revents;
    eventfd_read(watch->fd, &count);
    pthread_mutex_lock(&workers->lock);
    TAILQ_CONCAT(&finished, &workers->finished, link);
    pthread_mutex_unlock(&workers->lock);
    for (struct task *task; (task = take_first(&finished));) {
        workers->unreported--;
        lane_finish(task);
    }
}

void workers_submit(struct workers *workers, struct task *task)
{
    workers->unreported++;
    pthread_mutex_lock(&workers->lock);
    TAILQ_INSERT_TAIL(&workers->waiting, task, link);
    workers->waiting_count++;
    pthread_mutex_unlock(&workers->lock);
    if (!task->can_wait || !workers->wake.armed)
        timer_set(&workers->wake, task->can_wait ? clock_now_ms() + CAN_WAIT_MS : 0);
}

struct workers *workers_new(struct loop *loop)
{
    int event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct workers *workers;

    if (event < 0)
        return NULL;
    workers = xcalloc(1, sizeof(*workers));
    *workers = (struct workers){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .has_work = PTHREAD_COND_INITIALIZER,
        .waiting = TAILQ_HEAD_INITIALIZER(workers->waiting),
        .finished = TAILQ_HEAD_INITIALIZER(workers->finished),
    };
    timer_init(&workers->wake, loop, wake_threads);
    fd_watch_init(&workers->finished_event, loop, event, report_finished);
    fd_watch_set(&workers->finished_event, POLLIN);
    return workers;
}

bool workers_are_busy(const struct workers *workers)
{
    return workers->unreported > 0;
}

void workers_stop_reporting(struct workers *workers)
{
    fd_watch_set(&workers->finished_event, 0);
}

void workers_free(struct workers *workers)
{
    if (!workers)
        return;
    timer_stop(&workers->wake);
    workers_stop_reporting(workers);
    pthread_mutex_lock(&workers->lock);
    workers->abandoned = true;
    pthread_cond_broadcast(&workers->has_work);
    unlock_and_free_if_last(workers);
}
