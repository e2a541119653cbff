/* The table of system calls that a thread can wait in, and their timers. */
#include "executor/observer/diagnosis/wait.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>

#include "lib/units.h"

#define TIMER_MAX_SECONDS (INT64_C(1) << 40)
#define MONITOR_RECHECK_MS 1000 /* the JVM's, for a thread that waits to enter a monitor */

enum timer_form {
    TIMER_NONE,
    TIMER_MILLISECONDS,
    TIMER_TIMESPEC,
    TIMER_TIMEVAL,
};

typedef void inspector(const struct waiter *waiter, const struct blocked_call *call,
                       struct wait *wait);

bool wait_offer(struct wait *wait, enum wait_kind kind, const char *format, ...)
{
    va_list arguments;

    if (kind <= wait->kind)
        return false;
    wait->kind = kind;
    va_start(arguments, format);
    vsnprintf(wait->text, sizeof wait->text, format, arguments);
    va_end(arguments);
    return true;
}

size_t wait_peek(const struct waiter *waiter, uint64_t address, void *data, size_t length)
{
    struct iovec local = {data, length};
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process */
    struct iovec remote = {(void *)(uintptr_t)address, length};
    ssize_t copied = address ? process_vm_readv(waiter->thread->tid, &local, 1, &remote, 1, 0) : 0;

    return (size_t)MAX(copied, 0);
}

bool wait_repeats(const struct job_history *job, const struct thread_history *thread)
{
    return thread->earlier_run_ms > job->quiet_since_ms;
}

/* A timespec or a timeval in the thread's memory, in milliseconds; -1 if there is none. */
static int64_t peek_time(const struct waiter *waiter, uint64_t address, int64_t fractions_per_ms)
{
    int64_t parts[2];

    if (wait_peek(waiter, address, parts, sizeof parts) < sizeof parts || parts[0] < 0 ||
        parts[1] < 0)
        return -1;
    return MIN(parts[0], TIMER_MAX_SECONDS) * 1000 + parts[1] / fractions_per_ms;
}

/* The kernel does not say when a wait began, but the thread has not run since. */
static void set_relative_timer(const struct waiter *waiter, int64_t length_ms, struct wait *wait)
{
    const struct thread_history *thread = waiter->thread;

    if (length_ms < 0)
        return;
    wait->timer = (struct wait_timer){
        .set = true,
        .least_ms = MAX(length_ms - (waiter->now_ms - thread->ran_after_ms), 0),
        .most_ms = MAX(length_ms - (waiter->now_ms - thread->ran_before_ms), 0),
        .length_ms = length_ms,
    };
}

static void set_absolute_timer(const struct waiter *waiter, clockid_t clock, uint64_t address,
                               struct wait *wait)
{
    int64_t due_ms = peek_time(waiter, address, 1000000);
    struct timespec now;

    if (due_ms < 0 || clock < 0 || clock_gettime(clock, &now) < 0)
        return;
    int64_t left_ms = MAX(due_ms - now.tv_sec * 1000 - now.tv_nsec / 1000000, 0);

    wait->timer = (struct wait_timer){
        .set = true,
        .least_ms = left_ms,
        .most_ms = left_ms,
        .length_ms = left_ms + waiter->now_ms - waiter->thread->ran_before_ms,
    };
}

static void offer_running(const struct waiter *waiter, struct wait *wait)
{
    const struct thread_history *thread = waiter->thread;
    int64_t interval_ms = waiter->job->terms->interval_ms;

    /* Every thread counts as working when it is new. */
    wait->busy = thread->worked_ms > waiter->job->quiet_since_ms &&
                 thread->worked_ms >= thread->ran_before_ms &&
                 thread->worked_ms - thread->born_ms > 2 * interval_ms;
    wait_offer(wait, WAIT_RUNNING, "nothing: it %s",
               wait->busy ? "is busy on the CPU" : "runs, but shows no progress");
}

