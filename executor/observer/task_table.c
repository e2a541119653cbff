#include "executor/observer/task_table.h"

#include "lib/alloc.h"

/* On a loaded machine a thread that wakes waits about this long, without being starved. */
#define WAKE_LATENCY_US 10000
/* A thread that runs this long between sleeps is not polling, so its CPU time weighs more. */
#define PACED_RUN_US 20000
#define PACED_WEIGHT 4
#define WORKING_PERCENT 10 /* of a CPU */
/* /proc gives a start time in ticks, and on another clock. */
#define BIRTH_TOLERANCE_MS 50

void io_counters_add(struct io_counters *sum, const struct io_counters *plus,
                     const struct io_counters *minus)
{
    static const struct io_counters nothing;

    if (!minus)
        minus = &nothing;
    sum->read_bytes += plus->read_bytes - minus->read_bytes;
    sum->written_bytes += plus->written_bytes - minus->written_bytes;
    sum->read_calls += plus->read_calls - minus->read_calls;
    sum->write_calls += plus->write_calls - minus->write_calls;
    sum->fetched_bytes += plus->fetched_bytes - minus->fetched_bytes;
    sum->dirtied_bytes += plus->dirtied_bytes - minus->dirtied_bytes;
}

/* One update, which walks the old table and the new records side by side. */
struct walk {
    struct task_table *old, *new;
    struct task_changes *change;
    size_t next_process;
    int64_t settle_ms;
};

static struct process *find_process(struct walk *walk, int32_t pid, int64_t born_ms)
{
    const struct task_table *old = walk->old;

    while (walk->next_process < old->process_count && old->processes[walk->next_process].pid < pid)
        walk->next_process++;
    if (walk->next_process == old->process_count)
        return NULL;
    struct process *found = &old->processes[walk->next_process];

    return found->pid == pid && llabs(found->born_ms - born_ms) <= BIRTH_TOLERANCE_MS ? found
                                                                                      : NULL;
}

static void count_demand(struct task_changes *change, const struct thread *now,
                         const struct thread *before)
{
    int64_t wait_us = (now->wait_ns - before->wait_ns) / 1000;
    int64_t wakes = now->sleeps - before->sleeps + (before->run_ns == 0);
    int64_t latency_us = MIN(wait_us, wakes * WAKE_LATENCY_US);

    change->run_us += (now->run_ns - before->run_ns) / 1000;
    change->latency_us += latency_us;
    change->starved_us += wait_us - latency_us;
    change->runnable |= now->state == TASK_RUNNABLE;
    /* A limiter such as cpulimit stops and continues it. */
    change->held |= before->state == TASK_SUSPENDED && now->run_ns > before->run_ns;
    if (now->state != before->state)
        return;
    /* The kernel adds up a wait for the CPU only when it ends. */
    change->held |= now->state == TASK_RUNNABLE && now->run_ns == before->run_ns;
    change->held |= now->state == TASK_IN_DISK_WAIT && now->sleeps > before->sleeps;
}

/* A loop that only polls is soon asleep again. Work that is paced runs for long each time. */
static void count_pacing(struct task_changes *change, const struct thread *now,
                         const struct thread *before)
{
    int64_t run_us = (now->run_ns - before->run_ns) / 1000;

    if (run_us >= MAX(now->sleeps - before->sleeps, 1) * PACED_RUN_US)
        change->starved_us += run_us * (PACED_WEIGHT - 1);
}

/* More than wake-ups, or the CPU that they take. */
static bool has_worked(const struct thread *now, const struct thread *before, int64_t span_ms)
{
    struct io_counters io = {0};

    io_counters_add(&io, &now->io, &before->io);
    return io.read_bytes > io.read_calls * WAKEUP_MAX_BYTES ||
           io.written_bytes > io.write_calls * WAKEUP_MAX_BYTES ||
           (now->run_ns - before->run_ns) / 1000 * 100 >= MAX(span_ms, 1) * 1000 * WORKING_PERCENT;
}

