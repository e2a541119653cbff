/* Reads each process of a job, and picks the one wait among its threads that says most. */
#include "executor/observer/diagnosis/family.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "executor/observer/diagnosis/mutex.h"
#include "lib/alloc.h"

#define MEMBERS_MAX 256
#define THREADS_MAX 2048 /* in all the members together */
#define TIMER_SLACK_MS 50

/* A shell without job control has what it starts with & ignore these. */
#define BACKGROUND_SIGNALS (1ULL << (SIGINT - 1) | 1ULL << (SIGQUIT - 1))

static bool read_identity(const struct thread_history *thread, struct member *member)
{
    CLEANUP_BUFFER struct buffer text = {0};
    const char *status = proc_status(thread->pid, &text);

    if (!*status)
        return false;
    const char *name = proc_field(status, "Name");
    unsigned long long ignored = strtoull(proc_field(status, "SigIgn"), NULL, 16);

    *member = (struct member){
        .pid = thread->pid,
        .parent_pid = (int32_t)io_keyed_number(status, "PPid"),
        .shown_pid = (int32_t)MAX(io_last_keyed_number(status, "NSpid"), 0),
        .born_ms = thread->born_ms,
        .background = (ignored & BACKGROUND_SIGNALS) == BACKGROUND_SIGNALS,
    };
    snprintf(member->name, sizeof member->name, "%.*s", (int)strcspn(name, "\n"), name);
    return true;
}

/* The main thread, or the one that it is joining: the JVM, for one, runs main() on a second. */
static size_t find_lead(struct waiter waiter, const struct thread_history *threads, size_t count)
{
    size_t lead = 0;
    struct wait wait;

    for (size_t i = 0; i < count; i++)
        if (threads[i].tid == threads[i].pid)
            lead = i;
    if (count == 1)
        return lead;
    waiter.thread = &threads[lead];
    waiter.leads = true;
    wait_inspect(&waiter, &wait);
    for (size_t i = 0; i < count && wait.kind == WAIT_FUTEX && wait.target > 0; i++)
        if (proc_shown_id(threads[i].tid) == wait.target && i != lead)
            return i;
    return lead;
}

static void note_prospect(const struct waiter *waiter, const struct wait *wait,
                          struct prospect *prospect)
{
    /*
     * A runtime's periodic thread has woken before with no progress, so its timer does not count.
     */
    if (wait->kind == WAIT_NOTHING && wait_repeats(waiter->job, waiter->thread))
        return;
    if (wait->kind == WAIT_RUNNING)
        prospect->running = true;
    if (wait->closed)
        prospect->timer_ms = MAX(prospect->timer_ms, waiter->window_ms);
    if (wait->timer.set && wait->timer.least_ms <= waiter->window_ms)
        prospect->timer_ms = MAX(prospect->timer_ms, wait->timer.most_ms + TIMER_SLACK_MS);
    if (wait->timer.set && wait->timer.least_ms <= waiter->window_ms &&
        wait->timer.length_ms > waiter->window_ms)
        prospect->chain.long_timer_ms =
            MAX(prospect->chain.long_timer_ms, wait->timer.most_ms + TIMER_SLACK_MS);
}

/*
 * /proc lists POSIX timers, but not the time that is left, and shows of alarm() only a handler. One
 * for SIGVTALRM too is that of a shell or a runtime which catches everything.
 */
static bool may_have_alarm(pid_t tid)
{
    CLEANUP_BUFFER struct buffer status = {0};
    unsigned long long caught = strtoull(proc_field(proc_status(tid, &status), "SigCgt"), NULL, 16);
    char timers[8];

    return ((caught >> (SIGALRM - 1) & 1) && !(caught >> (SIGVTALRM - 1) & 1)) ||
           proc_read(tid, timers, sizeof timers, "timers") > 0;
}

/* Whatever a process waits for, a signal can end it: this is how `timeout` works. */
static void note_alarm(struct waiter *waiter, const struct thread_history *threads, size_t count,
                       struct prospect *prospect)
{
    for (size_t i = 0; i < count; i++)
        waiter->alarm_ms = MAX(waiter->alarm_ms, threads[i].alarm_ms);
    int64_t left_ms = MAX(waiter->alarm_ms - waiter->now_ms, 0);

