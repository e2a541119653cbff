/* The filter that jobs get, loaded into a child and judged by what the kernel then answers. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <linux/filter.h>
#include <linux/ioprio.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <stdbool.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "executor/sandbox/seccomp/rules.h"
#include "lib/util.h"

#include <seccomp_filter.h>

#define HIGH_BITS (1L << 32)
#define KILLED (-1)
#define UNUSED_UID 0x7ffffff0

struct probe {
    long number;
    long arguments[5];
    int filtered; /* the errno under the filter */
};

/* The call's errno, 0 if it succeeded, or KILLED. */
static int outcome(const struct probe *probe, int filtered)
{
    struct sock_fprog program = {ARRAY_LENGTH(seccomp_filter), (void *)seccomp_filter};
    const long *with = probe->arguments;
    int status;
    pid_t child = fork();

    if (child == 0) {
        if (filtered &&
            (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
             prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0))
            abort();
        _exit(syscall(probe->number, with[0], with[1], with[2], with[3], with[4], 0L) < 0 ? errno
                                                                                          : 0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    assert_int_equal(WTERMSIG(status), SIGSYS);
    return KILLED;
}

/* Each has arguments that the kernel itself would reject, so the control changes nothing. */
static void denied_calls_are_answered_by_the_filter(void **state)
{
    static const struct probe probes[] = {
        {SYS_clone3, {0}, ENOSYS},
        {SYS_io_uring_setup, {0}, ENOSYS},
        {SYS_pidfd_getfd, {-1}, ENOSYS},
        {SYS_clone, {CLONE_NEWUSER | CLONE_FS}, EPERM},
        {SYS_clone, {CLONE_NEWNET | CLONE_THREAD}, EPERM},
        {SYS_unshare, {CLONE_NEWUSER | 1}, EPERM},
        {SYS_unshare, {CLONE_NEWNS | 1}, EPERM},
        {SYS_setns, {-1}, EPERM},
        {SYS_mount, {0}, EPERM},
        {SYS_open_tree, {-1}, EPERM},
        {SYS_bpf, {-1}, EPERM},
        {SYS_perf_event_open, {0}, EPERM},
        {SYS_keyctl, {-1}, EPERM},
        {SYS_add_key, {0}, EPERM},
        {SYS_userfaultfd, {-1}, EPERM},
        {SYS_ioctl, {-1, TIOCSTI}, EPERM},
        {SYS_ioctl, {-1, TIOCSTI | HIGH_BITS}, EPERM},
        {SYS_ioctl, {-1, TIOCLINUX | HIGH_BITS}, EPERM},
        {SYS_prlimit64, {1 | HIGH_BITS, RLIMIT_CPU, 1}, EPERM},
        {SYS_sched_setattr, {1}, EPERM},
        {SYS_sched_setparam, {1}, EPERM},
        {SYS_setpriority, {PRIO_USER, UNUSED_UID}, EPERM},
        {SYS_ioprio_set, {IOPRIO_WHO_USER, UNUSED_UID, -1}, EPERM},
        {SYS_socket, {AF_VSOCK, -1}, EAFNOSUPPORT},
        {SYS_socket, {AF_VSOCK | HIGH_BITS, -1}, EAFNOSUPPORT},
        {SYS_socket, {AF_ALG, -1}, EAFNOSUPPORT},
        {SYS_socket, {AF_PACKET, -1}, EAFNOSUPPORT},
        {SYS_socketpair, {AF_TIPC, -1}, EAFNOSUPPORT},
        {SYS_socketpair, {AF_VSOCK | HIGH_BITS, -1}, EAFNOSUPPORT},
#ifdef __x86_64__
        {SYS_getpid | __X32_SYSCALL_BIT, {0}, KILLED},
#endif
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(probes); i++) {
        int with = outcome(&probes[i], 1);
        int without = outcome(&probes[i], 0);

        if (with != probes[i].filtered || without == with)
            fail_msg("probe %zu: %d with the filter, %d without", i, with, without);
    }
}

static void needed_calls_reach_the_kernel(void **state)
{
    static const struct probe probes[] = {
        {.number = SYS_socket, {AF_UNIX, SOCK_STREAM}},
        {.number = SYS_socket, {AF_INET, SOCK_DGRAM}},
        {.number = SYS_socket, {AF_NETLINK, SOCK_RAW}},
        {.number = SYS_socketpair, {AF_UNIX, SOCK_STREAM}},
        {.number = SYS_unshare, {CLONE_FILES}},
        {.number = SYS_clone, {CLONE_THREAD}},
        {.number = SYS_ioctl, {-1, TIOCGWINSZ}},
        {.number = SYS_prlimit64, {0, RLIMIT_CPU}},
        {.number = SYS_sendfile, {-1, -1, HIGH_BITS, 1}},
        {.number = SYS_splice, {-1, HIGH_BITS, -1, 0, 1}},
        {.number = SYS_sendfile, {-1, -1, 0, 1}},
        {.number = SYS_splice, {-1, 0, -1, 0, 1}},
        {.number = SYS_ptrace, {-1, -1}},
        {.number = SYS_personality, {-1}},
        {.number = SYS_rseq},
        {.number = SYS_pkey_free, {-1}},
        {.number = 452 /* fchmodat2 */, {-1}},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(probes); i++)
        if (outcome(&probes[i], 1) != outcome(&probes[i], 0))
            fail_msg("probe %zu is answered differently under the filter", i);
}

/* Follows the filter for a native call whose arguments are all `argument`. */
static uint32_t verdict(int number, uint32_t argument)
{
    uint32_t loaded = 0;

    for (const struct sock_filter *at = seccomp_filter;; at++) {
        if (at->code == (BPF_RET | BPF_K))
            return at->k;
        if (at->code == (BPF_LD | BPF_W | BPF_ABS))
            loaded = at->k == offsetof(struct seccomp_data, nr)     ? (uint32_t)number
                     : at->k == offsetof(struct seccomp_data, arch) ? seccomp_arch_native()
                                                                    : argument;
        else if (at->code == (BPF_ALU | BPF_AND | BPF_K))
            loaded &= at->k;
        else if (at->code == (BPF_JMP | BPF_JA))
            at += at->k;
        else if (at->code == (BPF_JMP | BPF_JEQ | BPF_K))
            at += loaded == at->k ? at->jt : at->jf;
        else if (at->code == (BPF_JMP | BPF_JGE | BPF_K))
            at += loaded >= at->k ? at->jt : at->jf;
        else
            fail_msg("unexpected instruction %#x", at->code);
    }
}

static bool is_listed(const char *list, const char *name)
{
    for (const char *at = list; name && *at; at = strchr(at, ' ') + 1)
        if (strncmp(at, name, strlen(name)) == 0 && at[strlen(name)] == ' ')
            return true;
    return false;
}

static void every_call_number_gets_what_the_lists_say(void **state)
{
    (void)state;
    for (int number = 0; number < 5000; number++) {
        CLEANUP_FREE char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number);
        uint32_t expected = SCMP_ACT_ERRNO(is_listed(refused_calls, name) ? EPERM : ENOSYS);

        if (is_listed(allowed_calls, name) || number == SYS_socket || number == SYS_socketpair)
            expected = SCMP_ACT_ALLOW;
        for (size_t i = 0; i < allowed_number_count; i++)
            if (allowed_numbers[i] == number)
                expected = SCMP_ACT_ALLOW;
        if (verdict(number, AF_NETLINK) != expected)
            fail_msg("call %d gets %#x, not %#x", number, verdict(number, AF_NETLINK), expected);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(denied_calls_are_answered_by_the_filter),
        cmocka_unit_test(needed_calls_reach_the_kernel),
        cmocka_unit_test(every_call_number_gets_what_the_lists_say),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
