#include "executor/sandbox/launcher/supervise.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "executor/sandbox/cgroup_limits.h"
#include "executor/sandbox/launcher/credentials.h"
#include "executor/sandbox/launcher/git.h"
#include "executor/sandbox/launcher/members.h"
#include "executor/sandbox/launcher/process.h"
#include "executor/sandbox/launcher/seat.h"

/* A process can leave a cgroup without our hearing of it, if it was moved or is being traced. */
#define RECHECK_MS 100

struct tenant {
    LIST_ENTRY(tenant) link;
    uint64_t seat;
    int cgroup;
    int used;  /* see struct seat_setup; only where there is something to undo */
    pid_t pid; /* of its main process; 0 once that is reaped */
    int wait_status;
    int64_t largest_rss_bytes;
    bool exit_reported;
    bool killed;
};

struct supervisor {
    struct init *init;
    LIST_HEAD(, tenant) tenants;
    bool childless;
    bool ending;
};

/* The daemon would wait for ever for a message that was lost, but it understands a hang-up. */
static void tell(const struct init *init, const struct message *message)
{
    if (wire_send(init->channel, message, 0) < 0)
        shutdown(init->channel, SHUT_RDWR);
}

static void send_word(const struct init *init, enum message_type type, uint64_t seat)
{
    tell(init, &(struct message){.type = type, .seat = seat});
}

static void free_tenant(struct tenant *tenant)
{
    if (!tenant)
        return;
    fd_close(&tenant->cgroup);
    fd_close(&tenant->used);
    free(tenant);
}

