/* What is the same for both samplers: the order of records. */
#include "executor/observer/sampler.h"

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
