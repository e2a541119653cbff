#include "executor/loop/user_namespace.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "lib/io.h"

#define OR_INSTALL "; or have root install the daemon, which needs none"

static int map_to_itself(const char *file, unsigned id)
{
    char line[32];

    snprintf(line, sizeof(line), "%u %u 1", id, id);
    return io_write_small(AT_FDCWD, file, line);
}

static int keep_through_exec(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    if (syscall(SYS_capget, &header, sets) < 0)
        return -errno;
    sets[0].inheritable = sets[0].permitted;
    if (syscall(SYS_capset, &header, sets) < 0)
        return -errno;
    /* All that a helper needs are among the first 32. */
    for (int value = 0; value < 32; value++)
        if (prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, value, 0, 0) < 0)
            return -errno;
    return 0;
}

int user_namespace_enter(void)
{
    uid_t uid = geteuid();
    gid_t gid = getegid();

    return checked(unshare(CLONE_NEWUSER))
               ?: io_write_small(AT_FDCWD, "/proc/self/setgroups", "deny")
               ?: map_to_itself("/proc/self/uid_map", uid)
               ?: map_to_itself("/proc/self/gid_map", gid)
               ?: keep_through_exec();
}

static bool setting_is(const char *path, const char *value)
{
    char text[32];

    return io_read_small(AT_FDCWD, path, text, sizeof(text)) > 0 && strcmp(text, value) == 0;
}

int user_namespace_explain(int code, struct error *error)
{
    const char *cause = "a security module or a chroot forbids it: allow it to sandglassd";

    if (code == ENOSPC)
        cause = "the limit on them is 0 or is reached: raise it with `sysctl "
                "user.max_user_namespaces=16384`";
    else if (code == EINVAL)
        cause = "this kernel has none: use one built with CONFIG_USER_NS";
    else if (code != EPERM && code != EACCES && code != ENOSYS)
        return error_system(error, code, "cannot make a user namespace");
    else if (setting_is("/proc/sys/kernel/unprivileged_userns_clone", "0\n"))
        cause = "they are turned off: run `sysctl kernel.unprivileged_userns_clone=1`";
    else if (prctl(PR_GET_SECCOMP) > 0)
        cause = "a seccomp filter forbids it, as in a container or another sandbox: allow "
                "unshare(2) in the container's profile, or start Sandglass outside";
    else if (setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n"))
        cause = "AppArmor restricts them: give sandglassd a profile with the rule `userns,`, as "
                "in `man sandglassd`";
    return error_set(error, code,
                     "cannot make a user namespace, which Sandglass needs without root, because "
                     "%s" OR_INSTALL,
                     cause);
}
