#include "executor/sandbox/privilege.h"

#include <sys/prctl.h>

#include "lib/buffer.h"

#define MONITOR_NEEDS                                                                              \
    (CAPABILITY(CAP_CHOWN) |        /* the socket's group, and spools */                           \
     CAPABILITY(CAP_DAC_OVERRIDE) | /* the top of the cgroup tree is not writable by its mode */   \
     CAPABILITY(CAP_KILL) |         /* a session, or an init that is stuck */                      \
     CAPABILITY(CAP_SYS_PTRACE) |   /* a caller's current folder */                                \
     CAPABILITY(CAP_SYS_RESOURCE))  /* descriptors in flight */

#define OBSERVER_NEEDS                                                                             \
    (CAPABILITY(CAP_BPF) | CAPABILITY(CAP_PERFMON) |               /* the sampler */               \
     CAPABILITY(CAP_NET_ADMIN) |                                   /* its network counters */      \
     CAPABILITY(CAP_DAC_READ_SEARCH) | CAPABILITY(CAP_SYS_PTRACE)) /* other users in /proc */

/* Only to shut itself in, before it reads anything. */
#define SESSION_NEEDS (CAPABILITY(CAP_SYS_CHROOT) | CAPABILITY(CAP_SETUID) | CAPABILITY(CAP_SETGID))

int privilege_set(uint64_t permitted, uint64_t effective)
{
    cap_t sets = cap_init();

    if (!sets)
        return -errno;
    for (cap_value_t value = 0; value <= CAP_LAST_CAP; value++) {
        if (permitted & CAPABILITY(value))
            cap_set_flag(sets, CAP_PERMITTED, 1, &value, CAP_SET);
        if (effective & permitted & CAPABILITY(value))
            cap_set_flag(sets, CAP_EFFECTIVE, 1, &value, CAP_SET);
    }
    int result = cap_set_proc(sets) < 0 ? -errno : 0;
    cap_free(sets);
    return result;
}

int privilege_get(uint64_t *permitted)
{
    cap_t sets = cap_get_proc();

    *permitted = 0;
    if (!sets)
        return -errno;
    for (cap_value_t value = 0; value <= CAP_LAST_CAP; value++) {
        cap_flag_value_t held = CAP_CLEAR;

        cap_get_flag(sets, value, CAP_PERMITTED, &held);
        if (held == CAP_SET)
            *permitted |= CAPABILITY(value);
    }
    cap_free(sets);
    return 0;
}

int privilege_bound(uint64_t kept)
{
    /* The kernel may know capabilities that these headers do not: go on until it says no. */
    for (cap_value_t value = 0;; value++) {
        int held = cap_get_bound(value);

        if (held < 0)
            return errno == EINVAL ? 0 : -errno;
        if (held && !(kept & CAPABILITY(value)) && cap_drop_bound(value) < 0)
            return -errno;
    }
}

int privilege_check(struct error *error)
{
    /* Without the monitor's, output is lost, and an observer that is blind ends healthy jobs. */
    const uint64_t essential = (LAUNCHER_NEEDS & ~CAPABILITY(CAP_MKNOD)) | SESSION_NEEDS |
                               (MONITOR_NEEDS & ~CAPABILITY(CAP_SYS_RESOURCE));
    CLEANUP_BUFFER struct buffer missing = {0};
    uint64_t held;

    if (geteuid() != 0)
        return 0;
    int result = privilege_get(&held);
    if (result < 0)
        return error_system(error, -result, "cannot read our capabilities");
    for (cap_value_t value = 0; value <= CAP_LAST_CAP; value++) {
        if (!(essential & ~held & CAPABILITY(value)))
            continue;
        char *name = cap_to_name(value);
        buffer_printf(&missing, "%s%s", missing.length ? ", " : "", name ? name : "another");
        cap_free(name);
    }
    if (missing.length == 0)
        return 0;
    return error_set(error, EPERM,
                     "running as root, but without %s: give the container each, with --cap-add or "
                     "in its securityContext",
                     buffer_string(&missing));
}

uint64_t privilege_to_observe(uint64_t held)
{
    /* Runtimes grant the second by default. The observer's filter keeps it from writing. */
    return CAPABILITY(CAP_SYS_PTRACE) |
           CAPABILITY(held & CAPABILITY(CAP_DAC_READ_SEARCH) ? CAP_DAC_READ_SEARCH
                                                             : CAP_DAC_OVERRIDE);
}

int privilege_limit(enum privilege_role role, struct error *error)
{
    static const uint64_t needs[] = {
        [ROLE_MONITOR] = MONITOR_NEEDS,
        [ROLE_LAUNCHER] = LAUNCHER_NEEDS,
        [ROLE_OBSERVER] = OBSERVER_NEEDS,
    };
    /* A helper gets the monitor's bounding set when it is executed, and passes nothing on. */
    uint64_t bounding = role == ROLE_MONITOR ? needs[role] | needs[ROLE_LAUNCHER] |
                                                   needs[ROLE_OBSERVER] | SESSION_NEEDS
                                             : 0;
    uint64_t permitted = needs[role];
    uint64_t held;

    /* Under no_new_privs an exec regains nothing, so the helpers' share has to stay permitted. */
    if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
        permitted |= bounding;
    int result = privilege_get(&held);
    if (result == 0 && (held & CAPABILITY(CAP_SETPCAP)))
        result = privilege_bound(bounding);
    uint64_t extra = role == ROLE_OBSERVER ? privilege_to_observe(held) : 0;
    if (result == 0)
        result = privilege_set((permitted | extra) & held, needs[role] | extra);
    return result < 0 ? error_system(error, -result, "cannot drop capabilities") : 0;
}
