/* What a job will see of a host path, judged from a layout that has all its sources so far. */
#pragma once

#include "executor/launcher/layout.h"

/* True if the real `path` is in a folder of the host's that is shown. */
bool sight_shown(const struct layout *layout, const char *path);
/* True if it is in one, under a cover: as a dot-file's link target is, in a home that is shown. */
bool sight_covered(const struct layout *layout, const char *path);
/* True if showing the real `folder` would uncover root's private files in a system folder. */
bool sight_uncovers_system(const struct layout *layout, const char *folder);
/* True if the profile hides the place, or a symlink on the way to it. */
bool sight_hidden(const struct layout *layout, const struct place *place);
/* True if a job of this layout could have written the place, or a symlink on the way to it. */
bool sight_job_made(const struct layout *layout, const struct place *place);
/*
 * True if a symlink on the way is where a job with another workspace could have put it: in a folder
 * of the caller's, other than among the home's dot-files.
 */
bool sight_doubtful_link(const struct layout *layout, const struct place *place);
/* True if showing the real `folder` would show the home, temporary space or what is around them. */
bool sight_too_wide(const struct layout *layout, const char *folder);
/* True in /proc, /sys and /dev, of which a sandbox has its own. */
bool sight_in_kernel_folder(const char *path);
