/*
 * Runs at build time, and prints the jobs' and the git parser's seccomp filters as C arrays:
 * libseccomp takes longer than a whole launch may. Given "helpers", it prints the other helpers'.
 *
 * For jobs, libseccomp gives the calls' numbers, and compiles the first part: the check of the ABI
 * and the rules about arguments. Where that part would allow, it jumps to the allow-list. That is a
 * search over runs of numbers, a quarter the size of libseccomp's one test for each call, because
 * the kernel compiles the filter again for every job.
 */
#include <linux/filter.h>
#include <linux/ioprio.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "executor/sandbox/seccomp/helpers.h"
#include "executor/sandbox/seccomp/rules.h"
#include "lib/util.h"

/* The kernel ignores the top half of an int argument, so a comparison must too. */
#define INT_IS(index, value) SCMP_CMP64(index, SCMP_CMP_MASKED_EQ, UINT32_MAX, value)
#define CALL_NUMBERS 1024
#define INIT_PID 1
#define API_WITH_KILL_PROCESS 3

/* The calls from `first` up to the next run's. */
struct run {
    uint32_t first;
    uint32_t action;
};

struct program {
    struct sock_filter code[BPF_MAXINSNS];
    size_t length;
};

/* Not vsock, which no network namespace holds in, nor the many that are rarely audited. */
static const int allowed_families[] = {AF_UNIX, AF_INET, AF_INET6, AF_NETLINK};

static void check(int result, const char *what)
{
    if (result < 0) {
        fprintf(stderr, "seccomp filter: %s: %s\n", what, strerror(-result));
        exit(EXIT_FAILURE);
    }
}

static void refuse_if(scmp_filter_ctx filter, int code, int call, struct scmp_arg_cmp condition)
{
    check(seccomp_rule_add(filter, SCMP_ACT_ERRNO(code), call, 1, condition), "an exception");
}

/* It has the job's uid. Killed or starved, it could not tidy up after the job. */
static void shield_init(scmp_filter_ctx filter)
{
    static const int pid_first[] = {SCMP_SYS(prlimit64), SCMP_SYS(sched_setaffinity),
                                    SCMP_SYS(sched_setattr), SCMP_SYS(sched_setparam),
                                    SCMP_SYS(sched_setscheduler)};

    for (size_t i = 0; i < ARRAY_LENGTH(pid_first); i++)
        refuse_if(filter, EPERM, pid_first[i], INT_IS(0, INIT_PID));
    refuse_if(filter, EPERM, SCMP_SYS(setpriority), INT_IS(1, INIT_PID));
    refuse_if(filter, EPERM, SCMP_SYS(setpriority), INT_IS(0, PRIO_USER));
    refuse_if(filter, EPERM, SCMP_SYS(ioprio_set), INT_IS(1, INIT_PID));
    refuse_if(filter, EPERM, SCMP_SYS(ioprio_set), INT_IS(0, IOPRIO_WHO_USER));
}

static scmp_filter_ctx new_filter(uint32_t default_action)
{
    scmp_filter_ctx filter = seccomp_init(default_action);

    check(filter ? 0 : -ENOMEM, "seccomp_init");
    check(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS), "foreign ABI");
    return filter;
}

static scmp_filter_ctx exceptions(bool nested)
{
    static const uint64_t namespaces[] = {CLONE_NEWNS,  CLONE_NEWUSER, CLONE_NEWPID,   CLONE_NEWNET,
                                          CLONE_NEWIPC, CLONE_NEWUTS,  CLONE_NEWCGROUP};
    scmp_filter_ctx filter = new_filter(SCMP_ACT_ALLOW);

    for (size_t i = 0; i < ARRAY_LENGTH(namespaces); i++) {
        struct scmp_arg_cmp asks = SCMP_A0(SCMP_CMP_MASKED_EQ, namespaces[i], namespaces[i]);

        if (nested && (namespaces[i] & NESTED_NAMESPACES))
            continue;
        refuse_if(filter, EPERM, SCMP_SYS(clone), asks);
        refuse_if(filter, EPERM, SCMP_SYS(unshare), asks);
    }
    /* These type into a terminal. */
    refuse_if(filter, EPERM, SCMP_SYS(ioctl), INT_IS(1, TIOCSTI));
    refuse_if(filter, EPERM, SCMP_SYS(ioctl), INT_IS(1, TIOCLINUX));
    shield_init(filter);
    return filter;
}

