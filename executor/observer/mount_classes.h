/* The classes of file system that a job has mounted, from /proc/PID/mountinfo. */
#pragma once

#include "executor/observer/diagnosis/mounts.h"

#define REMOTE_MOUNTS_MAX 8

struct mount_classes {
    bool known;
    enum filesystem_class writable; /* the highest class that the job can write to */
    size_t remote_count;            /* may exceed what is listed */
    int64_t remote_ids[REMOTE_MOUNTS_MAX];
};

/* Reads the table that `pid` sees, unless it is known already. */
void mount_classes_read(struct mount_classes *mounts, pid_t pid);
/* False if that mount may be FUSE or a network file system, on which any call can hang. */
bool mount_classes_is_local(const struct mount_classes *mounts, int64_t mount_id);
