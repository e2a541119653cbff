/*
 * A job can connect to a socket file in any folder that it is shown, even a read-only one, and so
 * reach a server of the host's. Where Landlock is too old to stop that, the sockets that the host
 * has bound there are hidden. That misses one bound later, or by a relative path.
 */
#pragma once

#include "executor/launcher/layout.h"

/* In the host's network namespace: opens its list of sockets. *list is -1 if none is needed. */
int sockets_open_list(int *list);
/* Once all that the layout shows has been added. */
int sockets_hide(struct layout *layout, int list);
/* From inside the sandbox: false if one that should be hidden is in sight, or may be. */
bool sockets_are_hidden(const struct layout *layout, int list);