static void compile(scmp_filter_ctx filter, struct program *program)
{
    CLEANUP_CLOSE int file = memfd_create("filter", MFD_CLOEXEC);

    check(file < 0 ? -errno : seccomp_export_bpf(filter, file), "export");
    seccomp_release(filter);
    ssize_t bytes = pread(file, program->code, sizeof(program->code), 0);
    check(bytes > 0 ? 0 : -EIO, "read back");
    program->length = bytes / sizeof(program->code[0]);
}

static void emit_exceptions(struct program *program, bool nested)
{
    compile(exceptions(nested), program);
    for (size_t i = 0; i < program->length; i++)
        if (program->code[i].code == (BPF_RET | BPF_K) && program->code[i].k == SCMP_ACT_ALLOW)
            program->code[i] =
                (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, (uint32_t)(program->length - i - 1));
}

static void emit(struct program *program, uint16_t code, size_t value, size_t if_true,
                 size_t if_false)
{
    check(program->length < BPF_MAXINSNS && if_true <= UINT8_MAX && if_false <= UINT8_MAX ? 0
                                                                                          : -E2BIG,
          "emit");
    program->code[program->length++] =
        (struct sock_filter)BPF_JUMP(code, (uint32_t)value, (uint8_t)if_true, (uint8_t)if_false);
}

/* Answers socket() and socketpair(), and falls through with any other call's number loaded. */
static void emit_socket_rule(struct program *program)
{
    const size_t count = ARRAY_LENGTH(allowed_families);

    emit(program, BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr), 0, 0);
    emit(program, BPF_JMP | BPF_JEQ | BPF_K, SCMP_SYS(socketpair), 1, 0);
    emit(program, BPF_JMP | BPF_JEQ | BPF_K, SCMP_SYS(socket), 0, count + 3);
    emit(program, BPF_LD | BPF_W | BPF_ABS, INT_ARGUMENT_OFFSET(0), 0, 0);
    for (size_t i = 0; i < count; i++)
        emit(program, BPF_JMP | BPF_JEQ | BPF_K, allowed_families[i], count - i, 0);
    emit(program, BPF_RET | BPF_K, SCMP_ACT_ERRNO(EAFNOSUPPORT), 0, 0);
    emit(program, BPF_RET | BPF_K, SCMP_ACT_ALLOW, 0, 0);
}

/* A search of n runs takes 2n - 1 instructions, which is how far the upper half is. */
static void emit_search(struct program *program, const struct run *runs, size_t count)
{
    size_t lower = count / 2;

    if (count == 1) {
        emit(program, BPF_RET | BPF_K, runs->action, 0, 0);
        return;
    }
    emit(program, BPF_JMP | BPF_JGE | BPF_K, runs[lower].first, 2 * lower - 1, 0);
    emit_search(program, runs, lower);
    emit_search(program, runs + lower, count - lower);
}

static void set_actions(uint32_t *actions, uint32_t action, const char *names)
{
    for (char name[64]; *names; names += strlen(name) + 1) {
        snprintf(name, sizeof(name), "%.*s", (int)strcspn(names, " "), names);
        int number = seccomp_syscall_resolve_name(name);

        /* The last number stays unlisted, and stands for all that are higher. */
        check(number == __NR_SCMP_ERROR || number >= CALL_NUMBERS - 1 ? -ENOENT : 0, name);
        if (number >= 0)
            actions[number] = action;
    }
}