/* Without root, all that a process which is not dumpable shows is the kernel function it is in. */
static void offer_closed(const struct waiter *waiter, struct wait *wait)
{
    char state = proc_state(waiter->thread->tid), function[32];

    proc_read(waiter->thread->tid, function, sizeof function, "wchan");
    if (state == 'R') {
        offer_running(waiter, wait);
    } else if (strcmp(function, "do_wait") == 0) {
        wait_offer(wait, WAIT_CHILD, "a child process");
    } else if (!strchr("ZX", state)) {
        wait_offer(wait, WAIT_IDLE, "something that cannot be seen, as it forbids debuggers");
        wait->closed = wait->notified = true;
    }
}

/* False if the thread runs or is closed to us, which is then its wait, or if it has gone. */
static bool read_call(const struct waiter *waiter, struct blocked_call *call, struct wait *wait)
{
    int status = proc_blocked_call(waiter->thread->tid, call);

    if (status == -EBUSY)
        offer_running(waiter, wait);
    else if (status == -EACCES || status == -EPERM)
        offer_closed(waiter, wait);
    return status >= 0;
}

/*
 * A timeout is read from the thread's memory, which is reused once the call returns, and /proc
 * shows an exited thread's last call. So check that it is still in the call, or clear the timer.
 */
static bool confirm_call(const struct waiter *waiter, const struct blocked_call *call,
                         struct wait *wait)
{
    char state = proc_state(waiter->thread->tid);
    struct blocked_call again;

    if (!strchr("ZX", state) && read_call(waiter, &again, wait)) {
        if (!strchr("RD", state) && memcmp(&again, call, sizeof again) == 0)
            return true;
        offer_running(waiter, wait);
    }
    wait->timer = (struct wait_timer){0};
    return false;
}

/* A slow start-up also runs in several samples, but unlike a loop it then stops waking. */
static bool is_still_waking(const struct waiter *waiter)
{
    const struct thread_history *thread = waiter->thread;
    int64_t rhythm_ms = thread->ran_before_ms - thread->earlier_run_ms;

    return waiter->now_ms - thread->ran_before_ms <= rhythm_ms;
}

static void offer_time_left(struct wait *wait, enum wait_kind kind, const char *what,
                            int64_t left_ms)
{
    int64_t step_ms = left_ms < 10 * SECOND_MS ? 100 : SECOND_MS;

    wait_offer(wait, kind, "%s, with about %s left", what,
               units_duration((left_ms + step_ms / 2) / step_ms * step_ms).text);
}

static void wait_on_signal(const struct waiter *waiter, struct wait *wait)
{
    if (waiter->alarm_ms > 0)
        offer_time_left(wait, WAIT_ALARM, "an event or a timer's signal",
                        MAX(waiter->alarm_ms - waiter->now_ms, 0));
    else
        wait_offer(wait, WAIT_IDLE, "an event or a signal%s",
                   waiter->job->no_alarms ? ", with nothing due" : "");
}

/* For a wait that nothing but its timer, if it has one, explains. */
static void wait_on_timer(const struct waiter *waiter, struct wait *wait)
{
    bool repeats = wait_repeats(waiter->job, waiter->thread);

    if (wait->notified && !repeats)
        wait_offer(wait, WAIT_IDLE, "a file that it watches to change");
    else if (!wait->timer.set && !(repeats && waiter->leads && is_still_waking(waiter)))
        wait_on_signal(waiter, wait);
    else if (repeats && wait->timer.length_ms <= 2 * waiter->window_ms)
        wait_offer(wait, WAIT_POLLING, WAIT_POLLING_TEXT);
    else
        offer_time_left(wait, WAIT_SLEEP, "a timer", wait->timer.least_ms);
}

static void on_clock_sleep(const struct waiter *waiter, const struct blocked_call *call,
                           struct wait *wait)
{
    if (call->arguments[1] & TIMER_ABSTIME)
        set_absolute_timer(waiter, (clockid_t)call->arguments[0], call->arguments[2], wait);
}

/* restart_syscall() resumes a sleep after SIGSTOP. Its arguments no longer give the length. */
static void on_restart(const struct waiter *waiter, const struct blocked_call *call,
                       struct wait *wait)
{
    (void)call;
    if (waiter->leads)
        wait_offer(wait, WAIT_SLEEP, "a timer");
}

