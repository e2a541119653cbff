/*
 * The folder in which Sandglass keeps a user's own data between jobs. It belongs to the user, is
 * only ever opened with the user's rights, and is hidden in every sandbox.
 */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "lib/arena.h"

/* The state folder of root's daemon. Any other user's is its store. */
#define ROOT_STATE_DIR "/var/lib/sandglass"

/* In `home`, from the user database, if that is the user's own folder; else in /var/tmp. */
const char *user_store_path(struct arena *arena, uid_t uid, const char *home);
/* The same, for a caller that has looked `home` up, with the result `found`: 0 or -errno. */
const char *user_store_path_by(struct arena *arena, uid_t uid, const char *home, int found,
                               const struct stat *status);
/* The effective user's. A static program cannot ask a directory service, so HOME stands in. */
const char *user_store_own(char path[PATH_MAX]);
/* Where the lasting daemon that the effective user starts for itself listens. */
int user_store_socket(char path[PATH_MAX]);

/*
 * Opens the folder `part` of the store for reading; with `make`, makes both if need be. -EPERM if
 * the store is not the effective user's alone.
 */
int user_store_open(const char *path, const char *part, bool make);
