/* The network interfaces in a sandbox's /sys. */
#pragma once

#include "executor/launcher/layout.h"

/* Mounts a read-only sysfs of our network at `name`. 1 if it has, and 0 if it may not. */
int sysfs_mount(const struct plan *plan, const char *name);
/* From the stage, after the layout's mounts. It leaves alone what the policy shows there. */
int sysfs_show_interfaces(int root, struct layout *layout);
