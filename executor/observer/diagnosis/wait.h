/* What one thread waits for, from the system call that it is in and that call's descriptors. */
#pragma once

#include "executor/observer/diagnosis/diagnosis.h"
#include "executor/observer/diagnosis/procfs.h"

/* Of several waits, the one that comes last here is taken to be the cause of a stall. */
enum wait_kind {
    WAIT_NOTHING, /* gone, or a runtime's helper thread with no work */
    WAIT_IDLE,
    WAIT_ALARM, /* idle, but a timer will signal it */
    WAIT_FUTEX,
    WAIT_CHILD,
    WAIT_SLEEP,
    WAIT_RUNNING,
    WAIT_POLLING,
    WAIT_LISTENING,
    WAIT_PIPE,
    WAIT_NETWORK,
    WAIT_INPUT,
    WAIT_LOCK,
    WAIT_DISK,
    WAIT_STOPPED,
};

#define WAIT_TEXT_BYTES 192
#define WAIT_POLLING_TEXT "nothing: it keeps waking, does no work and sleeps again"
#define WAIT_FUTEX_TEXT "a mutex or condition (a futex) that no thread is releasing"

struct wait_timer {
    bool set;
    int64_t least_ms, most_ms; /* the time left lies between these */
    int64_t length_ms;         /* the whole wait, or the least that it can be */
};

struct wait {
    enum wait_kind kind;
    char text[WAIT_TEXT_BYTES]; /* follows "waits for" */
    struct wait_timer timer;
    int32_t tid;    /* the thread that waits */
    int fd;         /* the socket, the pipe or the locked file */
    uint64_t inode; /* of the pipe or the locked file */
    bool writing;   /* which end of the pipe */
    bool named;     /* the pipe is a FIFO, which anyone may have opened */
    int32_t target; /* the child or the thread awaited, as the job sees it; else 0 */
    bool closed;    /* its system call cannot be read, so it may be a sleep */
    bool watches;   /* it is an event loop, with descriptors besides its timer */
    bool busy;      /* it runs, and has been working */
    bool notified;  /* any process could end it: by changing a file, opening a FIFO or posting */
    bool on_futex;  /* with or without a timeout */
    bool private_futex; /* with no timeout, so only another thread of the process can end it */
    bool deadlocked;    /* and none can */
};

struct waiter {
    const struct job_history *job;
    const struct thread_history *thread;
    bool leads; /* the program's main thread, or the one which that is joining */
    int64_t now_ms;
    int64_t window_ms; /* of the job being diagnosed, which may be waiting for this one */
    int64_t alarm_ms;  /* when a timer will signal its process, or 0 */
};

void wait_inspect(const struct waiter *waiter, struct wait *wait);

/* True if the thread keeps waking although the job is quiet. */
bool wait_repeats(const struct job_history *job, const struct thread_history *thread);

/* True for the system calls of the poll(), select() and epoll families. */
bool wait_is_event_loop(long call_number);
bool wait_has_timeout(const struct blocked_call *call);

/* For the files that wait_inspect() is made of. */

/* Sets the kind and text, unless the wait already has a kind that is as telling. */
PRINTF_LIKE(3) bool wait_offer(struct wait *wait, enum wait_kind kind, const char *format, ...);
/* Copies from the thread's memory. Returns the bytes copied. */
size_t wait_peek(const struct waiter *waiter, uint64_t address, void *data, size_t length);

struct awaited {
    int fd;
    bool writing;
};

/* A thread blocked in a call on one descriptor, or on a path. */
void wait_on_descriptor(const struct waiter *waiter, struct awaited awaited, struct wait *wait);
void wait_on_connect(const struct waiter *waiter, const struct blocked_call *call,
                     struct wait *wait);
void wait_on_path(const struct waiter *waiter, int folder, uint64_t address, struct wait *wait);
void wait_on_open(const struct waiter *waiter, int folder, uint64_t address, uint64_t flags,
                  struct wait *wait);

/* A thread in an event loop. These leave the kind alone if no descriptor explains the wait. */
void wait_on_poll(const struct waiter *waiter, const struct blocked_call *call, struct wait *wait);
void wait_on_select(const struct waiter *waiter, const struct blocked_call *call,
                    struct wait *wait);
void wait_on_epoll(const struct waiter *waiter, const struct blocked_call *call, struct wait *wait);
