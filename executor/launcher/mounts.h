/* Builds a finished layout on an empty tmpfs, and makes that the root. */
#pragma once

#include "executor/launcher/layout.h"

/*
 * From the stage. The sources must have been opened in our mount namespace. `user_namespace` is
 * from public_open_namespace().
 */
int mounts_build(struct layout *layout, int user_namespace, struct error *error);
/* Adds what belongs to our namespaces, such as /proc, and makes the tree our root. */
int mounts_enter(struct layout *layout, struct error *error);

/* Opens an entry's place below `root`. The host can change that, so no symlink is followed. */
int mounts_open_point(int root, const struct entry *entry);
/* The file type of an entry's mount point. */
mode_t mounts_type_of(const struct entry *entry);
/* Mounts a copy of what is at `path` on the open `target`. */
int mounts_bind(const char *path, int target);

/* False if one has gone, as the kernel takes a mount away when the host deletes what it covers. */
bool mounts_stand(const struct layout *layout);