static void emit_allow_list(struct program *program, bool nested)
{
    uint32_t actions[CALL_NUMBERS];
    struct run runs[CALL_NUMBERS];
    size_t count = 0;

    for (size_t number = 0; number < CALL_NUMBERS; number++)
        actions[number] = SCMP_ACT_ERRNO(ENOSYS);
    set_actions(actions, SCMP_ACT_ALLOW, allowed_calls);
    set_actions(actions, SCMP_ACT_ERRNO(EPERM), refused_calls);
    if (nested)
        set_actions(actions, SCMP_ACT_ALLOW, "chroot ");
    for (size_t i = 0; i < allowed_number_count; i++)
        actions[allowed_numbers[i]] = SCMP_ACT_ALLOW;
    for (uint32_t number = 0; number < CALL_NUMBERS; number++)
        if (number == 0 || actions[number] != actions[number - 1])
            runs[count++] = (struct run){number, actions[number]};
    emit_search(program, runs, count);
}

static void print_code(const struct program *program)
{
    for (const struct sock_filter *at = program->code; at < program->code + program->length; at++)
        printf("    {%#x, %u, %u, %#x},\n", at->code, at->jt, at->jf, at->k);
}

static void compile_helper_filter(enum confined_role role, struct program *program)
{
    scmp_filter_ctx filter = new_filter(SCMP_ACT_ERRNO(ENOSYS));

    for (const struct helper_rule *rule = helper_rules; rule->calls; rule++) {
        uint32_t actions[CALL_NUMBERS] = {0};
        struct scmp_arg_cmp tests[ARRAY_LENGTH(rule->tests)];
        unsigned count = 0;

        if (!(rule->roles & 1U << role))
            continue;
        for (const struct argument_test *test = rule->tests;
             count < ARRAY_LENGTH(tests) && test->mask; test++)
            tests[count++] = SCMP_CMP64(test->index, SCMP_CMP_MASKED_EQ, test->mask, test->value);
        set_actions(actions, SCMP_ACT_ALLOW, rule->calls);
        for (int call = 0; call < CALL_NUMBERS; call++)
            if (actions[call])
                check(seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, call, count, tests),
                      rule->calls);
    }
    compile(filter, program);
}

static void print_job_filter(struct program *program, const char *name, bool nested)
{
    emit_exceptions(program, nested);
    emit_socket_rule(program);
    emit_allow_list(program, nested);
    printf("static const struct sock_filter %s[] = {\n", name);
    print_code(program);
    puts("};");
}

/* Of the calls that the filter can refuse with other than ENOSYS. */
static void print_call_names(void)
{
    uint32_t refused[CALL_NUMBERS] = {0};

    set_actions(refused, 1, refused_calls);
    set_actions(refused, 1,
                "seccomp clone unshare socket socketpair ioctl prlimit64 setpriority ioprio_set "
                "sched_setaffinity sched_setattr sched_setparam sched_setscheduler ");
    puts("static const char *const call_names[] = {");
    for (int number = 0; number < CALL_NUMBERS; number++) {
        CLEANUP_FREE char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number);

        if (refused[number])
            printf("    [%d] = \"%s\",\n", number, name);
    }
    puts("};");
}

static void print_launcher_filters(struct program *program)
{
    printf("#define SECCOMP_NATIVE_ARCH %#xU\n", seccomp_arch_native());
    print_call_names();
    print_job_filter(program, "seccomp_filter", false);
    print_job_filter(program, "nesting_filter", true);
    compile_helper_filter(GIT_PARSER_ROLE, program);
    puts("static const struct sock_filter parser_filter[] = {");
    print_code(program);
    compile_helper_filter(GUARD_ROLE, program);
    puts("};\nstatic const struct sock_filter guard_filter[] = {");
    print_code(program);
    puts("};");
}

static void print_helper_filters(struct program *program)
{
    puts("static const struct sock_fprog helper_filters[] = {");
    for (enum confined_role role = 0; role < CONFINED_ROLE_COUNT; role++) {
        compile_helper_filter(role, program);
        printf("{%zu, (struct sock_filter *)(const struct sock_filter[]){\n", program->length);
        print_code(program);
        puts("}},");
    }
    puts("};");
}

int main(int argc, char **argv)
{
    static struct program program;

    /* Or libseccomp would ask the builder's kernel, or an emulator, which actions there are. */
    check(seccomp_api_set(API_WITH_KILL_PROCESS), "API level");
    if (argc > 1 && strcmp(argv[1], "helpers") == 0)
        print_helper_filters(&program);
    else
        print_launcher_filters(&program);
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
