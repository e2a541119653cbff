#include "executor/launcher/reaper.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "executor/launcher/members.h"
#include "executor/launcher/process.h"
#include "executor/sandbox/process_names.h"

/* A child that forks as it is killed leaves no signal for us. */
#define KILL_AGAIN_MS 2

struct reaper {
    struct membership members;
    pid_t main; /* 0 once it is reaped */
    struct reaper_report report;
};

static void reap(struct reaper *reaper)
{
    struct reaper_report *report = &reaper->report;
    struct rusage usage;
    int status;
    pid_t pid;

    while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0) {
        if (pid != reaper->main)
            continue;
        if (!WIFSTOPPED(status)) {
            reaper->main = 0;
            report->wait_status = status;
        } else if (members_awaits_exec(reaper->members.proc, pid)) {
            kill(pid, SIGCONT); /* by another job's kill(-1, SIGSTOP), while it was parked */
        }
    }
    report->last = pid < 0;
    getrusage(RUSAGE_CHILDREN, &usage);
    report->largest_rss_bytes = usage.ru_maxrss * KIB;
    report->cpu_ms = process_cpu_ms(&usage);
}

static _Noreturn void watch(struct reaper *reaper, int socket, int children)
{
    struct signalfd_siginfo ignored;

    for (bool killing = false, reported = false; !reaper->report.last;) {
        struct pollfd watched[] = {{children, POLLIN, 0}, {killing ? -1 : socket, POLLIN, 0}};

        poll(watched, ARRAY_LENGTH(watched), killing ? KILL_AGAIN_MS : -1);
        killing |= watched[1].revents != 0;
        if (killing)
            members_signal(&reaper->members, SIGKILL);
        if (read(children, &ignored, sizeof(ignored)) > 0)
            reap(reaper);
        if (!reaper->main && (!reported || reaper->report.last)) {
            io_send(socket, &reaper->report, sizeof(reaper->report), NULL, 0);
            reported = true;
        }
    }
    _exit(EXIT_SUCCESS);
}

/* It has the init's signal mask, which blocks everything. */
static _Noreturn void reaper_main(struct init *init, const struct stub_setup *stub, int socket)
{
    struct reaper reaper = {{open("/proc", O_PATH | O_CLOEXEC), -1, getpid(), false}, -1, {0}};
    struct error error;
    sigset_t child;

    prctl(PR_SET_NAME, REAPER_PROCESS);
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    int children = signalfd(-1, &child, SFD_NONBLOCK | SFD_CLOEXEC);

    reaper.main = children < 0 || reaper.members.proc < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0
                      ? -errno
                      : process_clone(&(struct clone_args){0});
    if (reaper.main == 0)
        stub_main(init, stub);
    if (reaper.main < 0) {
        error_system(&error, -reaper.main, "cannot start the job's first process");
        process_report(init->channel, MESSAGE_FAILED, stub->id, 0, &error);
        _exit(EXIT_FAILURE);
    }
    process_keep_fds((const int[]){socket, children, reaper.members.proc}, 3);
    watch(&reaper, socket, children);
}

pid_t reaper_start(struct init *init, const struct stub_setup *stub, uint64_t flags, int *socket)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    pid_t pid = process_clone(&(struct clone_args){.flags = flags});

    if (pid == 0)
        reaper_main(init, stub, pair[1]);
    close(pair[1]);
    *socket = pair[0];
    return pid;
}
