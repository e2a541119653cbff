/*
 * Fills the eBPF sampler's task records from /proc, some twenty times more slowly.
 *
 * What /proc cannot show spares the job: system calls, semaphore hand-overs, where a write went,
 * unix socket payload, whose traffic it is on a shared network, and without root the I/O of a
 * process that forbids debuggers. A process that may have a signal timer gets a second window.
 */
#include <string.h>
#include <time.h>

#include "executor/observer/diagnosis/procfs.h"
#include "executor/observer/sampler.h"
#include "executor/observer/task_table.h"
#include "lib/alloc.h"

#define NET_TABLE_BYTES (16 * KIB)

struct proc_sampler {
    struct sampler sampler;
    int cgroup_dir;
    struct buffer records;
};

static int64_t number(const char *text, const char *key)
{
    int64_t value = io_keyed_number(text, key);

    return MAX(value, 0);
}

static struct io_counters parse_io(const char *text)
{
    return (struct io_counters){
        .read_bytes = number(text, "rchar"),
        .written_bytes = number(text, "wchar"),
        .read_calls = number(text, "syscr"),
        .write_calls = number(text, "syscw"),
        .fetched_bytes = number(text, "read_bytes"),
        .dirtied_bytes = number(text, "write_bytes"),
    };
}

static int64_t start_ns_of(pid_t pid)
{
    char stat[1024];
    struct timespec since_boot;

    proc_read(pid, stat, sizeof stat, "task/%d/stat", pid);
    int64_t start_ticks = io_stat_field(stat, STAT_START_TICKS);

    if (start_ticks < 0)
        return -1;
    clock_gettime(CLOCK_BOOTTIME, &since_boot);

    /* In whole ticks, so that processes born in the same tick come out the same. */
    int64_t tick_ms = MAX(1000 / sysconf(_SC_CLK_TCK), 1);
    int64_t suspended_ms = since_boot.tv_sec * 1000 + since_boot.tv_nsec / 1000000 - clock_now_ms();
    int64_t ticks = start_ticks - MAX(suspended_ms + tick_ms / 2, 0) / tick_ms;

    return MAX(ticks, 0) * tick_ms * 1000000;
}

static bool read_status(struct task_record *record)
{
    CLEANUP_BUFFER struct buffer text = {0};
    const char *status = proc_status(record->tid, &text);
    char state = *proc_field(status, "State");
    int64_t page_kib = getpagesize() / KIB;

    record->state = state == 'R'   ? TASK_RUNNABLE
                    : state == 'D' ? TASK_IN_DISK_WAIT
                    : state == 'T' ? TASK_SUSPENDED
                                   : TASK_ASLEEP;
    record->sleeps = number(status, "voluntary_ctxt_switches");
    record->swapped_pages = number(status, "VmSwap") / page_kib;
    record->private_pages = number(status, "RssAnon") / page_kib + record->swapped_pages;
    record->shared_pages = number(status, "RssShmem") / page_kib;
    return state != '\0' && state != 'Z' && state != 'X';
}

/* A process that is not dumpable keeps its `io` from an observer without root: see commands.h. */
static bool read_counters(struct task_record *record)
{
    char text[512];
    char *rest;

    proc_read(record->pid, text, sizeof text, "task/%d/schedstat", record->tid);
    record->run_ns = strtoll(text, &rest, 10);
    record->wait_ns = strtoll(rest, NULL, 10);
    ssize_t length = proc_read(record->pid, text, sizeof text, "task/%d/io", record->tid);

    record->io = parse_io(text);
    return length >= 0 || !strchr("ZX", proc_state(record->tid));
}

/* Completes the records of one process's threads. False if it has gone. */
static bool read_shared(struct task_record *threads, size_t count)
{
    int64_t start_ns = start_ns_of(threads->pid);
    char text[512];

    /* Through a living thread: the files of a main thread that has exited are root's. */
    ssize_t length = proc_read(threads->tid, text, sizeof text, "io");

    if (start_ns < 0 || (length < 0 && strchr("ZX", proc_state(threads->tid))))
        return false;
    struct io_counters whole = parse_io(text), living = {0};

    for (size_t i = 0; i < count; i++)
        io_counters_add(&living, &threads[i].io, NULL);
    for (size_t i = 0; i < count; i++) {
        threads[i].start_ns = start_ns;
        io_counters_add(&threads[i].gone, &whole, &living);
    }
    return true;
}