static void on_futex(const struct waiter *waiter, const struct blocked_call *call,
                     struct wait *wait)
{
    const struct thread_history *thread = waiter->thread;
    int operation = (int)call->arguments[1];
    bool realtime = operation & FUTEX_CLOCK_REALTIME;
    uint64_t timeout = call->arguments[3];

    if ((operation & FUTEX_CMD_MASK) != FUTEX_WAIT)
        set_absolute_timer(waiter, realtime ? CLOCK_REALTIME : CLOCK_MONOTONIC, timeout, wait);
    wait->on_futex = true;
    wait->private_futex = !timeout && (operation & FUTEX_PRIVATE_FLAG);
    /* pthread_join() waits for a word that holds the other thread's id. */
    wait->target = (int32_t)call->arguments[2];
    if (!waiter->leads || (timeout && !confirm_call(waiter, call, wait)))
        return;

    int64_t longest_ms = wait->timer.length_ms + thread->ran_before_ms - thread->ran_after_ms;
    bool rechecks = thread->tid != thread->pid && wait_repeats(waiter->job, thread) &&
                    wait->timer.length_ms <= MONITOR_RECHECK_MS && longest_ms >= MONITOR_RECHECK_MS;

    if (wait->timer.set && !rechecks)
        wait_on_timer(waiter, wait);
    else
        wait_offer(wait, WAIT_FUTEX, WAIT_FUTEX_TEXT);
}

static void on_wait4(const struct waiter *waiter, const struct blocked_call *call,
                     struct wait *wait)
{
    (void)waiter;
    wait_offer(wait, WAIT_CHILD, "a child process");
    wait->target = call->number == SYS_wait4 ? MAX((int32_t)call->arguments[0], 0) : 0;
    if (call->number == SYS_waitid && call->arguments[0] == P_PID)
        wait->target = (int32_t)call->arguments[1];
}

static void on_lock(const struct waiter *waiter, const struct blocked_call *call, struct wait *wait)
{
    struct descriptor file;

    if (proc_descriptor(waiter->thread->tid, (int)call->arguments[0], &file) < 0)
        return;
    wait_offer(wait, WAIT_LOCK, "a lock on %s", proc_short_path(waiter->thread->tid, file.path));
    wait->fd = file.fd;
    wait->inode = file.inode;
}

static void on_semaphore(const struct waiter *waiter, const struct blocked_call *call,
                         struct wait *wait)
{
    (void)waiter;
    wait_offer(wait, WAIT_LOCK, "System V semaphore %d", (int)call->arguments[0]);
    wait->notified = true;
}

static void on_read(const struct waiter *waiter, const struct blocked_call *call, struct wait *wait)
{
    wait_on_descriptor(waiter, (struct awaited){(int)call->arguments[0], false}, wait);
}

static void on_write(const struct waiter *waiter, const struct blocked_call *call,
                     struct wait *wait)
{
    wait_on_descriptor(waiter, (struct awaited){(int)call->arguments[0], true}, wait);
}

/* splice() can block on either descriptor, unless that is a local file. */
static void on_splice(const struct waiter *waiter, const struct blocked_call *call,
                      struct wait *wait)
{
    int output = (int)call->arguments[call->number == SYS_tee ? 1 : 2];

    on_read(waiter, call, wait);
    if (wait->kind == WAIT_NOTHING)
        wait_on_descriptor(waiter, (struct awaited){output, true}, wait);
}

static void on_openat(const struct waiter *waiter, const struct blocked_call *call,
                      struct wait *wait)
{
    wait_on_open(waiter, (int)call->arguments[0], call->arguments[1], call->arguments[2], wait);
}

#ifdef SYS_open
static void on_open(const struct waiter *waiter, const struct blocked_call *call, struct wait *wait)
{
    wait_on_open(waiter, AT_FDCWD, call->arguments[0], call->arguments[1], wait);
}
#endif

