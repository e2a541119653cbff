/* Users, by the system's name service. This program is static and has no NSS, so it asks getent. */
#pragma once

#include <pwd.h>

#include "lib/arena.h"

/* By name or uid; NULL if there is none. The next call overwrites the entry. */
const struct passwd *account_find(const char *user);
/* That user's store. If there is no such user, our own under HOME. */
const char *account_store(struct arena *arena, const char *user);
