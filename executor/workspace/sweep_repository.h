/* Finds the controls of one repository, as git would, and has each judged before it is followed. */
#pragma once

#include <dirent.h>

#include "executor/workspace/sweep_judge.h"

/* Of the repository that `folder` is, and of the one that its `.git` stands for. */
void sweep_repository(struct sweep *sweep, const char *folder);
/* Whatever the path leads to, all that is below that, and the symlinks on the way. */
void sweep_protected(struct sweep *sweep, const char *spelled, const struct role *role);
/* The folder's entries, and its digest as in activity.h; or NULL. */
DIR *sweep_list(struct sweep *sweep, const char *folder, uint64_t *digest);
