/* Each of the daemon's processes keeps only the capabilities that its part needs. */
#pragma once

#include <sys/capability.h>

#include "lib/error.h"

enum privilege_role {
    ROLE_MONITOR,
    ROLE_LAUNCHER,
    ROLE_OBSERVER
};

/* Drops every other capability. The monitor's bounding set keeps what its helpers need. */
int privilege_limit(enum privilege_role role, struct error *error);

/* Whether this process has what making sandboxes takes; if not, says how to get it. */
int privilege_check(struct error *error);

/* What the observer keeps, of those `held`, to read other users' files in /proc. */
uint64_t privilege_to_observe(uint64_t held);

#define CAPABILITY(value) (UINT64_C(1) << (value))

#define LAUNCHER_NEEDS                                                                             \
    (CAPABILITY(CAP_SYS_ADMIN) | /* namespaces and mounts */                                       \
     CAPABILITY(CAP_NET_ADMIN) | /* loopback */                                                    \
     CAPABILITY(CAP_MKNOD) |     /* /dev */                                                        \
     CAPABILITY(CAP_SETUID) | CAPABILITY(CAP_SETGID) | CAPABILITY(CAP_SETPCAP))

/* The calling thread's sets, as masks. Setting them empties the inheritable and ambient ones. */
int privilege_get(uint64_t *permitted);
int privilege_set(uint64_t permitted, uint64_t effective);
/* Drops all but `kept` from the bounding set. */
int privilege_bound(uint64_t kept);
