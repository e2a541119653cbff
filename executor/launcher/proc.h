/* A sandbox's /proc, and what root's job is not to read there or in /sys. */
#pragma once

#include "executor/sandbox/wire.h"

/* Writes a setting of our own namespaces, also where a container's /proc/sys is read-only. */
int proc_set(const char *name, const char *value);
/* Words a failure to mount a /proc, which a user namespace may not where the host's is masked. */
int proc_explain(int code, const char *what, struct error *error);
/* For a PID 1: mounts its namespace's /proc, and chooses where the pids start. */
int proc_mount_fresh(const char *path);
/* From the stage, for an init outside its sandbox's pids. The host's own /proc may have `hidepid`.
 */
int proc_open_outer(int host_root);
/* From the stage, after /sys. A shared sandbox gets its anchor's. */
int proc_mount(const struct plan *plan);
