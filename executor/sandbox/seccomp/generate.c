/*
 * Runs at build time, and prints the jobs' seccomp filter as a C array: compiling it takes
 * libseccomp longer than a whole launch may.
 *
 * libseccomp cannot say "this call, except with that argument" in an allow-list. So there are two
 * programs, the exceptions and then the allow-list, and where the first would allow, it jumps to
 * the second.
 */
#include <linux/filter.h>
#include <sched.h>
#include <seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "executor/sandbox/seccomp/rules.h"
#include "lib/util.h"

/* The kernel ignores the top half of an int argument, so a comparison must too. */
#define INT_IS(index, value) SCMP_CMP64(index, SCMP_CMP_MASKED_EQ, UINT32_MAX, value)
#define BINARY_TREE 2

static const int allowed_families[] = {AF_UNIX, AF_INET, AF_INET6, AF_NETLINK};

static void check(int result, const char *what)
{
    if (result < 0) {
        fprintf(stderr, "seccomp filter: %s: %s\n", what, strerror(-result));
        exit(EXIT_FAILURE);
    }
}

static scmp_filter_ctx new_filter(uint32_t otherwise)
{
    scmp_filter_ctx filter = seccomp_init(otherwise);

    check(filter ? 0 : -ENOMEM, "seccomp_init");
    check(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS), "foreign ABI");
    return filter;
}

static void add_names(scmp_filter_ctx filter, uint32_t action, const char *names)
{
    for (char name[64]; *names; names += strlen(name) + 1) {
        snprintf(name, sizeof(name), "%.*s", (int)strcspn(names, " "), names);
        int number = seccomp_syscall_resolve_name(name);

        check(number == __NR_SCMP_ERROR ? -ENOENT : 0, name);
        if (number >= 0)
            check(seccomp_rule_add(filter, action, number, 0), name);
    }
}

static void refuse_if(scmp_filter_ctx filter, int code, int call, struct scmp_arg_cmp condition)
{
    check(seccomp_rule_add(filter, SCMP_ACT_ERRNO(code), call, 1, condition), "an exception");
}

static scmp_filter_ctx exceptions(void)
{
    static const uint64_t namespaces[] = {CLONE_NEWNS,  CLONE_NEWUSER, CLONE_NEWPID,   CLONE_NEWNET,
                                          CLONE_NEWIPC, CLONE_NEWUTS,  CLONE_NEWCGROUP};
    scmp_filter_ctx filter = new_filter(SCMP_ACT_ALLOW);

    for (size_t i = 0; i < ARRAY_LENGTH(namespaces); i++) {
        struct scmp_arg_cmp asks = SCMP_A0(SCMP_CMP_MASKED_EQ, namespaces[i], namespaces[i]);

        refuse_if(filter, EPERM, SCMP_SYS(clone), asks);
        refuse_if(filter, EPERM, SCMP_SYS(unshare), asks);
    }
    /* These type into a terminal. */
    refuse_if(filter, EPERM, SCMP_SYS(ioctl), INT_IS(1, TIOCSTI));
    refuse_if(filter, EPERM, SCMP_SYS(ioctl), INT_IS(1, TIOCLINUX));
    /*
     * Waiting on a socket inside these holds the pipe's lock, and the daemon would block on that
     * job's output. An offset proves that the source is a file; programs fall back on EINVAL.
     */
    refuse_if(filter, EINVAL, SCMP_SYS(splice), SCMP_A1(SCMP_CMP_EQ, 0));
    refuse_if(filter, EINVAL, SCMP_SYS(sendfile), SCMP_A2(SCMP_CMP_EQ, 0));
    /* Lowering the init's limits would kill it before it had tidied up. */
    refuse_if(filter, EPERM, SCMP_SYS(prlimit64), INT_IS(0, 1));
    /* No network namespace holds vsock in. Other families get ENOSYS from the allow-list. */
    refuse_if(filter, EAFNOSUPPORT, SCMP_SYS(socket), INT_IS(0, AF_VSOCK));
    return filter;
}

static scmp_filter_ctx allow_list(void)
{
    scmp_filter_ctx filter = new_filter(SCMP_ACT_ERRNO(ENOSYS));

    check(seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, BINARY_TREE), "binary tree");
    add_names(filter, SCMP_ACT_ALLOW, allowed_calls);
    add_names(filter, SCMP_ACT_ERRNO(EPERM), refused_calls);
    for (size_t i = 0; i < allowed_number_count; i++)
        check(seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed_numbers[i], 0), "a new call");
    for (size_t i = 0; i < ARRAY_LENGTH(allowed_families); i++)
        check(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 1,
                               INT_IS(0, allowed_families[i])),
              "socket");
    return filter;
}

/* Frees the filter, and returns the number of instructions. */
static size_t compile(scmp_filter_ctx filter, struct sock_filter *program, size_t capacity)
{
    CLEANUP_CLOSE int file = memfd_create("filter", MFD_CLOEXEC);

    check(file < 0 ? -errno : seccomp_export_bpf(filter, file), "export");
    seccomp_release(filter);
    ssize_t bytes = pread(file, program, capacity * sizeof(*program), 0);
    check(bytes <= 0 || (size_t)bytes == capacity * sizeof(*program) ? -E2BIG : 0, "read back");
    return bytes / sizeof(*program);
}

int main(void)
{
    static struct sock_filter program[BPF_MAXINSNS];
    size_t first = compile(exceptions(), program, BPF_MAXINSNS);
    size_t length = first + compile(allow_list(), program + first, BPF_MAXINSNS - first);

    for (size_t i = 0; i < first; i++)
        if (program[i].code == (BPF_RET | BPF_K) && program[i].k == SCMP_ACT_ALLOW)
            program[i] = (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, (uint32_t)(first - i - 1));
    puts("static const struct sock_filter seccomp_filter[] = {");
    for (size_t i = 0; i < length; i++)
        printf("    {%#x, %u, %u, %#x},\n", program[i].code, program[i].jt, program[i].jf,
               program[i].k);
    puts("};");
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
