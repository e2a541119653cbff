/* Each of the daemon's processes keeps only the capabilities that its part needs. */
#pragma once

#include "lib/error.h"

enum privilege_role { ROLE_DAEMON, ROLE_LAUNCHER, ROLE_OBSERVER };

/* Drops every other capability. The daemon's bounding set keeps what its helpers need. */
int privilege_limit(enum privilege_role role, struct error *error);
