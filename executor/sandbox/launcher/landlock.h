/*
 * Closes what mounts and namespaces leave open, where the kernel can: the host's socket files in
 * shown folders (Landlock ABI 9), and its abstract sockets when the network is shared (ABI 6).
 * Sockets that the box's own jobs make are not affected.
 */
#pragma once

#include "executor/sandbox/launcher/layout.h"

/* Call inside the new root, with no_new_privs set and the layout's sources still open. */
int landlock_confine(const struct layout *layout, struct error *error);