static void on_path(const struct waiter *waiter, const struct blocked_call *call, struct wait *wait)
{
    wait_on_path(waiter, AT_FDCWD, call->arguments[0], wait);
}

static void on_path_at(const struct waiter *waiter, const struct blocked_call *call,
                       struct wait *wait)
{
    wait_on_path(waiter, (int)call->arguments[0], call->arguments[1], wait);
}

static const struct call_form {
    long number;
    inspector *inspect;
    enum timer_form timer;
    int timer_argument;
} call_forms[] = {
    {SYS_read, on_read, TIMER_NONE, 0},
    {SYS_readv, on_read, TIMER_NONE, 0},
    {SYS_pread64, on_read, TIMER_NONE, 0},
    {SYS_preadv, on_read, TIMER_NONE, 0},
    {SYS_preadv2, on_read, TIMER_NONE, 0},
    {SYS_recvfrom, on_read, TIMER_NONE, 0},
    {SYS_recvmsg, on_read, TIMER_NONE, 0},
    {SYS_recvmmsg, on_read, TIMER_NONE, 0},
    {SYS_accept, on_read, TIMER_NONE, 0},
    {SYS_accept4, on_read, TIMER_NONE, 0},
    {SYS_connect, wait_on_connect, TIMER_NONE, 0},
    {SYS_getdents64, on_read, TIMER_NONE, 0},
    {SYS_fstat, on_read, TIMER_NONE, 0},
    {SYS_copy_file_range, on_splice, TIMER_NONE, 0},
    {SYS_splice, on_splice, TIMER_NONE, 0},
    {SYS_tee, on_splice, TIMER_NONE, 0},
    {SYS_write, on_write, TIMER_NONE, 0},
    {SYS_writev, on_write, TIMER_NONE, 0},
    {SYS_pwrite64, on_write, TIMER_NONE, 0},
    {SYS_pwritev, on_write, TIMER_NONE, 0},
    {SYS_pwritev2, on_write, TIMER_NONE, 0},
    {SYS_sendto, on_write, TIMER_NONE, 0},
    {SYS_sendmsg, on_write, TIMER_NONE, 0},
    {SYS_sendmmsg, on_write, TIMER_NONE, 0},
    {SYS_sendfile, on_write, TIMER_NONE, 0},
    {SYS_fsync, on_write, TIMER_NONE, 0},
    {SYS_fdatasync, on_write, TIMER_NONE, 0},
    {SYS_openat, on_openat, TIMER_NONE, 0},
    {SYS_newfstatat, on_path_at, TIMER_NONE, 0},
    {SYS_statx, on_path_at, TIMER_NONE, 0},
    {SYS_faccessat, on_path_at, TIMER_NONE, 0},
    {SYS_faccessat2, on_path_at, TIMER_NONE, 0},
    {SYS_readlinkat, on_path_at, TIMER_NONE, 0},
    {SYS_mkdirat, on_path_at, TIMER_NONE, 0},
    {SYS_unlinkat, on_path_at, TIMER_NONE, 0},
    {SYS_renameat, on_path_at, TIMER_NONE, 0},
    {SYS_renameat2, on_path_at, TIMER_NONE, 0},
    {SYS_statfs, on_path, TIMER_NONE, 0},
    {SYS_chdir, on_path, TIMER_NONE, 0},
    {SYS_execve, on_path, TIMER_NONE, 0},
    {SYS_flock, on_lock, TIMER_NONE, 0},
    {SYS_fcntl, on_lock, TIMER_NONE, 0},
    {SYS_semop, on_semaphore, TIMER_NONE, 0},
    {SYS_semtimedop, on_semaphore, TIMER_TIMESPEC, 3},
    {SYS_futex, on_futex, TIMER_TIMESPEC, 3},
    {SYS_wait4, on_wait4, TIMER_NONE, 0},
    {SYS_waitid, on_wait4, TIMER_NONE, 0},
    {SYS_clone, on_wait4, TIMER_NONE, 0}, /* as vfork() */
    {SYS_clone3, on_wait4, TIMER_NONE, 0},
    {SYS_nanosleep, NULL, TIMER_TIMESPEC, 0},
    {SYS_clock_nanosleep, on_clock_sleep, TIMER_TIMESPEC, 2},
    {SYS_restart_syscall, on_restart, TIMER_NONE, 0},
    {SYS_rt_sigtimedwait, NULL, TIMER_TIMESPEC, 2},
    {SYS_ppoll, wait_on_poll, TIMER_TIMESPEC, 2},
    {SYS_pselect6, wait_on_select, TIMER_TIMESPEC, 4},
    {SYS_epoll_pwait, wait_on_epoll, TIMER_MILLISECONDS, 3},
    {SYS_epoll_pwait2, wait_on_epoll, TIMER_TIMESPEC, 3},
#ifdef SYS_open /* the calls that newer architectures do without */
    {SYS_open, on_open, TIMER_NONE, 0},
    {SYS_stat, on_path, TIMER_NONE, 0},
    {SYS_lstat, on_path, TIMER_NONE, 0},
    {SYS_access, on_path, TIMER_NONE, 0},
    {SYS_readlink, on_path, TIMER_NONE, 0},
    {SYS_mkdir, on_path, TIMER_NONE, 0},
    {SYS_unlink, on_path, TIMER_NONE, 0},
    {SYS_rename, on_path, TIMER_NONE, 0},
    {SYS_vfork, on_wait4, TIMER_NONE, 0},
    {SYS_poll, wait_on_poll, TIMER_MILLISECONDS, 2},
    {SYS_select, wait_on_select, TIMER_TIMEVAL, 4},
    {SYS_epoll_wait, wait_on_epoll, TIMER_MILLISECONDS, 3},
#endif
};

