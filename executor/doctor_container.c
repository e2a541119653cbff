#include "executor/doctor_container.h"

#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "executor/sandbox/privilege.h"
#include "lib/io.h"

enum {
    OPTIONAL = 1,   /* jobs run without it */
    NEEDS_ADMIN = 2 /* the kernel itself says EPERM, before it looks at the arguments */
};

#define CALL(name, flags)                                                                          \
    {                                                                                              \
#name, SYS_##name, flags                                                                   \
    }

/* Those that some runtime's profile refuses, or allows only along with a capability. */
static const struct {
    const char *name;
    long number;
    unsigned flags;
} calls[] = {
    CALL(io_uring_setup, 0),
    CALL(io_uring_enter, 0),
    CALL(io_uring_register, 0),
    CALL(clone3, 0),
    CALL(unshare, 0),
    CALL(setns, 0),
    CALL(mount, 0),
    CALL(umount2, 0),
    CALL(open_tree, 0),
    CALL(mount_setattr, NEEDS_ADMIN),
    CALL(move_mount, NEEDS_ADMIN),
    CALL(fsopen, NEEDS_ADMIN),
    CALL(fsconfig, 0),
    CALL(fsmount, NEEDS_ADMIN),
    CALL(pivot_root, NEEDS_ADMIN),
    CALL(chroot, 0),
    CALL(seccomp, 0),
    CALL(openat2, 0),
    CALL(pidfd_getfd, OPTIONAL),
    CALL(kcmp, OPTIONAL),
    CALL(process_vm_readv, 0),
};

/* No call accepts these arguments, so it does nothing, and the kernel gives some other error. */
static bool is_refused(long number, bool kernel_may_refuse)
{
    return syscall(number, -1L, -1L, -1L, -1L, -1L, -1L) < 0 &&
           (errno == ENOSYS || (errno == EPERM && !kernel_may_refuse));
}

enum finding doctor_check_filter(struct error *detail)
{
    CLEANUP_BUFFER struct buffer refused = {0};
    bool essential = false;
    uint64_t held;

    if (prctl(PR_GET_SECCOMP) <= 0) {
        error_set(detail, 0, "no filter restricts our system calls");
        return FINDING_OK;
    }
    bool is_admin = privilege_get(&held) == 0 && (held & CAPABILITY(CAP_SYS_ADMIN));

    for (size_t i = 0; i < ARRAY_LENGTH(calls); i++) {
        if (!is_refused(calls[i].number, (calls[i].flags & NEEDS_ADMIN) && !is_admin))
            continue;
        buffer_printf(&refused, "%s%s", refused.length ? ", " : "", calls[i].name);
        essential |= !(calls[i].flags & OPTIONAL);
    }
    if (refused.length == 0) {
        error_set(detail, 0, "the filter above us allows the system calls needed");
        return FINDING_OK;
    }
    error_set(detail, 0, "a filter refuses %s%s: add each to the container's seccomp profile",
              buffer_string(&refused), essential ? "" : ", so Sandglass sees less of a job");
    return essential ? FINDING_FAILED : FINDING_WARNING;
}

void doctor_add_suspects(struct error *detail)
{
    const struct error cause = *detail;
    char label[256];

    if (io_read_small(AT_FDCWD, "/proc/self/attr/apparmor/current", label, sizeof(label)) > 0 &&
        strstr(label, " (enforce)"))
        error_set(detail, 0,
                  "%s; the AppArmor profile %.*s confines us: start the container with "
                  "`--security-opt apparmor=unconfined`, or a profile that allows mounts",
                  cause.message, (int)(strstr(label, " (enforce)") - label), label);
}
