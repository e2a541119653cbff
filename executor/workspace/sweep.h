/*
 * Looks over the controls that vetfs.h does not serve: those of every other repository that jobs
 * can write, wherever it is and whenever it came, and protected paths that did not exist. A mount
 * on each would keep a job from removing a clone, and cannot stand on a name that is free.
 *
 * It remembers each control, and at the next sweep sets aside what a job has changed and puts back
 * what was there. A change is the user's if no job has run meanwhile, or if activity.h or
 * lulls.h says so.
 */
#pragma once

#include "executor/workspace/guard.h"

/* `how` is GUARD_SURVEY, GUARD_FOLLOW, GUARD_ADOPT, GUARD_SWEEP or GUARD_SWEEP_BLIND. */
void sweep_run(struct guard *guard, enum guard_message how);
