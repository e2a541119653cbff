/* A job's processes, as its init sees them: those of its cgroup, or else a reaper's descendants. */
#pragma once

#include "executor/sandbox/sandbox.h"

struct membership {
    int proc;     /* borrowed */
    int cgroup;   /* or -1 */
    pid_t reaper; /* as `proc` has it; 0 if there is a cgroup, or if all of them are gone */
    bool adopted; /* their own reaper was killed, so this one is the anchor or the init */
};

/* Appends the pid_t of each. */
int members_read(const struct membership *members, struct buffer *pids);
void members_signal(const struct membership *members, int signal);
/* True if there is one, or if that cannot be ruled out. */
bool members_remain(const struct membership *members);
/* Those that are not on their way out, with pids as the job sees them. Returns how many. */
uint32_t members_list(const struct membership *members, struct leftover *leftovers,
                      uint32_t capacity);
/* True for a process that has been cloned and has not yet executed a program. */
bool members_awaits_exec(int proc, pid_t pid);
