/*
 * A daemon's cgroup tree: sandglass.PID.RANDOM/user.UID/job.STUB. The daemon holds a lock on the
 * top, so a tree that can be locked belongs to a dead daemon.
 */
#pragma once

#include "executor/sandbox/sandbox.h"

struct cgroup_tree {
    int parent;
    int dir;
    int lock; /* apart from `dir`, which other processes get a copy of */
    char name[48];
    struct controllers controllers;
    bool holds_launcher; /* then `dir` is one level down */
};

/*
 * Sweeps away dead daemons' trees and makes ours, where cgroup_place_open() says and with its
 * errors. On failure there is nothing to close.
 */
int cgroup_tree_open(struct cgroup_tree *tree, struct error *error);
/* True for a failure of that after which a daemon goes on with no cgroups. Root's never does. */
bool cgroup_is_dispensable(int result);
/* Kills what is left in it and removes it, waiting a bounded time. */
void cgroup_tree_close(struct cgroup_tree *tree);
/* Moves a new launcher into the tree, if it could not start jobs from where it is. */
int cgroup_admit_launcher(const struct cgroup_tree *tree, pid_t launcher, struct error *error);
/* Opens or makes a cgroup for others to go in, and enables every controller below it. */
int cgroup_open_branch(const struct cgroup_tree *tree, const char *name, struct error *error);
/* True if the text of /proc/PID/cgroup places the process inside some daemon's tree. */
bool cgroup_inside_a_tree(const char *text);
bool cgroup_path_inside_a_tree(const char *path);

/* `name` is a cgroup inside `dir`. One that does not exist is not populated, and used nothing. */
bool cgroup_populated(int dir, const char *name);
struct launch_usage cgroup_usage(const struct cgroup_tree *tree, const char *name);
/* `total`, or less if that would leave the daemon too little of its container's limit. 0 is none.
 */
int64_t cgroup_room_for_pids(const struct cgroup_tree *tree, int64_t total);
/*
 * Forks refused so far by the limits above that user's jobs. Before Linux 6.11 this is 0, as the
 * kernel counts them in the job's own cgroup.
 */
int64_t cgroup_refused_by_totals(const struct cgroup_tree *tree, uid_t uid);
