#include "executor/loop/workers.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <time.h>

#include "lib/io.h"

/* Enough that a hung disk and a slow kill leave others to work. */
#define MAX_THREADS 4
#define IDLE_SECONDS 1
#define STACK_BYTES (256 * (size_t)KIB)
#define RETRY_MS 10

struct work {
    STAILQ_ENTRY(work) link;
    struct work_order order;
    int result;
    char name[];
};

STAILQ_HEAD(work_list, work);

struct workers {
    struct fd_watch finished_event;
    struct timer wake;

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t has_work;
    struct work_list waiting, finished;
    int waiting_count, threads, idle_threads;
    bool abandoned; /* by the loop: the last thread frees all this */
};

static int perform(const struct work *work)
{
    const struct work_order *order = &work->order;
    ssize_t result;

    if (order->kind == WORK_WRITE)
        result = write(order->fd, order->data, MIN(order->length, INT_MAX));
    else if (order->kind == WORK_FSYNC)
        result = fsync(order->fd);
    else
        result = unlinkat(order->fd, work->name, AT_REMOVEDIR);
    return result < 0 ? -errno : (int)result;
}

static struct work *take_first(struct work_list *list)
{
    struct work *work = STAILQ_FIRST(list);

    if (work)
        STAILQ_REMOVE_HEAD(list, link);
    return work;
}

/* Called with the lock held. NULL when it is time to leave. */
static struct work *await_work(struct workers *workers)
{
    struct timespec limit;
    int status = 0;

    clock_gettime(CLOCK_MONOTONIC, &limit);
    limit.tv_sec += IDLE_SECONDS;
    workers->idle_threads++;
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
    STAILQ_CONCAT(&workers->waiting, &workers->finished);
    for (struct work *work; (work = take_first(&workers->waiting));)
        free(work);
    close(workers->finished_event.fd);
    free(workers);
}

static void *serve(void *shared)
{
    struct workers *workers = shared;

    pthread_mutex_lock(&workers->lock);
    for (struct work *work; (work = await_work(workers));) {
        pthread_mutex_unlock(&workers->lock);
        work->result = perform(work);
        pthread_mutex_lock(&workers->lock);
        STAILQ_INSERT_TAIL(&workers->finished, work, link);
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
    return started;
}

/*
 * At the end of the turn, so that an answer to a client goes first. It also means that no thread
 * starts before the loop runs, by when the daemon has dropped its capabilities.
 */
static void wake_threads(struct timer *timer)
{
    struct workers *workers = CONTAINER_OF(timer, struct workers, wake);
    int waiting;

    pthread_mutex_lock(&workers->lock);
    waiting = workers->waiting_count;
    for (int ready = workers->idle_threads; ready < waiting && workers->threads < MAX_THREADS;
         ready++) {
        if (!start_thread(workers)) {
            timer_set(timer, clock_now_ms() + RETRY_MS);
            break;
        }
    }
    pthread_mutex_unlock(&workers->lock);
    for (int i = 0; i < MIN(waiting, MAX_THREADS); i++)
        pthread_cond_signal(&workers->has_work);
}

static void report_finished(struct fd_watch *watch, unsigned revents)
{
    struct workers *workers = CONTAINER_OF(watch, struct workers, finished_event);
    struct work_list finished = STAILQ_HEAD_INITIALIZER(finished);
    eventfd_t count;

    (void)revents;
    eventfd_read(watch->fd, &count);
    pthread_mutex_lock(&workers->lock);
    STAILQ_CONCAT(&finished, &workers->finished);
    pthread_mutex_unlock(&workers->lock);
    for (struct work *work; (work = take_first(&finished)); free(work))
        work->order.task->done(work->order.task, work->result);
}

void workers_submit(struct workers *workers, const struct work_order *order)
{
    size_t name_bytes = order->kind == WORK_RMDIR ? order->length : 0;
    struct work *work;

    /* Waiting out a shortage of memory is better than a job that is never killed. */
    while (!(work = malloc(sizeof(*work) + name_bytes)))
        usleep(RETRY_MS * 1000);
    work->order = *order;
    if (name_bytes)
        memcpy(work->name, order->data, name_bytes);
    pthread_mutex_lock(&workers->lock);
    STAILQ_INSERT_TAIL(&workers->waiting, work, link);
    workers->waiting_count++;
    pthread_mutex_unlock(&workers->lock);
    timer_set(&workers->wake, 0);
}

struct workers *workers_new(struct loop *loop)
{
    int event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct workers *workers = event < 0 ? NULL : malloc(sizeof(*workers));

    if (!workers) {
        fd_close(&event);
        return NULL;
    }
    *workers = (struct workers){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .has_work = PTHREAD_COND_INITIALIZER,
        .waiting = STAILQ_HEAD_INITIALIZER(workers->waiting),
        .finished = STAILQ_HEAD_INITIALIZER(workers->finished),
    };
    timer_init(&workers->wake, loop, wake_threads);
    fd_watch_init(&workers->finished_event, loop, event, report_finished);
    fd_watch_set(&workers->finished_event, POLLIN);
    return workers;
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
