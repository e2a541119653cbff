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

/* For a template, between the two: moves all that stands on the scratch space to the stage. */
int mounts_park(struct layout *layout, struct error *error);
/* In a copy of its mount namespace, from a stage with a new scratch space: puts all that back. */
int mounts_unpark(const struct layout *layout, struct error *error);

/* False if one has gone, as the kernel takes a mount away when the host deletes what it covers. */
bool mounts_stand(const struct layout *layout);
