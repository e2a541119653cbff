#include "executor/session/writes.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include "lib/alloc.h"
#include "lib/io.h"
#include "lib/units.h"

#define WRITE_SIGNAL SIGRTMIN
#define SIGNALS_PER_READ 64
/*
 * Each signal costs the loop and the writer some time. Past this many in a second, the busy
 * pipes are paused for the rest of the second; past twice as many, all of them.
 */
#define MAX_WRITES_PER_SECOND 50000
#define BUSY_WRITES_PER_SECOND 1000
/* The queue keeps the order meanwhile, and a writer that wakes nobody is much faster. */
#define REST_MS 2

struct writes {
    struct fd_watch signals;
    struct timer rest;
    struct write_watch **by_fd;
    size_t capacity;
    struct write_count budget;
    pid_t pid;
};

/* Unlike a change of O_ASYNC, this does not take the pipe's lock. */
static int set_reporting(const struct write_watch *watch, bool on)
{
    return fcntl(watch->fd, F_SETOWN, on ? watch->writes->pid : 0);
}

static void resume(struct timer *timer)
{
    struct write_watch *watch = CONTAINER_OF(timer, struct write_watch, resume);

    watch->paused = false;
    watch->missed = true;
    set_reporting(watch, true);
}

static int count_write(struct write_count *count, int64_t now_ms)
{
    if (now_ms - count->since_ms >= SECOND_MS)
        *count = (struct write_count){.since_ms = now_ms};
    return ++count->writes;
}

static void report(struct write_watch *watch, int64_t now_ms)
{
    bool busy = count_write(&watch->own, now_ms) > BUSY_WRITES_PER_SECOND;

    if (count_write(&watch->writes->budget, now_ms) > (busy ? 1 : 2) * MAX_WRITES_PER_SECOND &&
        !watch->paused) {
        watch->paused = true;
        set_reporting(watch, false);
        timer_set(&watch->resume, watch->writes->budget.since_ms + SECOND_MS);
    }
    watch->written(watch);
}

/* The kernel sends a plain SIGIO when the queue is full. */
static void note_overflow(struct writes *writes)
{
    for (size_t fd = 0; fd < writes->capacity; fd++)
        if (writes->by_fd[fd])
            writes->by_fd[fd]->missed = true;
}

static void take_signals(struct writes *writes)
{
    struct signalfd_siginfo batch[SIGNALS_PER_READ];
    int64_t now_ms = clock_now_ms();
    ssize_t length;

    do {
        length = read(writes->signals.fd, batch, sizeof(batch));
        for (ssize_t i = 0; i < length / (ssize_t)sizeof(*batch); i++) {
            size_t fd = (size_t)batch[i].ssi_fd;

            if (batch[i].ssi_signo == SIGIO)
                note_overflow(writes);
            else if (fd < writes->capacity && writes->by_fd[fd])
                report(writes->by_fd[fd], now_ms);
        }
    } while (length == sizeof(batch));
}

static void signals_ready(struct fd_watch *watch, unsigned revents)
{
    struct writes *writes = CONTAINER_OF(watch, struct writes, signals);

    (void)revents;
    take_signals(writes);
    fd_watch_set(watch, 0);
    timer_set(&writes->rest, clock_now_ms() + REST_MS);
}

static void rested(struct timer *timer)
{
    fd_watch_set(&CONTAINER_OF(timer, struct writes, rest)->signals, POLLIN);
}

int write_watch_start(struct write_watch *watch, struct writes *writes, int fd,
                      void (*written)(struct write_watch *watch))
{
    if ((size_t)fd >= writes->capacity) {
        writes->by_fd =
            xreallocarray(writes->by_fd, 2 * (size_t)fd + 2, sizeof(struct write_watch *));
        while (writes->capacity < 2 * (size_t)fd + 2)
            writes->by_fd[writes->capacity++] = NULL;
    }
    /* Some may be for an earlier pipe that had this descriptor's number. */
    take_signals(writes);
    *watch = (struct write_watch){.writes = writes, .fd = fd, .written = written};
    timer_init(&watch->resume, writes->signals.loop, resume);
    writes->by_fd[fd] = watch;
    if (fcntl(fd, F_SETSIG, WRITE_SIGNAL) < 0 || set_reporting(watch, true) < 0 ||
        fcntl(fd, F_SETFL, O_NONBLOCK | O_ASYNC) < 0)
        return -errno;
    return 0;
}

void write_watch_stop(struct write_watch *watch)
{
    if (!watch->writes)
        return;
    set_reporting(watch, false);
    timer_stop(&watch->resume);
    watch->writes->by_fd[watch->fd] = NULL;
    watch->writes = NULL;
}

void write_watch_flush(struct write_watch *watch)
{
    if (watch->writes)
        take_signals(watch->writes);
}

/* Queued signals count against the user, so half of the limit is left for its other programs. */
static void limit_queue(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_SIGPENDING, &limit) < 0)
        return;
    limit.rlim_cur = MIN(limit.rlim_cur, limit.rlim_max / 2);
    setrlimit(RLIMIT_SIGPENDING, &limit);
}

struct writes *writes_new(struct loop *loop)
{
    struct writes *writes;
    sigset_t set;
    int fd;

    sigemptyset(&set);
    sigaddset(&set, WRITE_SIGNAL);
    sigaddset(&set, SIGIO);
    sigprocmask(SIG_BLOCK, &set, NULL);
    limit_queue();
    fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (fd < 0)
        return NULL;
    writes = xcalloc(1, sizeof(*writes));
    writes->pid = getpid();
    fd_watch_init(&writes->signals, loop, fd, signals_ready);
    fd_watch_set(&writes->signals, POLLIN);
    timer_init(&writes->rest, loop, rested);
    return writes;
}
