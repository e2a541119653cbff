/*
 * Makes the caller's git settings hold in a sandbox. Their files can hold tokens, so a job gets
 * copies with only what git_keys.h allows. Each include leads to such a copy, and git itself judges
 * its condition.
 */
#pragma once

#include "executor/launcher/layout.h"

struct git_repository {
    const char *top;           /* of the work tree */
    const char *common;        /* the git folder that its worktrees share */
    const char *private;       /* this worktree's own, which may be the same */
    struct strings submodules; /* their git folders */
};

/*
 * Call it once the layout has its home and its other sources. `repository` may be NULL. Settings
 * past a limit set the host's `failure`.
 */
void git_settings_survey(struct layout *layout, const struct git_repository *repository);
/* Before that, and in the init: a new list of ignored files, say, then needs a new sandbox. */
void git_settings_find_lists(struct layout *layout);
