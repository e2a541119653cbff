#include "executor/sandbox/confine.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "executor/sandbox/privilege.h"
#include "executor/sandbox/seccomp/rules.h"

#include <helper_filters.h> /* generated: helper_filters[], by role */

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>

/* The leak check at exit needs ptrace() and /proc, and a session has neither. */
static bool in_session;

__attribute__((visibility("default"))) int __lsan_is_turned_off(void)
{
    return in_session;
}
#endif

static int load(const struct sock_fprog *program)
{
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, program);
}

/*
 * tgkill(), which abort() needs, and F_SETOWN with F_SETSIG can each send any signal to another
 * process of our uid. Our pid is not known at build time. The allow-list checks the ABI.
 */
static int load_signal_filter(void)
{
    struct sock_filter code[] = {
        LOAD(offsetof(struct seccomp_data, nr)),
        SKIP(SYS_tgkill, 0, 2),
        LOAD(INT_ARGUMENT_OFFSET(0)),
        BPF_STMT(BPF_JMP | BPF_JA, 5),
        SKIP(SYS_fcntl, 0, 6),
        LOAD(INT_ARGUMENT_OFFSET(1)),
        SKIP(F_SETOWN, 0, 4),
        LOAD(INT_ARGUMENT_OFFSET(2)),
        SKIP(0, 2, 0),
        /* Both calls arrive here, with their target loaded. */
        SKIP((uint32_t)getpid(), 1, 0),
        ANSWER(SECCOMP_RET_ERRNO | EPERM),
        ANSWER(SECCOMP_RET_ALLOW),
    };

#ifdef __SANITIZE_ADDRESS__
    in_session = true;
#endif
    return load(&(struct sock_fprog){ARRAY_LENGTH(code), code});
}

int confine_self(enum confined_role role, struct error *error)
{
    /* The allow-list comes last, because it refuses seccomp(). */
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        (role != CONFINED_OBSERVER && load_signal_filter() < 0) || load(&helper_filters[role]) < 0)
        return error_system(error, errno, "cannot load the seccomp filter");
    return 0;
}

int confine_to_nowhere(void)
{
    return chdir("/proc/self/fdinfo") < 0 || chroot(".") < 0 ? -errno : 0;
}

int confine_to_user(uid_t uid, gid_t gid)
{
    if (uid == 0)
        return -EPERM;
    /* A plain user's helper has that uid already, and can change no id. */
    if (getuid() != uid &&
        (setgroups(0, NULL) < 0 || setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0))
        return -errno;
    /* setresuid() clears the capabilities, unless an inherited securebit says otherwise. */
    int result = privilege_set(0, 0);

    /* After the change of ids, which resets both. SIGCONT, so that a stopped one exits too. */
    if (result == 0 && (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGCONT) < 0))
        result = -errno;
    return result;
}

int confine_close_log(struct error *error)
{
#ifndef __SANITIZE_ADDRESS__ /* whose reports go there */
    if (close(STDERR_FILENO) < 0 || fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) < 0)
        return error_system(error, errno, "cannot close the log");
#endif
    (void)error;
    return 0;
}
