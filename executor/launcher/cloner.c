#include "executor/launcher/cloner.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "executor/launcher/credentials.h"
#include "executor/launcher/process.h"
#include "executor/launcher/reaper.h"
#include "executor/sandbox/cgroup_limits.h"
#include "executor/sandbox/process_names.h"

/* Its descriptors are those of a struct stub_setup, in that order. */
struct request {
    uint64_t id;
    struct limits limits;
};

/* Its descriptor is the cgroup, or the socket to the reaper. */
struct reply {
    pid_t pid;
    struct error error;
};

static int open_cgroup(const struct init *init, uint64_t id, const struct limits *limits,
                       struct error *error)
{
    char name[LAUNCH_CGROUP_NAME_BYTES];

    cgroup_name_for_stub(init->plan.user.uid, id, name);
    int made = mkdirat(init->setup.cgroup_tree, name, 0755);
    CLEANUP_CLOSE int cgroup =
        made < 0 ? -1 : openat(init->setup.cgroup_tree, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (cgroup < 0)
        return error_system(error, errno, "cannot make the job's cgroup");
    int result = cgroup_limits_write(cgroup, limits, (struct controllers){0}, error);
    return result < 0 ? result : fd_take(&cgroup);
}

/* The cgroup has its limits before it has a process, and the process is never outside it. */
static pid_t clone_as_root(struct init *init, struct stub_setup setup, const struct limits *limits,
                           int *handle, struct error *error)
{
    struct clone_args arguments = {.flags = init->cloner >= 0 ? CLONE_PARENT : 0};
    struct stat status;

    if (init->setup.has_cgroups) {
        *handle = open_cgroup(init, setup.id, limits, error);
        if (*handle < 0)
            return *handle;
        if (fstat(*handle, &status) < 0)
            return error_system(error, errno, "cannot identify the job's cgroup");
        setup.cgroup_id = status.st_ino;
        arguments.flags |= CLONE_INTO_CGROUP;
        arguments.cgroup = *handle;
    }
    pid_t pid = cloner_makes_reapers(init) ? reaper_start(init, &setup, arguments.flags, handle)
                                           : process_clone(&arguments);
    if (pid == 0)
        stub_main(init, &setup);
    if (pid > 0)
        return pid;
    return error_system(error, -pid, "cannot start the job's first process%s",
                        pid == -EAGAIN ? " (the limit on processes is reached)" : "");
}

bool cloner_makes_reapers(const struct init *init)
{
    return !init->setup.has_cgroups &&
           (init->plan.use == SANDBOX_SHARED || init->plan.confinement.mode == MODE_NONE);
}

static pid_t clone_here(struct init *init, struct stub_setup setup, const struct limits *limits,
                        int *handle, struct error *error)
{
    credentials_act_as(0);
    pid_t pid = clone_as_root(init, setup, limits, handle, error);

    credentials_act_as(init->plan.user.uid);
    return pid;
}

/* Returns false once the init has gone. */
static bool serve(struct init *init)
{
    struct passed_fds fds = {0}, handle = {{-1}, 1};
    struct request request;
    struct reply reply = {0};

    if (io_receive(init->cloner, &request, sizeof(request), &fds, 0) != sizeof(request))
        return false;
    if (fds.count < 2)
        reply.pid = error_set(&reply.error, EMFILE, "the sandbox's cloner has no descriptors left");
    else
        reply.pid = clone_here(init,
                               (struct stub_setup){.id = request.id,
                                                   .socket = fds.fds[0],
                                                   .used = fds.fds[1],
                                                   .broker = fds.count > 2 ? fds.fds[2] : -1},
                               &request.limits, &handle.fds[0], &reply.error);
    io_close_fds(&fds);
    ssize_t sent = io_send(init->cloner, &reply, sizeof(reply), reply.pid > 0 ? &handle : NULL, 0);

    fd_close(&handle.fds[0]);
    return sent > 0;
}

static _Noreturn void cloner_main(struct init *init, int socket, int jobs_namespace)
{
    sigset_t all;

    init->cloner = socket;
    prctl(PR_SET_NAME, CLONER_PROCESS);
    sigfillset(&all);
    if (sigprocmask(SIG_SETMASK, &all, NULL) < 0 || setns(jobs_namespace, CLONE_NEWPID) < 0 ||
        credentials_settle(&init->plan.user, &(struct error){0}) < 0)
        _exit(EXIT_FAILURE);
    stub_keep_fds(init, (const int[]){socket, init->setup.cgroup_tree, -1});
    while (serve(init))
        continue;
    _exit(EXIT_SUCCESS);
}

/* Our later children go into the jobs' PID namespace, where a job could signal this one. */
int cloner_start(struct init *init, int jobs_pid_namespace, struct error *error)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_system(error, errno, "cannot prepare the sandbox's cloner");
    pid_t pid = process_clone(&(struct clone_args){0});

    if (pid == 0)
        cloner_main(init, pair[1], jobs_pid_namespace);
    close(pair[1]);
    init->cloner = pair[0];
    if (pid < 0)
        return error_system(error, -pid, "cannot start the sandbox's cloner");
    if (setns(jobs_pid_namespace, CLONE_NEWPID) < 0)
        return error_system(error, errno, "cannot join the sandbox's processes");
    int result = credentials_settle(&init->plan.user, error);

    return result < 0 ? result : cloner_retire(init, error);
}

pid_t cloner_clone(struct init *init, struct stub_setup setup, const struct limits *limits,
                   int *handle, struct error *error)
{
    const struct passed_fds sent = {{setup.socket, setup.used, setup.broker},
                                    setup.broker < 0 ? 2 : 3};
    const struct request request = {setup.id, *limits};
    struct passed_fds received = {0};
    struct reply reply;

    if (init->cloner < 0)
        return clone_here(init, setup, limits, handle, error);
    if (io_send(init->cloner, &request, sizeof(request), &sent, 0) < 0 ||
        io_receive(init->cloner, &reply, sizeof(reply), &received, 0) != sizeof(reply)) {
        /* If it lives, it could make the cgroup after the daemon has tried to remove it. */
        shutdown(init->cloner, SHUT_WR);
        poll(&(struct pollfd){.fd = init->cloner}, 1, -1);
        return error_set(error, ESTALE, "the sandbox's cloner has died");
    }
    *error = reply.error;
    if (reply.pid > 0 && received.count != 1) {
        kill(reply.pid, SIGKILL);
        return error_set(error, EMFILE, "the sandbox's init has no descriptors left");
    }
    *handle = reply.pid > 0 ? received.fds[0] : -1;
    return reply.pid;
}

int cloner_retire(struct init *init, struct error *error)
{
    fd_close(&init->setup.cgroup_tree);
    fd_close(&init->host_sockets);
    fd_close(&init->host_mounts);
    return credentials_finish(&init->plan.user, error);
}
