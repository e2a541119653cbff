#include "executor/sandbox/seccomp/helpers.h"

#include <asm/termbits.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/sockios.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define OBSERVER (1U << CONFINED_OBSERVER)
#define SESSION_WITH_FILES (1U << CONFINED_SESSION)
#define SESSION (SESSION_WITH_FILES | 1U << CONFINED_SESSION_NO_FILES)
#define PROXY (1U << CONFINED_PROXY)
#define ALL (OBSERVER | SESSION | PROXY) /* the git parser has a shorter list of its own */
#define STACK_READER (1U << CONFINED_STACK_READER)
#define GIT_PARSER (1U << GIT_PARSER_ROLE)
#define GUARD (1U << GUARD_ROLE)

#define NEW_NAMESPACES                                                                             \
    (CLONE_NEWNS | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS |     \
     CLONE_NEWCGROUP)
#define FORK_FLAGS (CLONE_CHILD_CLEARTID | CLONE_CHILD_SETTID | SIGCHLD)

/* clang-format off */
#define ALWAYS {{0}}
#define IF(index, value) {{index, UINT32_MAX, value}}
#define UNLESS(index, bits) {{index, bits, 0}}
/* clang-format on */

const struct helper_rule helper_rules[] = {
    /* What libc and the sanitizers call. Before glibc 2.37, qsort() calls sysinfo(). */
    {ALL,
     "brk munmap mremap madvise futex rseq set_robust_list exit exit_group rt_sigprocmask "
     "rt_sigaction rt_sigreturn sigaltstack restart_syscall getpid gettid getrandom sysinfo "
     "clock_gettime clock_getres gettimeofday time nanosleep clock_nanosleep sched_yield "
     "sched_getaffinity ",
     ALWAYS},
    {ALL, "mmap mprotect ", UNLESS(2, PROT_EXEC)},
    {ALL,
     "read write writev pread64 lseek close fstat newfstatat poll ppoll recvmsg recvfrom sendmsg "
     "sendto shutdown getsockopt ",
     ALWAYS},
    /* A datagram socket could send to any address. */
    {ALL & ~PROXY,
     "socketpair ",
     {{0, UINT32_MAX, AF_UNIX}, {1, ~(uint32_t)(SOCK_CLOEXEC | SOCK_NONBLOCK), SOCK_STREAM}}},

    {SESSION, "io_uring_enter pwrite64 ftruncate fsync fdatasync setsockopt tgkill ", ALWAYS},
    {SESSION_WITH_FILES, "openat unlink unlinkat renameat renameat2 getdents64 ", ALWAYS},
    /* A filter cannot read the flags of clone3(). On ENOSYS, libc falls back to clone(). */
    {SESSION, "clone ", {{0, CLONE_THREAD | NEW_NAMESPACES, CLONE_THREAD}}},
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

    {PROXY, "io_uring_enter accept4 connect getsockname setsockopt tgkill ", ALWAYS},
    {PROXY, "socket ", {{0, UINT32_MAX, AF_INET}, {2, UINT32_MAX, 0}}},
    {PROXY, "socket ", {{0, UINT32_MAX, AF_INET6}, {2, UINT32_MAX, 0}}},
    {PROXY, "fcntl ", IF(1, F_GETFL)},
    {PROXY, "fcntl ", IF(1, F_SETFL)},
    {PROXY, "fcntl ", IF(1, F_SETFD)},
    {PROXY, "fcntl ", IF(1, F_DUPFD_CLOEXEC)},
    {PROXY, "ioctl ", IF(1, SIOCOUTQ)},

    {OBSERVER,
     "getdents64 readlink readlinkat statx statfs getsockname getpeername memfd_create close_range "
     "pidfd_open pidfd_getfd process_vm_readv kcmp geteuid ",
     ALWAYS},
    /* It has uid 0, so with no capability at all it could still write root's files. */
    {OBSERVER, "openat ", UNLESS(2, O_ACCMODE | O_CREAT | O_TRUNC)},
    {OBSERVER, "clone ", UNLESS(0, ~(uint32_t)FORK_FLAGS)},
    {OBSERVER, "prctl ", IF(0, PR_SET_PDEATHSIG)},
    {OBSERVER, "pidfd_send_signal ", IF(1, SIGKILL)},
    {OBSERVER, "tgkill ", IF(2, SIGABRT)},
    {OBSERVER, "fcntl ", IF(1, F_GETPIPE_SZ)},
    {OBSERVER, "fcntl ", IF(1, F_GETFL)}, /* this and the next are fdopendir()'s */
    {OBSERVER, "fcntl ", IF(1, F_SETFD)},
    {OBSERVER, "ioctl ", IF(1, FIONREAD)},
    {OBSERVER, "bpf ", IF(0, BPF_MAP_LOOKUP_ELEM)},
    {OBSERVER, "bpf ", IF(0, BPF_MAP_UPDATE_ELEM)},
    {OBSERVER, "bpf ", IF(0, BPF_MAP_DELETE_ELEM)},
    {OBSERVER, "bpf ", IF(0, BPF_ITER_CREATE)},
    /* libbpf attaches count_local with the first of these, and falls back to the second. */
    {OBSERVER, "bpf ", IF(0, BPF_LINK_CREATE)},
    {OBSERVER, "bpf ", IF(0, BPF_RAW_TRACEPOINT_OPEN)},
    /* To start the stack reader, which has no capability and inherits this filter. */
    {OBSERVER, "execveat ", IF(4, AT_EMPTY_PATH)},
    {OBSERVER, "capget capset dup3 arch_prctl set_tid_address seccomp ", ALWAYS},
    {OBSERVER, "prlimit64 ", IF(0, 0)},
    {OBSERVER, "prctl ", IF(0, PR_SET_NO_NEW_PRIVS)},
    {OBSERVER, "prctl ", IF(0, PR_SET_DUMPABLE)},
    {OBSERVER, "fcntl ", IF(1, F_ADD_SEALS)},
    {OBSERVER | STACK_READER, "fcntl ", IF(1, F_GETFD)},

    {STACK_READER, "pread64 fstat close brk munmap mremap madvise clock_gettime exit_group ",
     ALWAYS},
    {STACK_READER, "newfstatat ", IF(3, AT_EMPTY_PATH)},
    {STACK_READER, "mmap ", UNLESS(2, PROT_EXEC)},
    {STACK_READER, "write ", IF(0, STDOUT_FILENO)},

    {GIT_PARSER | GUARD,
     "newfstatat fstat statx readlink readlinkat faccessat faccessat2 openat openat2 fcntl "
     "getdents64 read write close brk mmap mremap munmap exit_group ",
     ALWAYS},
    {GUARD,
     "access chmod fchmod fchmodat fchownat utimensat mkdirat mknodat linkat symlinkat unlinkat "
     "renameat renameat2 name_to_handle_at fstatfs fsync ftruncate lseek pread64 pwrite64 writev "
     "memfd_create close_range poll ppoll recvmsg sendmsg getrandom getuid geteuid getgid "
     "clock_gettime "
     "clock_nanosleep sysinfo ",
     ALWAYS},
#ifdef __SANITIZE_ADDRESS__ /* for the leak check at exit, and the file of a report */
    {OBSERVER, "ptrace wait4 getppid prctl open getdents ", ALWAYS},
    {OBSERVER, "clone ", IF(0, CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_UNTRACED)},
    {OBSERVER, "openat ", IF(2, O_WRONLY | O_CREAT | O_TRUNC)},
    {GIT_PARSER | GUARD | STACK_READER, "sigaltstack madvise mprotect ", ALWAYS},
#endif
    {0},
};