static const struct call_form *form_of(long number)
{
    static const struct call_form unknown;

    for (size_t i = 0; i < ARRAY_LENGTH(call_forms); i++)
        if (call_forms[i].number == number)
            return &call_forms[i];
    return &unknown;
}

bool wait_is_event_loop(long call_number)
{
    inspector *inspect = form_of(call_number)->inspect;

    return inspect == wait_on_poll || inspect == wait_on_select || inspect == wait_on_epoll;
}

bool wait_has_timeout(const struct blocked_call *call)
{
    const struct call_form *form = form_of(call->number);
    uint64_t timer = call->arguments[form->timer_argument];

    return form->timer == TIMER_MILLISECONDS ? (int32_t)timer >= 0 : form->timer && timer;
}

static void inspect_call(const struct waiter *waiter, const struct blocked_call *call,
                         struct wait *wait)
{
    const struct call_form *form = form_of(call->number);
    uint64_t timer = call->arguments[form->timer_argument];

    if (form->timer == TIMER_MILLISECONDS)
        set_relative_timer(waiter, (int32_t)timer, wait);
    else if (form->timer == TIMER_TIMESPEC)
        set_relative_timer(waiter, peek_time(waiter, timer, 1000000), wait);
    else if (form->timer == TIMER_TIMEVAL)
        set_relative_timer(waiter, peek_time(waiter, timer, 1000), wait);
    if (form->inspect)
        form->inspect(waiter, call, wait);
}

void wait_inspect(const struct waiter *waiter, struct wait *wait)
{
    char state = proc_state(waiter->thread->tid);
    struct blocked_call call;

    *wait = (struct wait){.tid = waiter->thread->tid};
    if (state == 'T')
        wait_offer(wait, WAIT_STOPPED, "SIGCONT: it is stopped");
    else if (state == 't')
        wait_offer(wait, WAIT_STOPPED, "its debugger, which has stopped it");
    if (strchr("TtZX", state) || !read_call(waiter, &call, wait))
        return;
    inspect_call(waiter, &call, wait);
    if (wait->kind == WAIT_NOTHING && (state == 'D' || call.number < 0))
        wait_offer(wait, WAIT_DISK, "I/O that cannot be interrupted");
    else if (wait->kind == WAIT_NOTHING && call.number != SYS_futex &&
             confirm_call(waiter, &call, wait))
        wait_on_timer(waiter, wait);
}
