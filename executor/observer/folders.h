/*
 * Without eBPF, no counter shows a folder being made, moved or removed, or a file's mode or size
 * being set. So before a job that still runs is called quiet, time stamps are searched: below its
 * processes' current folders and, in a sandbox, on the whole of those mounts and on each tmpfs.
 */
#pragma once

#include "executor/observer/diagnosis/mounts.h"
#include "executor/observer/task_table.h"

enum folder_finding {
    FOLDERS_UNCHANGED,
    FOLDERS_UNKNOWN, /* too large to search, or remote */
    FOLDERS_CHANGED, /* by anyone */
};

/* `since_ms` is by clock_now_ms(). The job can block this, so call it only in a probe. */
enum folder_finding folders_search(const struct task_table *table, uid_t caller,
                                   const struct mount_classes *mounts, int64_t since_ms);
