/*
 * Keeps git's index true to files that a job cannot write: hidden and protected ones, and those
 * outside a workspace that is a subfolder.
 *
 * A job reads an index in which hidden files are marked as not to be looked at, so that git neither
 * takes one for deleted nor stops at it. For a checkout, a merge and the like, all such files are,
 * and also as changed: one that would have to write there stops before it has touched anything. The
 * host never sees the marks.
 */
#pragma once

#include "executor/workspace/controls.h"

#define INDEX_MAX_BYTES (512 * MIB)

/* As control_view(), control_vet() and control_vet_removal(). */
bool index_mask_apply(const struct control *control, struct bytes *text);
int index_mask_lift(const struct control *control, struct bytes before, struct bytes *after);
int index_mask_vet_removal(const struct control *control, struct bytes before);
/*
 * True if the index has `text` for the protected file `name`, and that was once in the work tree. A
 * job can stage what it likes, but cannot make it seem so.
 */
bool index_mask_has_seen(const struct control *control, const char *name, struct bytes text,
                         mode_t mode);
/* Of any path. `result` is the lookup's, and what it returns takes that place. */
int index_mask_see_lookup(struct control *control, int result);
/* Of the gits that have run so far. */
void index_mask_forget(void);
