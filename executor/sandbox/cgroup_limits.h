/* What the daemon and the inits must agree on about a cgroup: its name and its limits. */
#pragma once

#include "executor/sandbox/sandbox.h"

/* Paths from the top of the daemon's tree. A stub's cgroup is inside its user's. */
void cgroup_name_for_user(uid_t uid, char name[LAUNCH_CGROUP_NAME_BYTES]);
void cgroup_name_for_stub(uid_t uid, uint64_t stub, char name[LAUNCH_CGROUP_NAME_BYTES]);

/* `limits`, with only what these controllers enforce. A CPU rate that none does is refused. */
int cgroup_limits_select(struct controllers controllers, const struct limits *limits,
                         struct limits *selected, struct error *error);
/*
 * A total of more than half the RAM, as the default is, is there to keep some RAM for the host, so
 * it leaves swap to the jobs. A smaller total, like a job's own limit, bounds RAM and swap
 * together.
 */
bool cgroup_total_spares_swap(int64_t total_bytes);
/*
 * Writes the selected limits to the cgroup at `dir`. For a cgroup of many jobs, `lift` names the
 * limits that are totals: a reload can change them, so they are lifted where none is selected.
 */
int cgroup_limits_write(int dir, const struct limits *selected, struct controllers lift,
                        struct error *error);