    if (waiter->alarm_ms > 0 && left_ms <= waiter->window_ms)
        prospect->timer_ms = MAX(prospect->timer_ms, left_ms + TIMER_SLACK_MS);
    if (waiter->job->alarms_unseen && may_have_alarm(threads->tid))
        prospect->timer_ms = MAX(prospect->timer_ms, waiter->window_ms);
}

/* What a helper waits for counts only if the main thread could be waiting for the helper. */
static bool says_more(const struct wait *helper, const struct wait *lead)
{
    bool sleeps = (lead->kind == WAIT_SLEEP || lead->kind == WAIT_POLLING) && !lead->on_futex;

    if (helper->kind <= lead->kind)
        return false;
    if (lead->watches || helper->kind >= WAIT_DISK)
        return true;
    if (sleeps && helper->kind == WAIT_PIPE && !helper->writing)
        return false;
    return lead->kind < WAIT_PIPE && !lead->busy;
}

static void read_waits(struct waiter waiter, struct member *member, struct prospect *prospect)
{
    const struct thread_history *threads = member->threads;
    size_t count = member->thread_count, lead = find_lead(waiter, threads, count);
    struct wait helper = {0};
    bool all_on_futexes = true;

    note_alarm(&waiter, threads, count, prospect);
    member->lead = &threads[lead];
    member->repeats = wait_repeats(waiter.job, member->lead);
    for (size_t i = 0; i < count; i++) {
        struct wait wait;

        waiter.thread = &threads[i];
        waiter.leads = i == lead;
        wait_inspect(&waiter, &wait);
        note_prospect(&waiter, &wait, prospect);
        all_on_futexes &= wait.private_futex;
        if (wait.kind == WAIT_CHILD) {
            member->awaited = member->has_waiter ? 0 : wait.target;
            member->has_waiter = true;
        }
        if (waiter.leads)
            member->wait = wait;
        else if ((wait.kind != WAIT_RUNNING || wait.busy) && wait.kind > helper.kind)
            helper = wait;
    }
    if (says_more(&helper, &member->wait))
        member->wait = helper;
    member->wait.deadlocked = all_on_futexes && waiter.alarm_ms == 0;
    if (proc_allows_debuggers(member->pid, waiter.job->terms->caller))
        mutex_trace(threads, count, lead, &member->wait);
}

static int compare_age(const void *left, const void *right)
{
    const struct member *a = left, *b = right;

    if (a->born_ms != b->born_ms)
        return a->born_ms < b->born_ms ? -1 : 1;
    return a->pid - b->pid;
}

struct member *family_find(const struct family *family, pid_t pid)
{
    for (size_t i = 0; i < family->count; i++)
        if (family->members[i].pid == pid)
            return &family->members[i];
    return NULL;
}

void family_read(const struct job_history *job, int64_t window_ms, struct family *family,
                 struct prospect *prospect)
{
    size_t thread_count = MIN(job->thread_count, THREADS_MAX);

    *family = (struct family){
        .job = job,
        .members = xcalloc(MIN(thread_count, MEMBERS_MAX), sizeof *family->members),
    };
    for (size_t first = 0, end; first < thread_count && family->count < MEMBERS_MAX; first = end) {
        const struct thread_history *threads = &job->threads[first];
        struct member *member = &family->members[family->count];

        for (end = first; end < thread_count && job->threads[end].pid == threads->pid;)
            end++;
        if (!read_identity(threads, member))
            continue;
        member->threads = threads;
        member->thread_count = end - first;
        read_waits((struct waiter){.job = job, .now_ms = clock_now_ms(), .window_ms = window_ms},
                   member, prospect);
        family->count += member->wait.kind != WAIT_NOTHING;
    }
    family->truncated = family->count == MEMBERS_MAX || thread_count < job->thread_count;
    qsort(family->members, family->count, sizeof *family->members, compare_age);
}
