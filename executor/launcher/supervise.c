#include "executor/launcher/supervise.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "executor/launcher/credentials.h"
#include "executor/launcher/git.h"
#include "executor/launcher/members.h"
#include "executor/launcher/process.h"
#include "executor/launcher/seat.h"
#include "executor/sandbox/cgroup_limits.h"

/* A process can leave a cgroup without our hearing of it, if it was moved or is being traced. */
#define RECHECK_MS 100
#define LINGERING_RECHECK_MS 1000
#define UNWORDED_NOTE "it left files in .git or its home that need a look, and memory ran out"

/* What an init knows of a seat, from its clone until all of its job is gone. */
struct seat {
    LIST_ENTRY(seat) link;
    uint64_t id;
    int cgroup;
    int events; /* its cgroup.events, once the main process has left others behind */
    int used;   /* see struct seat_setup */
    pid_t pid;  /* of its main process; 0 once that is reaped */
    int wait_status;
    int64_t largest_rss_bytes;
    bool exit_reported;
    bool killed;
    bool stop_asked; /* by the daemon */
};

struct supervisor {
    struct init *init;
    LIST_HEAD(, seat) seats;
    int emptying; /* an epoll of the seats' events */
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

static void free_seat(struct seat *seat)
{
    if (!seat)
        return;
    fd_close(&seat->cgroup);
    fd_close(&seat->events);
    fd_close(&seat->used);
    free(seat);
}

static int open_cgroup(const struct init *init, const struct message *request, struct error *error)
{
    char name[LAUNCH_CGROUP_NAME_BYTES];
    struct limits limits;

    memcpy(&limits, request->body, sizeof(limits));
    cgroup_name_for_seat(init->plan.user.uid, request->seat, name);
    int made = mkdirat(init->setup.cgroup_tree, name, 0755);
    CLEANUP_CLOSE int cgroup =
        made < 0 ? -1 : openat(init->setup.cgroup_tree, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (cgroup < 0)
        return error_system(error, errno, "cannot make the job's cgroup");
    int result = cgroup_limits_write(cgroup, &limits, (struct controllers){0}, error);
    return result < 0 ? result : fd_take(&cgroup);
}

/* The cgroup has its limits before it has a process, and the process is never outside it. */
static int clone_seat(struct init *init, struct seat *seat, const struct message *request,
                      struct error *error)
{
    struct stat status;

    seat->cgroup = open_cgroup(init, request, error);
    if (seat->cgroup < 0)
        return seat->cgroup;
    if (fstat(seat->cgroup, &status) < 0)
        return error_system(error, errno, "cannot identify the job's cgroup");
    if ((seat->used = eventfd(0, EFD_CLOEXEC)) < 0)
        return error_system(error, errno, "cannot make an eventfd");
    seat->pid =
        process_clone(&(struct clone_args){.flags = CLONE_INTO_CGROUP, .cgroup = seat->cgroup});
    if (seat->pid == 0)
        seat_main(init, &(struct seat_setup){request->seat, status.st_ino, request->fds.fds[0],
                                             seat->used});
    if (seat->pid > 0)
        return 0;
    return error_system(error, -seat->pid, "cannot start the job's first process%s",
                        seat->pid == -EAGAIN ? " (the limit on processes is reached)" : "");
}

/* A box for one job needs nothing of root's or the host's once that job's seat is made. */
static void retire(struct init *init)
{
    struct error error;

    fd_close(&init->setup.cgroup_tree);
    fd_close(&init->host_root);
    fd_close(&init->host_sockets);
    fd_close(&init->host_mounts);
    if (credentials_finish(&init->plan.user, &error) < 0) {
        process_report(init->channel, MESSAGE_BROKEN, 0, 0, &error);
        _exit(EXIT_FAILURE);
    }
}

static void add_seat(struct supervisor *supervisor, const struct message *request)
{
    struct init *init = supervisor->init;
    struct seat *seat = malloc(sizeof(*seat));
    struct error error;
    int result = -ENOMEM;

    if (seat)
        *seat = (struct seat){.id = request->seat, .cgroup = -1, .events = -1, .used = -1};
    if (seat && request->fds.count == 1 && request->length == sizeof(struct limits)) {
        credentials_act_as(0);
        result = clone_seat(init, seat, request, &error);
        credentials_act_as(init->plan.user.uid);
    } else {
        error_set(&error, ENOMEM, "the sandbox's init has no memory or descriptors left");
    }
    if (init->plan.use != BOX_SHARED)
        retire(init);
    if (result < 0) {
        process_report(init->channel, MESSAGE_FAILED, request->seat, 0, &error);
        send_word(init, MESSAGE_EMPTY, request->seat);
        free_seat(seat);
        return;
    }
    LIST_INSERT_HEAD(&supervisor->seats, seat, link);
    supervisor->childless = false;
}

static void signal_seat(struct seat *seat, int signal)
{
    seat->killed |= signal == SIGKILL;
    seat->stop_asked |= signal == SIGSTOP;
    /* Where the job has the PID namespace to itself, this cannot miss a process that forks. */
    if (getpid() == 1)
        kill(-1, signal);
    else
        members_signal(seat->cgroup, signal);
}

static void end_all(struct supervisor *supervisor)
{
    struct seat *seat;

    supervisor->ending = true;
    LIST_FOREACH (seat, &supervisor->seats, link)
        signal_seat(seat, SIGKILL);
}

static void serve_daemon(struct supervisor *supervisor)
{
    struct init *init = supervisor->init;
    struct message message;
    struct seat *seat;

    if (wire_receive(init->channel, init->inbox, NULL, &message, 0) <= 0) {
        end_all(supervisor);
        return;
    }
    if (message.type == MESSAGE_SEAT)
        add_seat(supervisor, &message);
    LIST_FOREACH (seat, &supervisor->seats, link)
        if (message.type == MESSAGE_SIGNAL && seat->id == message.seat)
            signal_seat(seat, message.value);
    io_close_fds(&message.fds);
}

/* On failure, returns -1 with errno set. */
static int reap(struct supervisor *supervisor)
{
    struct seat *seat;
    struct rusage usage;
    int status;
    pid_t pid;

    while ((pid = wait4(-1, &status, WNOHANG | WUNTRACED | __WALL, &usage)) > 0) {
        /* A job that stops all that it can see must not hold up the next job's seat. */
        if (WIFSTOPPED(status)) {
            LIST_FOREACH (seat, &supervisor->seats, link)
                if (seat->pid == pid && !seat->stop_asked &&
                    members_awaits_exec(supervisor->init->proc, pid))
                    kill(pid, SIGCONT);
            continue;
        }
        LIST_FOREACH (seat, &supervisor->seats, link) {
            if (seat->pid == pid || supervisor->init->plan.use != BOX_SHARED)
                seat->largest_rss_bytes = MAX(seat->largest_rss_bytes, usage.ru_maxrss * KIB);
            if (seat->pid == pid) {
                seat->pid = 0;
                seat->wait_status = status;
            }
        }
    }
    if (pid < 0 && errno != ECHILD)
        return -1;
    /* A shared box's orphans are the anchor's children. */
    supervisor->childless = pid < 0 && supervisor->init->plan.use != BOX_SHARED;
    return 0;
}

static void report_exit(const struct init *init, const struct seat *seat, bool empty)
{
    struct exit_report report = {.largest_rss_bytes = seat->largest_rss_bytes, .empty = empty};

    if (!empty)
        report.leftover_count =
            members_list(init->proc, seat->cgroup, report.leftovers, LAUNCH_MAX_LEFTOVERS);
    const struct message message = {
        .type = MESSAGE_EXITED,
        .value = seat->wait_status,
        .seat = seat->id,
        .body = &report,
        .length = offsetof(struct exit_report, leftovers) +
                  report.leftover_count * sizeof(report.leftovers[0]),
    };
    tell(init, &message);
}

/* What appears while a seat only waits is the user's own doing, and is not to be undone. */
static bool was_used(const struct seat *seat)
{
    return poll(&(struct pollfd){seat->used, POLLIN, 0}, 1, 0) != 0;
}

static void send_note(const struct init *init, const struct seat *seat, struct buffer *note)
{
    const char *text = note->failed ? UNWORDED_NOTE : buffer_string(note);
    const struct message message = {
        .type = MESSAGE_NOTE,
        .seat = seat->id,
        .body = text,
        .length = strnlen(text, WIRE_INLINE_BYTES),
    };

    if (*text)
        tell(init, &message);
    buffer_free(note);
}

/* If this fails, the end is only noticed later. The first event comes at once. */
static void watch_emptying(const struct supervisor *supervisor, struct seat *seat)
{
    if (supervisor->emptying < 0 || seat->events >= 0)
        return;
    seat->events = openat(seat->cgroup, "cgroup.events", O_RDONLY | O_CLOEXEC);
    epoll_ctl(supervisor->emptying, EPOLL_CTL_ADD, seat->events,
              &(struct epoll_event){.events = EPOLLIN | EPOLLPRI | EPOLLET});
}

/* Reports on a seat whose main process is gone. Returns true once all of it is. */
static bool settle(const struct supervisor *supervisor, struct seat *seat)
{
    const struct init *init = supervisor->init;
    bool empty = supervisor->childless || !members_remain(seat->cgroup);
    bool has_strays = empty && was_used(seat) && strays_exist(&init->strays);
    bool says_empty = !seat->exit_reported && empty && !has_strays;
    struct buffer note = {0};

    /* At the exit, to leave no time for git to obey; and at the end, when nothing can redo it. */
    if ((empty || !seat->exit_reported) && was_used(seat))
        git_undo(&init->layout.forbidden, &note);
    send_note(init, seat, &note);
    if (!seat->exit_reported)
        report_exit(init, seat, says_empty);
    seat->exit_reported = true;
    if (has_strays) {
        send_word(init, MESSAGE_KEEPING, seat->id);
        strays_keep(&init->strays, &note);
        send_note(init, seat, &note);
    }
    if (empty && !says_empty)
        send_word(init, MESSAGE_EMPTY, seat->id);
    if (!empty && seat->killed)
        signal_seat(seat, SIGKILL);
    return empty;
}

/* Returns how long to wait before looking again, or -1. */
static int settle_all(struct supervisor *supervisor)
{
    int wait_ms = -1;

    for (struct seat *seat = LIST_FIRST(&supervisor->seats), *next; seat; seat = next) {
        next = LIST_NEXT(seat, link);
        if (seat->pid != 0)
            continue;
        if (!settle(supervisor, seat)) {
            watch_emptying(supervisor, seat);
            wait_ms = seat->killed || wait_ms == RECHECK_MS ? RECHECK_MS : LINGERING_RECHECK_MS;
            continue;
        }
        LIST_REMOVE(seat, link);
        free_seat(seat);
    }
    return wait_ms;
}

int supervise(struct init *init, struct error *error)
{
    struct supervisor supervisor = {.init = init, .emptying = -1};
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
    if (init->plan.use == BOX_SHARED) {
        supervisor.emptying = epoll_create1(EPOLL_CLOEXEC);
        send_word(init, MESSAGE_READY, 0);
    }

    for (int wait_ms = -1; !supervisor.ending || !LIST_EMPTY(&supervisor.seats);) {
        struct pollfd watched[] = {
            {.fd = children, .events = POLLIN},
            {.fd = supervisor.ending ? -1 : init->channel, .events = POLLIN},
            {.fd = supervisor.emptying, .events = POLLIN},
            {.fd = supervisor.ending ? -1 : init->lifeline},
        };

        if (poll(watched, ARRAY_LENGTH(watched), wait_ms) < 0 && errno != EINTR)
            return error_system(error, errno, "cannot wait for the job");
        if (watched[0].revents && read(children, &ignored, sizeof(ignored)) > 0 &&
            reap(&supervisor) < 0)
            return error_system(error, errno, "cannot reap the job");
        if (watched[2].revents)
            epoll_wait(supervisor.emptying, &(struct epoll_event){0}, 1, 0);
        wait_ms = settle_all(&supervisor);
        if (watched[3].revents)
            end_all(&supervisor);
        else if (watched[1].revents)
            serve_daemon(&supervisor);
    }
    if (init->plan.use == BOX_SHARED)
        strays_keep_last(&init->strays);
    return 0;
}
