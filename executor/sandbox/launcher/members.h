/* The processes in a job's cgroup, as its init sees them. */
#pragma once

#include "executor/sandbox/sandbox.h"

void members_signal(int cgroup, int signal);
/* True if there is one, or if that cannot be ruled out. */
bool members_remain(int cgroup);
/* Those that are not already on their way out. Returns how many were stored. */
uint32_t members_list(int cgroup, struct leftover *leftovers, uint32_t capacity);
/* True for a process that has been cloned and has not yet executed a program. */
bool members_awaits_exec(pid_t pid);