/* A thread's status takes no lock that the job can hold. Its `io` and `stat` wait for an exec. */
static void read_process(pid_t pid, enum listing listing, struct buffer *records)
{
    struct task_record record = {.pid = pid};
    size_t first = records->length;
    CLEANUP_DIR DIR *threads = proc_list(pid, "task");

    while ((record.tid = proc_next(threads)) >= 0)
        if (read_status(&record) && (listing == LIST_SIZES || read_counters(&record)))
            buffer_append(records, &record, sizeof record);

    size_t count = (records->length - first) / sizeof record;

    if (listing == LIST_EVERYTHING && count > 0 &&
        !read_shared((struct task_record *)(records->data + first), count))
        buffer_truncate(records, first);
}

static int list_job(struct sampler *sampler, const struct sampled_job *job, enum listing listing,
                    struct task_list *tasks)
{
    struct proc_sampler *proc = CONTAINER_OF(sampler, struct proc_sampler, sampler);
    CLEANUP_BUFFER struct buffer pids = {0};
    int status = members_pids(proc->cgroup_dir, &job->terms.members, &pids);

    if (status < 0)
        return status;
    buffer_free(&proc->records);
    for (size_t i = 0; i < pids.length / sizeof(pid_t); i++)
        read_process(((const pid_t *)pids.data)[i], listing, &proc->records);
    *tasks = task_list_sort(&proc->records);
    return 0;
}

static void close_sampler(struct sampler *sampler)
{
    struct proc_sampler *proc = CONTAINER_OF(sampler, struct proc_sampler, sampler);

    buffer_free(&proc->records);
    free(proc);
}

struct sampler *sampler_open_proc(int cgroup_dir)
{
    struct proc_sampler *proc = xcalloc(1, sizeof *proc);

    proc->sampler = (struct sampler){
        .list = list_job, .close = close_sampler, .unseen_class = FILESYSTEM_PLAIN};
    proc->cgroup_dir = cgroup_dir;
    return &proc->sampler;
}

/* These tables have a line of names, and under it a line of values. */
static int64_t table_value(const char *table, const char *row, const char *column)
{
    const char *name = strstr(table, row);
    const char *value = name ? strstr(name + 1, row) : NULL;
    const char *wanted = name ? strstr(name, column) : NULL;

    if (!value || !wanted || wanted > value)
        return 0;
    while (value && (name = strchr(name + 1, ' ')) && name <= wanted)
        value = strchr(value + 1, ' ');
    return value ? strtoll(value, NULL, 10) : 0;
}

struct packet_counts packet_counts_read(pid_t pid)
{
    struct packet_counts counts = {.own = proc_has_own_namespace(pid, "ns/net")};
    char table[NET_TABLE_BYTES];

    counts.known = proc_read(pid, table, sizeof table, "net/netstat") > 0;
    counts.segments = table_value(table, "TcpExt:", " TCPOrigDataSent ");
    counts.bytes = table_value(table, "IpExt:", " InOctets ");
    counts.known &= proc_read(pid, table, sizeof table, "net/snmp") > 0;
    counts.refusals = table_value(table, "\nTcp:", " AttemptFails ");
    counts.connections = table_value(table, "\nTcp:", " ActiveOpens ") +
                         table_value(table, "\nTcp:", " PassiveOpens ") - counts.refusals;
    counts.received_datagrams = table_value(table, "\nUdp:", " InDatagrams ");
    counts.sent_datagrams = table_value(table, "\nUdp:", " OutDatagrams ");
    proc_read(pid, table, sizeof table, "net/snmp6");
    counts.bytes += number(table, "Ip6InOctets");
    counts.received_datagrams += number(table, "Udp6InDatagrams");
    counts.sent_datagrams += number(table, "Udp6OutDatagrams");
    return counts;
}
