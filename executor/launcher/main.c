/*
 * The launcher: a small program that does nothing but clone an init and a guard for each sandbox.
 * The init does all the building, so that sandboxes are built side by side and a mount that hangs
 * holds up only its own.
 */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

#include "executor/launcher/credentials.h"
#include "executor/launcher/init.h"
#include "executor/launcher/process.h"
#include "executor/launcher/public.h"
#include "executor/launcher/transfer.h"
#include "executor/loop/helper.h"
#include "executor/sandbox/privilege.h"
#include "executor/sandbox/process_names.h"
#include "lib/archive.h"

/* posix_spawn() leaves glibc's own two signals ignored, and sigaction() will not touch them. */
static void reset_reserved_signals(void)
{
    const unsigned long by_default[8] = {0};

    for (int number = __SIGRTMIN; number < SIGRTMIN; number++)
        syscall(SYS_rt_sigaction, number, by_default, NULL, _NSIG / 8);
}

/* Every job descends from this process, and must not inherit what was special about the daemon. */
static int shed_inheritance(struct error *error)
{
    char score[16];

    for (char **variable = environ; *variable; variable++)
        explicit_bzero(*variable, strlen(*variable));
    environ[0] = NULL;
    reset_reserved_signals();
    process_keep_fds((const int[]){HELPER_CHANNEL_FD}, 1);
    if (chdir("/") < 0)
        return error_system(error, errno, "cannot leave the daemon's folder");
    if (io_read_small(AT_FDCWD, "/proc/self/oom_score_adj", score, sizeof(score)) > 0 &&
        score[0] == '-') {
        int result = io_write_small(AT_FDCWD, "/proc/self/oom_score_adj", "0");

        if (result < 0)
            return error_system(error, -result, "cannot reset oom_score_adj");
    }
    return process_leave_keyring(error);
}

/* A sanitizer opens its log when it has something to say, but in a sandbox that path does not
 * exist. */
static void open_sanitizer_log(void)
{
#ifdef __SANITIZE_ADDRESS__
    const char *path = __sanitizer_get_report_path();
    CLEANUP_CLOSE int log = open(path ? path : "", O_WRONLY | O_APPEND | O_CLOEXEC);

    if (log >= 0 && dup2(log, STDERR_FILENO) >= 0)
        __sanitizer_set_report_path("stderr");
#endif
}

static void start_init(const struct launcher_setup *setup, const struct message *request)
{
    int channel = request->fds.fds[0];
    int requests = request->fds.count > 1 ? request->fds.fds[1] : -1;
    CLEANUP_CLOSE int pidfd = -1;
    struct clone_args arguments = {
        .flags = CLONE_PIDFD | (request->value ? CLONE_NEWPID : 0),
        .pidfd = (uintptr_t)&pidfd,
    };
    struct guard_link guard;
    struct error error;

    /* Only we can put the guard outside the init's PID namespace. */
    pid_t pid = guard_link_start(&guard, setup->tickets);
    if (pid == 0 && (pid = process_clone(&arguments)) == 0)
        init_main(setup, &guard, channel, requests);
    guard_link_close(&guard);
    if (pid > 0) {
        wire_send(channel, &(struct message){.type = MESSAGE_BORN, .fds = {{pidfd}, 1}}, 0);
        return;
    }
    error_system(&error, -pid, "cannot start a sandbox%s",
                 pid == -EPERM || pid == -ENOSYS
                     ? " (the daemon needs CAP_SYS_ADMIN and clone3; see `sandglass doctor`)"
                     : "");
    process_report(channel, MESSAGE_BROKEN, 0, 0, &error);
}

int main(int argc, char **argv)
{
    static struct inbox inbox;
    struct launcher_setup setup = {.cgroup_tree = -1};
    struct message message;
    struct error error;

    if (argc > TRANSFER_PATH)
        _exit(transfer_main(argv));
    prctl(PR_SET_NAME, LAUNCHER_PROCESS);
    open_sanitizer_log();
    int result = shed_inheritance(&error);
    /* Before CAP_SYS_PTRACE goes: it opens /proc/PID/ns/user of a child that is not dumpable. */
    credentials_begin();
    setup.user_namespace = credentials_are_rootless() ? -1 : public_open_namespace();
    setup.tickets = memfd_create("sandglass-tickets", MFD_CLOEXEC);
    if (result < 0 || privilege_limit(ROLE_LAUNCHER, &error) < 0) {
        log_line("%s", error.message);
        return EXIT_FAILURE;
    }
    /* A PID namespace cannot end until the stubs of an init that was killed have been reaped. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    signal(SIGCHLD, SIG_IGN);
    while (wire_receive(HELPER_CHANNEL_FD, &inbox, NULL, &message, 0) > 0) {
        if (message.type == MESSAGE_SETUP) {
            setup.has_cgroups = message.stub != 0;
            setup.cgroup_tree = message.fds.count == 1 ? fd_take(&message.fds.fds[0]) : -1;
            setup.job_open_files = message.value;
        } else if (message.type == MESSAGE_INIT && message.fds.count > 0) {
            start_init(&setup, &message);
        } else if (message.type == MESSAGE_LEAVE) {
            _exit(EXIT_SUCCESS);
        }
        io_close_fds(&message.fds);
    }
    /* The daemon is gone. cgroup.kill also ends an unconfined job that has stopped its init. */
    io_write_small(setup.cgroup_tree, "cgroup.kill", "1");
    while (wait(NULL) >= 0 || errno == EINTR)
        continue;
    /* Not exit(): LeakSanitizer would need ptrace(), and we have dropped CAP_SYS_PTRACE. */
    _exit(EXIT_SUCCESS);
}
