/* Which Landlock this kernel has, and what each version lets a sandbox close. */
#pragma once

#include <linux/landlock.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From here on, a named sandbox's builds can share a PID namespace and not ptrace() each other. */
#define LANDLOCK_ABI_SANDBOXES_APART 2
#define LANDLOCK_ABI_TRUNCATE 3
#define LANDLOCK_ABI_ABSTRACT_SOCKETS 6
#define LANDLOCK_ABI_SOCKET_FILES 9

/* Below 1 if there is none. */
static inline long landlock_abi(void)
{
    return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
}