static int open_cgroup(const struct init *init, const struct message *request, struct error *error)
{
    char name[CELL_CGROUP_NAME_BYTES];
    struct limits limits;

    memcpy(&limits, request->body, sizeof(limits));
    cgroup_name_for_seat(request->seat, name);
    mode_t mask = umask(0);
    int made = mkdirat(init->setup.cgroup_tree, name, 0755);
    umask(mask);
    CLEANUP_CLOSE int cgroup =
        made < 0 ? -1 : openat(init->setup.cgroup_tree, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (cgroup < 0)
        return error_system(error, errno, "cannot make the job's cgroup");
    int result = cgroup_limits_write(cgroup, &limits, (struct controllers){0}, error);
    return result < 0 ? result : fd_take(&cgroup);
}

/* The cgroup has its limits before it has a process, and the process is never outside it. */
static int clone_seat(struct init *init, struct tenant *tenant, const struct message *request,
                      struct error *error)
{
    struct stat status;

    tenant->cgroup = open_cgroup(init, request, error);
    if (tenant->cgroup < 0)
        return tenant->cgroup;
    if (fstat(tenant->cgroup, &status) < 0)
        return error_system(error, errno, "cannot identify the job's cgroup");
    if (init->forbidden.count > 0 && (tenant->used = eventfd(0, EFD_CLOEXEC)) < 0)
        return error_system(error, errno, "cannot make an eventfd");
    tenant->pid =
        process_clone(&(struct clone_args){.flags = CLONE_INTO_CGROUP, .cgroup = tenant->cgroup});
    if (tenant->pid == 0)
        seat_main(init, &(struct seat_setup){request->seat, status.st_ino, request->fds.fds[0],
                                             tenant->used});
    if (tenant->pid > 0)
        return 0;
    return error_system(error, -tenant->pid, "cannot start the job's first process%s",
                        tenant->pid == -EAGAIN ? " (the limit on processes is reached)" : "");
}

/* A box for one job needs nothing of root's or the host's once that job's seat is made. */
static void retire(struct init *init)
{
    struct error error;

    fd_close(&init->setup.cgroup_tree);
    for (size_t i = 0; i < WITNESSES; i++)
        fd_close(&init->witnesses[i]);
    if (credentials_finish(&init->plan.user, &error) < 0) {
        process_report(init->channel, MESSAGE_BROKEN, 0, 0, &error);
        _exit(EXIT_FAILURE);
    }
}

static void add_tenant(struct supervisor *supervisor, const struct message *request)
{
    struct init *init = supervisor->init;
    struct tenant *tenant = malloc(sizeof(*tenant));
    struct error error;
    int result = -ENOMEM;

    if (tenant)
        *tenant = (struct tenant){.seat = request->seat, .cgroup = -1, .used = -1};
    if (tenant && request->fds.count == 1 && request->length == sizeof(struct limits)) {
        credentials_act_as(0);
        result = clone_seat(init, tenant, request, &error);
        credentials_act_as(init->plan.user.uid);
    } else {
        error_set(&error, ENOMEM, "the sandbox's init has no memory or descriptors left");
    }
    if (!init->plan.shared)
        retire(init);
    if (result < 0) {
        process_report(init->channel, MESSAGE_FAILED, request->seat, 0, &error);
        send_word(init, MESSAGE_EMPTY, request->seat);
        free_tenant(tenant);
        return;
    }
    LIST_INSERT_HEAD(&supervisor->tenants, tenant, link);
    supervisor->childless = false;
}

static void signal_tenant(const struct init *init, struct tenant *tenant, int signal)
{
    tenant->killed |= signal == SIGKILL;
    /* Where the job has the PID namespace to itself, this cannot miss a process that forks. */
    if (!init->plan.shared && getpid() == 1)
        kill(-1, signal);
    else
        members_signal(tenant->cgroup, signal);
}

static void end_all(struct supervisor *supervisor)
{
    struct tenant *tenant;

    supervisor->ending = true;
    LIST_FOREACH (tenant, &supervisor->tenants, link)
        signal_tenant(supervisor->init, tenant, SIGKILL);
}

static void serve_daemon(struct supervisor *supervisor)
{
    struct init *init = supervisor->init;
    struct message message;
    struct tenant *tenant;

    if (wire_receive(init->channel, init->inbox, NULL, &message, 0) <= 0) {
        end_all(supervisor);
        return;
    }
    if (message.type == MESSAGE_SEAT)
        add_tenant(supervisor, &message);
    LIST_FOREACH (tenant, &supervisor->tenants, link)
        if (message.type == MESSAGE_SIGNAL && tenant->seat == message.seat)
            signal_tenant(init, tenant, message.value);
    io_close_fds(&message.fds);
}

/* Returns -1 with errno set. */
static int reap(struct supervisor *supervisor)
{
    struct tenant *tenant;
    struct rusage usage;
    int status;
    pid_t pid;

    while ((pid = wait4(-1, &status, WNOHANG | WUNTRACED | __WALL, &usage)) > 0) {
        /* A job that stops all that it can see must not hold up the next job's seat. */
        if (WIFSTOPPED(status)) {
            LIST_FOREACH (tenant, &supervisor->tenants, link)
                if (tenant->pid == pid && members_awaits_exec(pid))
                    kill(pid, SIGCONT);
            continue;
        }
        LIST_FOREACH (tenant, &supervisor->tenants, link) {
            if (tenant->pid == pid || !supervisor->init->plan.shared)
                tenant->largest_rss_bytes = MAX(tenant->largest_rss_bytes, usage.ru_maxrss * KIB);
            if (tenant->pid == pid) {
                tenant->pid = 0;
                tenant->wait_status = status;
            }
        }
    }
    supervisor->childless = pid < 0 && errno == ECHILD;
    return supervisor->childless ? 0 : pid;
}

static void report_exit(const struct init *init, const struct tenant *tenant, bool empty,
                        const char *note)
{
    struct exit_report report = {.largest_rss_bytes = tenant->largest_rss_bytes, .empty = empty};

    snprintf(report.note, sizeof(report.note), "%s", note);
    if (!empty)
        report.leftover_count = members_list(tenant->cgroup, report.leftovers, CELL_MAX_LEFTOVERS);
    const struct message message = {
        .type = MESSAGE_EXITED,
        .value = tenant->wait_status,
        .seat = tenant->seat,
        .body = &report,
        .length = offsetof(struct exit_report, leftovers) +
                  report.leftover_count * sizeof(report.leftovers[0]),
    };
    tell(init, &message);
}

/* What appears while a seat only waits is the user's own doing, and is not to be undone. */
static bool was_used(const struct tenant *tenant)
{
    return tenant->used >= 0 && poll(&(struct pollfd){tenant->used, POLLIN, 0}, 1, 0) != 0;
}

/* Reports on a tenant whose main process is gone. Returns true once all of it is. */
static bool settle(const struct supervisor *supervisor, struct tenant *tenant)
{
    const struct init *init = supervisor->init;
    bool empty = supervisor->childless || !members_remain(tenant->cgroup);
    CLEANUP_BUFFER struct buffer note = {0};

    /* At the exit, so that it can be reported; and at the end, when nothing can redo it. */
    if ((empty || !tenant->exit_reported) && was_used(tenant))
        git_undo(&init->forbidden, &note);
    if (!tenant->exit_reported)
        report_exit(init, tenant, empty, buffer_string(&note));
    else if (empty)
        send_word(init, MESSAGE_EMPTY, tenant->seat);
    tenant->exit_reported = true;
    if (!empty && tenant->killed)
        signal_tenant(init, tenant, SIGKILL);
    return empty;
}

/* Returns how long to wait before looking again, or -1. */
static int settle_all(struct supervisor *supervisor)
{
    int wait_ms = -1;

    for (struct tenant *tenant = LIST_FIRST(&supervisor->tenants), *next; tenant; tenant = next) {
        next = LIST_NEXT(tenant, link);
        if (tenant->pid != 0)
            continue;
        if (!settle(supervisor, tenant)) {
            wait_ms = RECHECK_MS;
            continue;
        }
        LIST_REMOVE(tenant, link);
        free_tenant(tenant);
    }
    return wait_ms;
}

int supervise(struct init *init, struct error *error)
{
    struct supervisor supervisor = {.init = init};
    struct signalfd_siginfo ignored;
    sigset_t signals;

    /* Outside a PID namespace, a job's `kill $PPID` would otherwise be the end of us. */
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    CLEANUP_CLOSE int children = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (children < 0)
        return error_system(error, errno, "cannot watch for the job's exit");
    if (init->plan.shared)
        send_word(init, MESSAGE_READY, 0);

    for (int wait_ms = -1; !supervisor.ending || !LIST_EMPTY(&supervisor.tenants);) {
        struct pollfd watched[] = {
            {.fd = children, .events = POLLIN},
            {.fd = supervisor.ending ? -1 : init->channel, .events = POLLIN},
        };

        if (poll(watched, ARRAY_LENGTH(watched), wait_ms) < 0 && errno != EINTR)
            return error_system(error, errno, "cannot wait for the job");
        if (watched[0].revents && read(children, &ignored, sizeof(ignored)) > 0 &&
            reap(&supervisor) < 0)
            return error_system(error, errno, "cannot reap the job");
        wait_ms = settle_all(&supervisor);
        if (watched[1].revents)
            serve_daemon(&supervisor);
    }
    return 0;
}
