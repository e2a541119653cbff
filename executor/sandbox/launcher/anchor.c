#include "executor/sandbox/launcher/anchor.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "executor/sandbox/launcher/credentials.h"
#include "executor/sandbox/launcher/proc.h"
#include "executor/sandbox/launcher/process.h"
#include "executor/sandbox/launcher/stage.h"

/* With the scratch space for its root, it keeps none of the host's file systems busy. */
static int settle(const struct identity *user, struct error *error)
{
    int result = proc_mount_fresh(PIDS);

    if (result == 0)
        result = unshare(CLONE_NEWNS) < 0 || chdir(SCRATCH) < 0 ? -errno : stage_leave();
    if (result < 0)
        return error_system(error, -result, "cannot set the sandbox's PID 1 up");
    result = credentials_settle(user, error);
    return result < 0 ? result : credentials_finish(user, error);
}

/* It answers once, with an error that is empty if all went well. */
static _Noreturn void anchor_main(const struct identity *user, int lifeline)
{
    struct error error = {0};

    prctl(PR_SET_NAME, "sandglass-pid1");
    signal(SIGCHLD, SIG_IGN);
    process_keep_fds(&lifeline, 1);
    close_range(STDIN_FILENO, STDERR_FILENO, 0);
    int result = settle(user, &error);
    if (io_send(lifeline, &error, sizeof(error), NULL, 0) < 0 || result < 0)
        _exit(EXIT_FAILURE);
    while (poll(&(struct pollfd){.fd = lifeline}, 1, -1) <= 0)
        continue;
    _exit(EXIT_SUCCESS);
}

int anchor_start(const struct identity *user, int host_root, struct passed_fds *lasting,
                 struct error *error)
{
    int *lifeline = &lasting->fds[LASTING_LIFELINE], *pids = &lasting->fds[LASTING_PID];
    int pair[2];

    fd_close(lifeline);
    fd_close(pids);
    if (unshare(CLONE_NEWPID) < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_system(error, errno, "cannot make the sandbox's PID namespace");
    *lifeline = pair[0];
    pid_t pid = process_clone(&(struct clone_args){.flags = CLONE_PARENT});
    if (pid == 0)
        anchor_main(user, pair[1]);
    close(pair[1]);
    if (pid < 0)
        return error_system(error, -pid, "cannot start the sandbox's PID 1");
    if (read(*lifeline, error, sizeof(*error)) != sizeof(*error))
        return error_set(error, ESRCH, "the sandbox's PID 1 died as it started");
    if (error->message[0])
        return -ESRCH;
    *pids = openat(host_root, "proc/self/ns/pid_for_children", O_RDONLY | O_CLOEXEC);
    return *pids < 0 ? error_system(error, errno, "cannot open the sandbox's PID namespace") : 0;
}

int anchor_join(const struct passed_fds *lasting, struct error *error)
{
    if (setns(lasting->fds[LASTING_PID], CLONE_NEWPID) < 0 || mkdir(PIDS, 0555) < 0 ||
        move_mount(lasting->fds[LASTING_PROC], "", AT_FDCWD, PIDS, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return error_system(error, errno, "cannot join the sandbox's processes");
    return 0;
}
