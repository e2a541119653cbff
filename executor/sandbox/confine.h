/* Seccomp allow-lists for our own helper processes. seccomp/helpers.c lists the calls. */
#pragma once

#include "lib/error.h"

enum confined_role {
    CONFINED_OBSERVER,
    CONFINED_SESSION,
    CONFINED_SESSION_NO_FILES, /* cannot open, remove, rename or list files */
    CONFINED_ROLE_COUNT
};

/*
 * Sets no_new_privs and loads the role's filter, which threads and children inherit: call it before
 * any thread starts. An unlisted call then fails with ENOSYS, and a foreign ABI kills the process.
 * Seccomp does not see what an io_uring does, so a ring needs IORING_REGISTER_RESTRICTIONS too.
 */
int confine_self(enum confined_role role, struct error *error);
