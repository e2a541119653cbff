#include "executor/launcher/anchor.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "executor/launcher/credentials.h"
#include "executor/launcher/proc.h"
#include "executor/launcher/process.h"
#include "executor/launcher/stage.h"
#include "executor/sandbox/process_names.h"
#include "executor/workspace/activity.h"
#include "executor/workspace/resolve.h"

/* pivot_root() into the scratch tmpfs, so that no host file system is kept busy. */
static int settle(const struct identity *user, int *namespace, struct error *error)
{
    int result = proc_mount_fresh(PIDS);

    if (result == 0)
        result = *namespace = checked(open(PIDS "/self/ns/pid", O_RDONLY | O_CLOEXEC));
    if (result >= 0)
        result = unshare(CLONE_NEWNS) < 0 || chdir(SCRATCH) < 0 ? -errno : stage_leave();
    if (result < 0)
        return error_system(error, -result, "cannot set the sandbox's PID 1 up");
    result = credentials_settle(user, error);
    return result < 0 ? result : credentials_finish(user, error);
}

/* With SIGCHLD ignored the kernel reaps orphans. Traced ones still need waitpid(). */
static int ignore_children(struct error *error)
{
    sigset_t child;

    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child, NULL);
    signal(SIGCHLD, SIG_IGN);
    int traced = signalfd(-1, &child, SFD_NONBLOCK);
    return traced < 0 ? error_system(error, errno, "cannot watch for orphans") : traced;
}

/* See activity_forward() and struct read_request. False once the lifeline is closed. */
static bool serve_init(int lifeline)
{
    struct passed_fds fds = {0};
    struct read_request request;
    ssize_t got = io_receive(lifeline, &request, sizeof(request), &fds, MSG_DONTWAIT);

    if (got > 0 && fds.count == 2)
        activity_forward(fds.fds[0], fds.fds[1]);
    else if (got == sizeof(request) && fds.count == 1)
        thread_read_for_init(&request, fds.fds[0]);
    io_close_fds(&fds);
    return got != 0;
}

/* It answers once: with an error that is empty if all went well, and its PID namespace. */
static _Noreturn void anchor_main(const struct identity *user, int lifeline)
{
    struct signalfd_siginfo ignored;
    struct error error = {0};

    prctl(PR_SET_NAME, ANCHOR_PROCESS);
    process_keep_fds(&lifeline, 1);
    close_range(STDIN_FILENO, STDERR_FILENO, 0);
    int traced = ignore_children(&error);
    struct passed_fds namespace = {{-1}, 1};
    int result = traced < 0 ? traced : settle(user, &namespace.fds[0], &error);
    if (io_send(lifeline, &error, sizeof(error), result < 0 ? NULL : &namespace, 0) < 0 ||
        result < 0)
        _exit(EXIT_FAILURE);
    io_close_fds(&namespace);
    for (struct pollfd watched[] = {{lifeline, POLLIN, 0}, {traced, POLLIN, 0}};
         !watched[0].revents || serve_init(lifeline);)
        if (poll(watched, ARRAY_LENGTH(watched), -1) > 0 &&
            read(traced, &ignored, sizeof(ignored)) > 0)
            while (waitpid(-1, NULL, WNOHANG | __WALL) > 0)
                continue;
    _exit(EXIT_SUCCESS);
}

int anchor_start(const struct identity *user, struct passed_fds *lasting, struct error *error)
{
    int *lifeline = &lasting->fds[LASTING_LIFELINE], *pids = &lasting->fds[LASTING_PID];
    struct passed_fds answer = {0};
    int pair[2];

    fd_close(lifeline);
    fd_close(pids);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_system(error, errno, "cannot make the sandbox's PID namespace");
    *lifeline = pair[0];
    pid_t pid = process_clone(&(struct clone_args){.flags = CLONE_PARENT | CLONE_NEWPID});
    if (pid == 0)
        anchor_main(user, pair[1]);
    close(pair[1]);
    if (pid < 0)
        return error_system(error, -pid, "cannot start the sandbox's PID 1");
    if (io_receive(*lifeline, error, sizeof(*error), &answer, 0) != sizeof(*error))
        return error_set(error, ESRCH, "the sandbox's PID 1 died as it started");
    if (error->message[0])
        return -ESRCH;
    *pids = answer.count == 1 ? answer.fds[0] : -1;
    return *pids < 0 ? error_system(error, EMFILE, "cannot open the sandbox's PID namespace") : 0;
}
