/*
 * Lets a job commit, without letting it plant what git would later run outside the sandbox: hooks,
 * configuration, or a pointer to another repository's.
 */
#pragma once

#include "executor/launcher/layout.h"
#include "lib/buffer.h"

/* Shows the workspace's repository, guards it, and brings in the caller's git settings. */
void git_survey(struct layout *layout);

/*
 * A mount cannot guard a file that does not exist. This renames each of the layout's `forbidden`
 * paths that a job has made, and says so in `note`. Nothing is deleted: it may be the user's own.
 */
void git_undo(const struct strings *forbidden, struct buffer *note);
