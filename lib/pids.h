/* The tree of processes, as /proc/PID/task/TID/children gives it. Lists are buffers of pid_t. */
#pragma once

#include <sys/types.h>

#include "lib/buffer.h"

/* Whether this process is in a PID namespace other than the host's. */
bool pids_namespaced(void);
/* Appends each number above 0 in text such as cgroup.procs. */
void pids_parse(const char *text, struct buffer *pids);
/* Appends the children of each of its threads. -ESRCH if it is gone. */
int pids_add_children(int proc, pid_t pid, struct buffer *pids);
/* Adds all that descend from those in the list: each once, and after its parent. */
void pids_add_descendants(int proc, struct buffer *pids);

static inline size_t pids_count(const struct buffer *pids)
{
    return pids->length / sizeof(pid_t);
}

static inline pid_t pids_at(const struct buffer *pids, size_t index)
{
    return ((const pid_t *)pids->data)[index];
}
