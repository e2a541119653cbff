/* Builds a finished layout on an empty tmpfs, and makes that the root. */
#pragma once

#include "executor/launcher/layout.h"

/*
 * From the stage. The sources must have been opened in our mount namespace. `user_namespace` is
 * from public_open_namespace().
 */
int mounts_build(struct layout *layout, int user_namespace, struct error *error);
/* False if one has gone, as the kernel takes a mount away when the host deletes what it covers. */
bool mounts_stand(const struct layout *layout);
