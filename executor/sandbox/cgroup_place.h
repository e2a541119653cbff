/*
 * Finds the cgroup in which a daemon makes its tree: the one that it was started in, so that
 * whatever limits its caller limits its jobs.
 */
#pragma once

#include "executor/sandbox/sandbox.h"

/*
 * Opens that cgroup, and enables its controllers if it can. A cgroup with processes in it cannot
 * hand controllers down, so they first move to a leaf, but only where they are ours to move: all
 * those of a container, or in a delegated cgroup Sandglass's own, if there are no others.
 * -ENOENT if no cgroup v2 tree is mounted; -EACCES or -EROFS if we may make no cgroup there.
 */
int cgroup_place_open(struct error *error);

/* Lets the children of `dir` use each controller that it has, and returns those that they can. */
struct controllers cgroup_hand_down(int dir);
/* Whether `dir` has controllers that the processes in it keep from its children. */
bool cgroup_withholds(int dir);
/* The path on the v2 line of /proc/PID/cgroup, which is the last; or NULL. */
const char *cgroup_unified_path(const char *text);
