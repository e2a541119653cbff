/* A box's /proc, and what root's job is not to read there or in /sys. */
#pragma once

#include <sys/types.h>

/* From the stage, after /sys: mounts it for a job of `uid`, and chooses where the box's pids start.
 */
int proc_mount(uid_t uid);