static void add_thread(struct walk *walk, struct process *process, const struct task_record *record,
                       const struct thread *before)
{
    static const struct thread unborn;
    struct thread *thread = &walk->new->threads[walk->new->thread_count++];
    int64_t last_ms = walk->old->taken_ms, now_ms = walk->new->taken_ms;

    *thread = (struct thread){
        .history = {.tid = record->tid,
                    .pid = record->pid,
                    .born_ms = process->born_ms,
                    .ran_after_ms = MAX(last_ms, process->born_ms),
                    .ran_before_ms = now_ms},
        .state = record->state,
        .run_ns = record->run_ns,
        .wait_ns = record->wait_ns,
        .sleeps = record->sleeps,
        .io = record->io,
    };
    if (before && before->run_ns == thread->run_ns && before->sleeps == thread->sleeps) {
        thread->history = before->history;
        thread->woken = before->woken;
    } else {
        walk->change->ran = true;
        thread->woken = before != NULL;
        thread->history.earlier_run_ms = before && before->woken ? before->history.ran_after_ms : 0;
    }
    thread->history.alarm_ms = record->alarm_ns / 1000000;
    thread->history.registers =
        (struct thread_registers){record->pc, record->sp, record->fp, record->lr};
    thread->history.worked_ms = !before || has_worked(thread, before, now_ms - last_ms)
                                    ? now_ms
                                    : before->history.worked_ms;
    if (!before)
        before = &unborn;
    count_demand(walk->change, thread, before);
    if (process->settled)
        count_pacing(walk->change, thread, before);
    thread->read_bytes = thread->io.read_bytes - before->io.read_bytes;
    io_counters_add(&process->own, &thread->io, &before->io);
    io_counters_add(&walk->new->total, &thread->io, NULL);
}

static void count_growth(struct process *process, struct memory before,
                         const struct task_record *records)
{
    struct memory *peak = &process->peak;

    *peak = before;
    for (size_t i = 0; i < process->thread_count; i++) {
        peak->private_bytes = MAX(peak->private_bytes, records[i].private_pages * getpagesize());
        peak->shared_bytes = MAX(peak->shared_bytes, records[i].shared_pages * getpagesize());
    }
    process->grown = (struct memory){peak->private_bytes - before.private_bytes,
                                     peak->shared_bytes - before.shared_bytes};
}

static void add_process(struct walk *walk, const struct task_record *records, size_t count)
{
    struct process *process = &walk->new->processes[walk->new->process_count++];
    struct process *before = find_process(walk, records->pid, records->start_ns / 1000000);
    const struct thread *next = before ? &walk->old->threads[before->first_thread] : NULL;
    const struct thread *end = before ? next + before->thread_count : NULL;

    *process = (struct process){
        .pid = records->pid,
        .born_ms = before ? before->born_ms : records->start_ns / 1000000,
        .first_thread = walk->new->thread_count,
        .thread_count = count,
        .gone = records->gone,
    };
    if (before) {
        process->settled = walk->old->taken_ms - process->born_ms >= walk->settle_ms;
        process->reaped_written_bytes = process->gone.written_bytes - before->gone.written_bytes;
        process->snapshot = before->snapshot;
        before->snapshot = NULL;
    }
    count_growth(process, before ? before->peak : (struct memory){0}, records);
    io_counters_add(&walk->new->total, &process->gone, NULL);
    for (size_t i = 0; i < count; i++) {
        while (next != end && next->history.tid < records[i].tid)
            next++;
        bool same =
            next != end && next->history.tid == records[i].tid && next->run_ns <= records[i].run_ns;

        add_thread(walk, process, &records[i], same ? next : NULL);
    }
}

void task_table_update(struct task_table *table, const struct task_record *records, size_t count,
                       int64_t now_ms, int64_t settle_ms, struct task_changes *change)
{
    size_t process_count = 1;

    for (size_t i = 1; i < count; i++)
        process_count += records[i].pid != records[i - 1].pid;

    struct task_table next = {
        .taken_ms = now_ms,
        .threads = xreallocarray(NULL, count, sizeof *next.threads),
        .processes = xreallocarray(NULL, process_count, sizeof *next.processes),
    };
    struct walk walk = {.old = table, .new = &next, .change = change, .settle_ms = settle_ms};

    *change = (struct task_changes){.ran = count != table->thread_count};
    for (size_t first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count && records[end].pid == records[first].pid;)
            end++;
        add_process(&walk, &records[first], end - first);
    }
    /* A child's counters pass to the parent that reaps it. An orphan's are lost. */
    io_counters_add(&change->io, &next.total, &table->total);
    task_table_free(table);
    *table = next;
}

bool task_table_has_new_sleeper(const struct task_table *table, int64_t before_ms, int64_t sleep_ms)
{
    for (size_t i = 0; i < table->thread_count; i++) {
        int64_t due_ms = table->threads[i].history.ran_before_ms + sleep_ms;

        if (due_ms > before_ms && due_ms <= table->taken_ms)
            return true;
    }
    return false;
}

bool process_has_run(const struct task_table *table, const struct process *process)
{
    for (size_t i = 0; i < process->thread_count; i++)
        if (table->threads[process->first_thread + i].history.ran_before_ms == table->taken_ms)
            return true;
    return false;
}

void task_table_free(struct task_table *table)
{
    for (size_t i = 0; i < table->process_count; i++)
        free(table->processes[i].snapshot);
    free(table->threads);
    free(table->processes);
    *table = (struct task_table){0};
}
