/* What is the same for both samplers: the order of records, and the files of a job's cgroup. */
#include "executor/observer/sampler.h"

#include <stdio.h>
#include <string.h>

#define PROCESS_LIST_MAX_BYTES (32 * MIB)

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
    return 0;
}

int64_t sampled_job_cpu_us(int cgroup_dir, const struct sampled_job *job, int64_t *throttled_us)
{
    char path[CGROUP_NAME_BYTES + sizeof "/cpu.stat"], stat[512];

    snprintf(path, sizeof path, "%s/cpu.stat", job->terms.cgroup_name);
    io_read_small(cgroup_dir, path, stat, sizeof stat);
    if (throttled_us)
        *throttled_us = io_keyed_number(stat, "throttled_usec");
    return io_keyed_number(stat, "usage_usec");
}
