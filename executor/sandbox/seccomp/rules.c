#include "executor/sandbox/seccomp/rules.h"

#include "lib/util.h"

const char allowed_calls[] =
    /* Descriptors. */
    "read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close "
    "close_range dup dup2 dup3 fcntl flock ioctl pipe pipe2 sendfile splice tee vmsplice "
    "copy_file_range fsync fdatasync sync syncfs sync_file_range fadvise64 readahead fallocate "
    "ftruncate memfd_create eventfd eventfd2 "
    /* Files. */
    "open openat openat2 creat access faccessat faccessat2 stat lstat fstat newfstatat statx "
    "statfs fstatfs getdents getdents64 getcwd chdir fchdir mkdir mkdirat rmdir mknod mknodat "
    "link linkat symlink symlinkat readlink readlinkat unlink unlinkat rename renameat renameat2 "
    "chmod fchmod fchmodat chown fchown lchown fchownat umask truncate utime utimes futimesat "
    "utimensat getxattr lgetxattr fgetxattr setxattr lsetxattr fsetxattr listxattr llistxattr "
    "flistxattr removexattr lremovexattr fremovexattr name_to_handle_at inotify_init "
    "inotify_init1 inotify_add_watch inotify_rm_watch "
    /* Waiting. */
    "poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait "
    "epoll_pwait2 futex futex_waitv set_robust_list get_robust_list pause restart_syscall "
    "io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents "
    /* Memory. */
    "brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall "
    "munlockall membarrier remap_file_pages pkey_alloc pkey_free pkey_mprotect get_mempolicy "
    "set_mempolicy mbind "
    /* Processes. */
    "clone fork vfork unshare execve execveat exit exit_group wait4 waitid getpid getppid gettid "
    "set_tid_address rseq arch_prctl prctl getpgid getpgrp setpgid getsid setsid getrlimit "
    "setrlimit prlimit64 getrusage times pidfd_open pidfd_send_signal process_mrelease "
    "riscv_flush_icache "
    /* Debuggers. The PID namespace keeps them to the sandbox. */
    "ptrace personality process_vm_readv process_vm_writev kcmp "
    /* Identity: with no capabilities, none of these can gain anything. */
    "getuid geteuid getresuid getgid getegid getresgid getgroups setuid setreuid setresuid "
    "setfsuid setgid setregid setresgid setfsgid setgroups capget capset "
    /* A job may confine itself further. */
    "seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self "
    /* Scheduling. */
    "sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_setparam sched_getattr "
    "sched_setattr sched_getscheduler sched_setscheduler sched_get_priority_max "
    "sched_get_priority_min sched_rr_get_interval getpriority setpriority ioprio_get ioprio_set "
    "getcpu "
    /* Signals. */
    "kill tkill tgkill rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend "
    "rt_sigtimedwait rt_sigqueueinfo rt_tgsigqueueinfo sigaltstack signalfd signalfd4 "
    /* Time. */
    "time gettimeofday clock_gettime clock_getres nanosleep clock_nanosleep alarm getitimer "
    "setitimer timer_create timer_delete timer_settime timer_gettime timer_getoverrun "
    "timerfd_create timerfd_settime timerfd_gettime adjtimex clock_adjtime "
    /* Sockets. socket() and socketpair() are allowed family by family. */
    "bind listen accept accept4 connect shutdown getsockname getpeername getsockopt "
    "setsockopt sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg "
    /* IPC, in the sandbox's own namespace. */
    "shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl "
    "mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr "
    /* The machine. */
    "uname sysinfo getrandom ";

const char refused_calls[] =
    /* Namespaces and mounts. */
    "setns mount umount2 pivot_root chroot open_tree move_mount fsopen fsconfig fsmount fspick "
    "mount_setattr open_by_handle_at sethostname setdomainname "
    /* Large parts of the kernel that a tool has no need of. */
    "bpf perf_event_open userfaultfd add_key request_key keyctl fanotify_init syslog "
    /* The machine's own business. */
    "reboot kexec_load kexec_file_load init_module finit_module delete_module swapon swapoff acct "
    "quotactl quotactl_fd settimeofday clock_settime iopl ioperm vhangup ";

const int allowed_numbers[] = {
    451,                /* cachestat */
    452,                /* fchmodat2 */
    453,                /* map_shadow_stack */
    454, 455, 456,      /* futex_wake, futex_wait, futex_requeue */
    462,                /* mseal */
    463, 464, 465, 466, /* setxattrat, getxattrat, listxattrat, removexattrat */
};
const size_t allowed_number_count = ARRAY_LENGTH(allowed_numbers);
