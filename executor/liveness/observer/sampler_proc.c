/* Fills the eBPF sampler's task records from /proc, some twenty times more slowly. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "executor/liveness/diagnosis/procfs.h"
#include "executor/liveness/observer/census.h"
#include "executor/liveness/observer/sampler.h"

#define PROCESS_LIST_MAX_BYTES (32 * MIB)
#define START_TIME_FIELD 22 /* of /proc/PID/stat, where the name is the second */
#define NET_TABLE_BYTES (16 * KIB)

struct proc_sampler {
    struct sampler sampler;
    int cgroup_dir;
    struct buffer records;
};

static int compare_records(const void *left, const void *right)
{
    const struct task_record *a = left, *b = right;

    if (a->slot != b->slot)
        return a->slot < b->slot ? -1 : 1;
    return a->pid != b->pid ? a->pid - b->pid : a->tid - b->tid;
}

struct task_list task_list_sort(struct buffer *records)
{
    size_t count = records->length / sizeof(struct task_record);

    if (count > 1)
        qsort(records->data, count, sizeof(struct task_record), compare_records);
    return (struct task_list){(const struct task_record *)records->data, count};
}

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
    const char *field = strrchr(stat, ')');

    for (int i = 2; field && i < START_TIME_FIELD; i++)
        field = strchr(field + 1, ' ');
    if (!field)
        return -1;
    clock_gettime(CLOCK_BOOTTIME, &since_boot);

    /* In whole ticks, so that processes born in the same tick come out the same. */
    int64_t tick_ms = MAX(1000 / sysconf(_SC_CLK_TCK), 1);
    int64_t suspended_ms = since_boot.tv_sec * 1000 + since_boot.tv_nsec / 1000000 - clock_now_ms();
    int64_t ticks = strtoll(field, NULL, 10) - MAX(suspended_ms + tick_ms / 2, 0) / tick_ms;

    return MAX(ticks, 0) * tick_ms * 1000000;
}

static bool read_thread(struct task_record *record)
{
    char text[PROC_STATUS_BYTES];
    char *rest;

    if (proc_read(record->pid, text, sizeof text, "task/%d/status", record->tid) <= 0)
        return false;
    char state = *proc_field(text, "State");

    record->state = state == 'R' ? TASK_RUNNABLE : state == 'D' ? TASK_IN_DISK_WAIT : TASK_ASLEEP;
    record->sleeps = number(text, "voluntary_ctxt_switches");
    record->memory_pages =
        (number(text, "RssAnon") + number(text, "RssShmem") + number(text, "VmSwap")) * KIB /
        getpagesize();
    proc_read(record->pid, text, sizeof text, "task/%d/schedstat", record->tid);
    record->run_ns = strtoll(text, &rest, 10);
    record->wait_ns = strtoll(rest, NULL, 10);
    if (proc_read(record->pid, text, sizeof text, "task/%d/io", record->tid) < 0)
        return false;
    record->io = parse_io(text);
    return true;
}

static void read_process(pid_t pid, struct buffer *records)
{
    struct task_record record = {.pid = pid, .start_ns = start_ns_of(pid)};
    struct io_counters living = {0};
    size_t first = records->length;
    char text[512];
    DIR *threads = record.start_ns < 0 ? NULL : proc_list(pid, "task");

    if (!threads)
        return;
    while ((record.tid = proc_next(threads)) >= 0) {
        if (!read_thread(&record))
            continue;
        io_counters_add(&living, &record.io, NULL);
        buffer_append(records, &record, sizeof record);
    }
    closedir(threads);
    if (proc_read(pid, text, sizeof text, "io") < 0) {
        buffer_truncate(records, first);
        return;
    }
    struct io_counters whole = parse_io(text);

    for (size_t at = first; at < records->length; at += sizeof record)
        io_counters_add(&((struct task_record *)(records->data + at))->gone, &whole, &living);
}

int sampled_job_pids(int cgroup_dir, const struct sampled_job *job, struct buffer *pids)
{
    CLEANUP_BUFFER struct buffer text = {0};
    char path[CGROUP_NAME_BYTES + sizeof "/cgroup.procs"];

    snprintf(path, sizeof path, "%s/cgroup.procs", job->terms.cgroup_name);
    int status = io_read_file(cgroup_dir, path, PROCESS_LIST_MAX_BYTES, &text);

    if (status < 0)
        return status;
    for (const char *line = buffer_string(&text); *line; line += *line == '\n') {
        pid_t pid = (pid_t)strtol(line, NULL, 10);

        buffer_append(pids, &pid, sizeof pid);
        line = strchrnul(line, '\n');
    }
    return pids->failed ? -ENOMEM : 0;
}

static int list_job(struct sampler *sampler, const struct sampled_job *job, struct task_list *tasks)
{
    struct proc_sampler *proc = CONTAINER_OF(sampler, struct proc_sampler, sampler);
    CLEANUP_BUFFER struct buffer pids = {0};
    int status = sampled_job_pids(proc->cgroup_dir, job, &pids);

    if (status < 0)
        return status;
    buffer_free(&proc->records);
    for (size_t i = 0; i < pids.length / sizeof(pid_t); i++)
        read_process(((const pid_t *)pids.data)[i], &proc->records);
    *tasks = task_list_sort(&proc->records);
    return proc->records.failed ? -ENOMEM : 0;
}

static void close_sampler(struct sampler *sampler)
{
    struct proc_sampler *proc = CONTAINER_OF(sampler, struct proc_sampler, sampler);

    buffer_free(&proc->records);
    free(proc);
}

int sampler_open_proc(int cgroup_dir, struct sampler **sampler, struct error *error)
{
    static const struct sampler_calls calls = {.list = list_job, .close = close_sampler};
    struct proc_sampler *proc = calloc(1, sizeof *proc);

    if (!proc)
        return error_system(error, ENOMEM, "cannot start the /proc sampler");
    proc->sampler = (struct sampler){.calls = &calls, .unseen_class = FILESYSTEM_PLAIN};
    proc->cgroup_dir = cgroup_dir;
    *sampler = &proc->sampler;
    return 0;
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

int64_t proc_private_packets(pid_t pid)
{
    char ours[64], theirs[64], table[NET_TABLE_BYTES];

    if (proc_link(pid, "ns/net", theirs, sizeof theirs) < 0 ||
        proc_link(getpid(), "ns/net", ours, sizeof ours) < 0 || strcmp(ours, theirs) == 0)
        return -1;
    proc_read(pid, table, sizeof table, "net/netstat");
    int64_t packets = table_value(table, "TcpExt:", " TCPOrigDataSent ");

    proc_read(pid, table, sizeof table, "net/snmp");
    packets += table_value(table, "\nUdp:", " InDatagrams ");
    proc_read(pid, table, sizeof table, "net/snmp6");
    return packets + number(table, "Udp6InDatagrams");
}
