/*
 * Closes what mounts and namespaces leave open, where the kernel can: the host's socket files in
 * shown folders (Landlock ABI 9), and its abstract sockets when the network is shared (ABI 6).
 * Sockets that the sandbox's own jobs make are not affected.
 *
 * A sandbox that `replaces` another has rules even if they forbid nothing: its jobs then cannot
 * trace the older jobs, or go through their /proc/PID/root to a view whose guards are out of date.
 */
#pragma once

#include "executor/launcher/layout.h"

/* Call inside the new root, with no_new_privs set and the layout's sources still open. */
int landlock_confine(const struct layout *layout, bool replaces, struct error *error);
/* Where there is Landlock, stops open() from writing: seccomp cannot see openat2()'s flags. */
int landlock_forbid_writing(struct error *error);
