#include "executor/sandbox/seccomp/helpers.h"

#include <asm/termbits.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define OBSERVER (1U << CONFINED_OBSERVER)
#define SESSION_WITH_FILES (1U << CONFINED_SESSION)
#define SESSION (SESSION_WITH_FILES | 1U << CONFINED_SESSION_NO_FILES)
#define ALL (OBSERVER | SESSION)

#define NEW_NAMESPACES                                                                             \
    (CLONE_NEWNS | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS |     \
     CLONE_NEWCGROUP)

/* clang-format off */
#define ALWAYS {{0}}
#define IF(index, value) {{index, UINT32_MAX, value}}
#define UNLESS(index, bits) {{index, bits, 0}}
/* clang-format on */

const struct helper_rule helper_rules[] = {
    /* What libc and the sanitizers call. Before glibc 2.37, qsort() calls sysinfo(). */
    {ALL,
     "brk munmap mremap madvise futex rseq set_robust_list exit exit_group rt_sigprocmask "
     "rt_sigaction rt_sigreturn sigaltstack restart_syscall getpid gettid tgkill getrandom sysinfo "
     "clock_gettime clock_getres gettimeofday time nanosleep clock_nanosleep sched_yield "
     "sched_getaffinity ",
     ALWAYS},
    {ALL, "mmap mprotect ", UNLESS(2, PROT_EXEC)},
    {ALL,
     "read write writev pread64 lseek close fstat newfstatat poll ppoll recvmsg recvfrom sendmsg "
     "sendto ",
     ALWAYS},

    {SESSION, "io_uring_enter pwrite64 ftruncate fsync fdatasync shutdown getsockopt setsockopt ",
     ALWAYS},
    {SESSION_WITH_FILES, "openat unlinkat renameat renameat2 getdents64 ", ALWAYS},
    /* A filter cannot read the flags of clone3(). On ENOSYS, libc falls back to clone(). */
    {SESSION, "clone ", {{0, CLONE_THREAD | NEW_NAMESPACES, CLONE_THREAD}}},
    /* A datagram socket could send to any address. */
    {SESSION,
     "socketpair ",
     {{0, UINT32_MAX, AF_UNIX}, {1, ~(uint32_t)(SOCK_CLOEXEC | SOCK_NONBLOCK), SOCK_STREAM}}},
    {SESSION, "fcntl ", IF(1, F_GETFL)},
    {SESSION, "fcntl ", IF(1, F_SETFL)},
    {SESSION, "fcntl ", IF(1, F_DUPFD_CLOEXEC)},
    {SESSION, "fcntl ", IF(1, F_SETPIPE_SZ)},
    {SESSION, "fcntl ", IF(1, F_SETSIG)},
    {SESSION, "fcntl ", IF(1, F_SETOWN)}, /* confine.c limits this and tgkill() to our own pid */
    {SESSION, "ioctl ", IF(1, TCGETS)},
    {SESSION, "ioctl ", IF(1, TCSETS)},
    {SESSION, "ioctl ", IF(1, TCGETS2)},
    {SESSION, "ioctl ", IF(1, TCSETS2)},
    {SESSION, "ioctl ", IF(1, TIOCSWINSZ)},
    {SESSION, "ioctl ", IF(1, TIOCGPTPEER)},

    {OBSERVER, "openat ", UNLESS(2, O_ACCMODE | O_CREAT | O_TRUNC)},
    {0},
};
