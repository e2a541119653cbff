/* The processes in a job's cgroup, as its init sees them. `proc` is the init's /proc. */
#pragma once

#include "executor/sandbox/sandbox.h"

void members_signal(int cgroup, int signal);
/* True if there is one, or if that cannot be ruled out. */
bool members_remain(int cgroup);
/* Those that are not on their way out, with pids as the job sees them. Returns how many. */
uint32_t members_list(int proc, int cgroup, struct leftover *leftovers, uint32_t capacity);
/* True for a process that has been cloned and has not yet executed a program. */
bool members_awaits_exec(int proc, pid_t pid);
