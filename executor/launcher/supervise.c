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

#include "executor/launcher/caches.h"
#include "executor/launcher/checker.h"
#include "executor/launcher/cloner.h"
#include "executor/launcher/members.h"
#include "executor/launcher/network.h"
#include "executor/launcher/process.h"
#include "executor/launcher/reaper.h"
#include "executor/launcher/template.h"
#include "executor/workspace/broker.h"
#include "executor/workspace/undo/tracker.h"
#include "lib/alloc.h"

/* A process can leave a cgroup without our hearing of it, if it was moved or is being traced. */
#define RECHECK_MS 100
#define LINGERING_RECHECK_MS 1000

/* What an init knows of a stub, from its clone until all of its job is gone. */
struct stub {
    LIST_ENTRY(stub) link;
    uint64_t id;
    struct broker_job *job;
    struct membership members;
    int reaper; /* the socket to it, until its last report; else -1 */
    int events; /* its cgroup.events, once the main process has left others behind */
    int used;   /* see struct stub_setup */
    pid_t pid;  /* of its main process, or that one's reaper; 0 once the main process is reaped */
    int wait_status;
    struct checker checker;
    int64_t largest_rss_bytes, cpu_ms;
    bool exit_reported;
    bool killed;
    bool stop_asked; /* by the daemon */
};

struct supervisor {
    struct init *init;
    LIST_HEAD(, stub) stubs;
    struct broker broker;
    int emptying;  /* an epoll of the stubs' events and reapers */
    int jobs_proc; /* with reapers: the /proc that jobs see */
    int maker;     /* see network_make_sockets() */
    bool childless;
    bool ran_job;
    bool must_trim; /* the user's caches */
    bool ending;
};

/* If a message is lost, shutdown() keeps the daemon from waiting for it for ever. */
static void tell(const struct init *init, const struct message *message)
{
    if (wire_send(init->channel, message, 0) < 0)
        shutdown(init->channel, SHUT_RDWR);
}

static void send_event(const struct init *init, enum message_type type, uint64_t stub)
{
    tell(init, &(struct message){.type = type, .stub = stub});
}

static void send_empty(const struct init *init, const struct stub *stub)
{
    tell(init, &(struct message){.type = MESSAGE_EMPTY,
                                 .stub = stub->id,
                                 .body = &stub->cpu_ms,
                                 .length = sizeof(stub->cpu_ms)});
}

static void free_stub(struct stub *stub)
{
    fd_close(&stub->members.cgroup);
    fd_close(&stub->reaper);
    fd_close(&stub->events);
    fd_close(&stub->used);
    if (stub->job)
        broker_remove(stub->job);
    free(stub);
}

static int clone_stub(struct supervisor *supervisor, struct stub *stub,
                      const struct message *request, struct error *error)
{
    bool has_reaper = cloner_makes_reapers(supervisor->init);
    CLEANUP_CLOSE int broker = -1;
    struct limits limits;

    if (request->fds.count != 1 || request->length != sizeof(limits))
        return error_set(error, EMFILE, "the sandbox's init has no descriptors left");
    memcpy(&limits, request->body, sizeof(limits));
    if ((stub->used = eventfd(0, EFD_CLOEXEC)) < 0)
        return error_system(error, errno, "cannot make an eventfd");
    int result = broker_add(&supervisor->broker, stub->id, &stub->job, &broker);
    if (result < 0)
        return error_system(error, -result, "cannot make the broker's socket");
    stub->pid = cloner_clone(
        supervisor->init,
        (struct stub_setup){
            .id = stub->id, .socket = request->fds.fds[0], .used = stub->used, .broker = broker},
        &limits, has_reaper ? &stub->reaper : &stub->members.cgroup, error);
    stub->job->members = &stub->members;
    if (stub->pid < 0 || supervisor->init->setup.has_cgroups)
        return MIN(stub->pid, 0);
    stub->members.reaper = has_reaper ? stub->pid : getpid();
    if (has_reaper && epoll_ctl(supervisor->emptying, EPOLL_CTL_ADD, stub->reaper,
                                &(struct epoll_event){.events = EPOLLIN}) < 0)
        return error_system(error, errno, "cannot watch the job's reaper");
    return 0;
}

static void add_stub(struct supervisor *supervisor, const struct message *request)
{
    struct init *init = supervisor->init;
    struct stub *stub = xcalloc(1, sizeof(*stub));
    struct error error, fault;

    *stub = (struct stub){.id = request->stub,
                          .members = {.proc = init->proc, .cgroup = -1},
                          .reaper = -1,
                          .events = -1,
                          .used = -1};
    int result = clone_stub(supervisor, stub, request, &error);

    if (init->plan.use != SANDBOX_SHARED && cloner_retire(init, &fault) < 0) {
        process_report(init->channel, MESSAGE_BROKEN, 0, 0, &fault);
        _exit(EXIT_FAILURE);
    }
    if (result < 0) {
        process_report(init->channel, MESSAGE_FAILED, request->stub,
                       result == -ESTALE ? FAILED_STALE : 0, &error);
        send_event(init, MESSAGE_EMPTY, request->stub);
        free_stub(stub);
        return;
    }
    LIST_INSERT_HEAD(&supervisor->stubs, stub, link);
    supervisor->childless = false;
}

static void signal_stub(struct stub *stub, int signal)
{
    if (stub->checker.pid)
        return; /* the job is gone, and kill(-1) would hit the checker */
    stub->killed |= signal == SIGKILL;
    stub->stop_asked |= signal == SIGSTOP;
    /* Where the job has the PID namespace to itself, this cannot miss a process that forks. */
    if (getpid() == 1)
        kill(-1, signal);
    else
        members_signal(&stub->members, signal);
    if (signal == SIGKILL && stub->reaper >= 0)
        shutdown(stub->reaper, SHUT_WR);
}

static void end_all(struct supervisor *supervisor)
{
    struct stub *stub;

    supervisor->ending = true;
    LIST_FOREACH (stub, &supervisor->stubs, link)
        signal_stub(stub, SIGKILL);
}

static void serve_daemon(struct supervisor *supervisor)
{
    struct init *init = supervisor->init;
    struct message message;
    struct stub *stub;

    if (wire_receive(init->channel, init->inbox, NULL, &message, 0) <= 0) {
        end_all(supervisor);
        return;
    }
    if (message.type == MESSAGE_STUB)
        add_stub(supervisor, &message);
    if (message.type == MESSAGE_MAKER && message.fds.count == 1) {
        fd_close(&supervisor->maker);
        supervisor->maker = fd_take(&message.fds.fds[0]);
    }
    LIST_FOREACH (stub, &supervisor->stubs, link)
        if (message.type == MESSAGE_SIGNAL && stub->id == message.stub)
            signal_stub(stub, message.value);
    io_close_fds(&message.fds);
}

/* If a reaper is killed, what was below it goes to the anchor, or in mode `none` to us. */
static void hear_reaper(const struct supervisor *supervisor, struct stub *stub)
{
    struct reaper_report report;
    ssize_t length = recv(stub->reaper, &report, sizeof(report), MSG_DONTWAIT);

    if (length < 0 && errno == EAGAIN)
        return;
    if (length == sizeof(report)) {
        stub->wait_status = report.wait_status;
        stub->largest_rss_bytes = report.largest_rss_bytes;
        stub->cpu_ms = report.cpu_ms;
        stub->members.reaper = report.last ? 0 : stub->members.reaper;
    } else {
        /* It closes its descriptors before its children are handed on. */
        waitid(P_PID, stub->members.reaper, &(siginfo_t){0}, WEXITED | WNOWAIT);
        stub->members = (struct membership){supervisor->jobs_proc, -1,
                                            supervisor->init->lifeline >= 0 ? 1 : getpid(), true};
        stub->wait_status = stub->pid ? SIGKILL : stub->wait_status;
        stub->killed = true;
    }
    stub->pid = 0;
    if (length != sizeof(report) || report.last) {
        epoll_ctl(supervisor->emptying, EPOLL_CTL_DEL, stub->reaper, NULL);
        fd_close(&stub->reaper);
    }
}

static void hear_emptying(const struct supervisor *supervisor)
{
    struct stub *stub;

    epoll_wait(supervisor->emptying, &(struct epoll_event){0}, 1, 0);
    LIST_FOREACH (stub, &supervisor->stubs, link)
        if (stub->reaper >= 0)
            hear_reaper(supervisor, stub);
}

/* On failure, returns -1 with errno set. */
static int reap(struct supervisor *supervisor)
{
    struct stub *stub;
    struct rusage usage;
    int status;
    pid_t pid;

    while ((pid = wait4(-1, &status, WNOHANG | WUNTRACED | __WALL, &usage)) > 0) {
        /* A job's kill(-1, SIGSTOP) also hits the next job's stub, which must go on. */
        if (WIFSTOPPED(status)) {
            LIST_FOREACH (stub, &supervisor->stubs, link)
                if (stub->reaper >= 0 ? stub->members.reaper == pid
                                      : stub->pid == pid && !stub->stop_asked &&
                                            members_awaits_exec(supervisor->init->proc, pid))
                    kill(pid, SIGCONT);
            continue;
        }
        LIST_FOREACH (stub, &supervisor->stubs, link) {
            if (cloner_makes_reapers(supervisor->init) || stub->checker.pid)
                continue;
            if (stub->pid == pid || supervisor->init->plan.use != SANDBOX_SHARED) {
                stub->largest_rss_bytes = MAX(stub->largest_rss_bytes, usage.ru_maxrss * KIB);
                stub->cpu_ms += process_cpu_ms(&usage);
            }
            if (stub->pid == pid) {
                stub->pid = 0;
                stub->wait_status = status;
            }
        }
    }
    if (pid < 0 && errno != ECHILD)
        return -1;
    /* A shared sandbox's orphans are the anchor's children. */
    supervisor->childless = pid < 0 && supervisor->init->plan.use != SANDBOX_SHARED;
    return 0;
}

static void report_exit(const struct init *init, const struct stub *stub, bool empty)
{
    struct exit_report report = {stub->largest_rss_bytes, stub->cpu_ms, .empty = empty};

    if (!empty)
        report.leftover_count =
            members_list(&stub->members, report.leftovers, LAUNCH_MAX_LEFTOVERS);
    const struct message message = {
        .type = MESSAGE_EXITED,
        .value = stub->wait_status,
        .stub = stub->id,
        .body = &report,
        .length = offsetof(struct exit_report, leftovers) +
                  report.leftover_count * sizeof(report.leftovers[0]),
    };
    tell(init, &message);
}

/* Files that appear while a stub is parked are the user's, and must not be set aside. */
static bool was_used(const struct stub *stub)
{
    return poll(&(struct pollfd){stub->used, POLLIN, 0}, 1, 0) != 0;
}

static bool any_used(const struct supervisor *supervisor, const struct stub *except)
{
    const struct stub *stub;

    LIST_FOREACH (stub, &supervisor->stubs, link)
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that LIST_REMOVE moves the head
        if (stub != except && was_used(stub))
            return true;
    return false;
}

static void send_note(const struct init *init, const struct stub *stub, struct buffer *note)
{
    const char *text = buffer_string(note);
    const struct message message = {
        .type = MESSAGE_NOTE,
        .stub = stub->id,
        .body = text,
        .length = strnlen(text, WIRE_INLINE_BYTES),
    };

    if (*text)
        tell(init, &message);
    buffer_free(note);
}

/* If this fails, the end is only noticed later. The first event comes at once. */
static void watch_emptying(const struct supervisor *supervisor, struct stub *stub)
{
    if (supervisor->emptying < 0 || stub->members.cgroup < 0 || stub->events >= 0)
        return;
    stub->events = openat(stub->members.cgroup, "cgroup.events", O_RDONLY | O_CLOEXEC);
    epoll_ctl(supervisor->emptying, EPOLL_CTL_ADD, stub->events,
              &(struct epoll_event){.events = EPOLLIN | EPOLLPRI | EPOLLET});
}

/* A walk of the tree can miss a process that forks and exits, so whoever waits for them decides. */
static bool is_empty(const struct supervisor *supervisor, const struct stub *stub)
{
    if (stub->members.reaper && !stub->members.adopted)
        return stub->reaper < 0 && supervisor->childless;
    return supervisor->childless || !members_remain(&stub->members);
}

/* Reports on a stub whose main process is gone. Returns true once all of it is. */
static bool settle(const struct supervisor *supervisor, struct stub *stub)
{
    struct init *init = supervisor->init;
    bool empty = is_empty(supervisor, stub);
    bool tidies = empty && was_used(stub);
    bool has_strays = tidies && strays_exist(&init->strays);
    bool sweeps = tidies && guard_link_must_sweep(&init->guard);
    bool checks = tidies && !supervisor->ending && !stub->job->undo.builtin &&
                  checker_is_wanted(init, stub->wait_status);
    bool is_slow = has_strays || sweeps || (tidies && tracker_has_work(stub->job));
    bool says_empty = !stub->exit_reported && empty && !is_slow && !checks;
    struct buffer *note = &stub->job->note;

    /* An undo has not put back what the guard then sets aside, so its exit code has to wait. */
    if (sweeps && stub->job->undo.builtin && stub->wait_status == 0) {
        guard_link_sweep(&init->guard, stub->job, false);
        sweeps = false;
        if (tracker_was_overruled(stub->job))
            stub->wait_status = W_EXITCODE(UNDO_PARTIAL, 0);
    }
    /* What may take long comes after the exit is reported, so that it is not the job's time. */
    if (!stub->exit_reported && !says_empty)
        report_exit(init, stub, false);
    stub->exit_reported = true;
    if (is_slow)
        send_event(init, MESSAGE_KEEPING, stub->id);
    if (sweeps)
        guard_link_sweep(&init->guard, stub->job, false);
    if (has_strays) {
        struct buffer kept = {0};

        strays_keep(&init->strays, &kept);
        send_note(init, stub, &kept);
        guard_link_sweep(&init->guard, stub->job, true);
    }
    if (tidies)
        guard_link_report(&init->guard, stub->job, stub->wait_status != 0,
                          any_used(supervisor, stub));
    for (size_t i = 0; tidies && i < init->layout.left_out.count; i++)
        broker_note(stub->job, "%s", init->layout.left_out.items[i]);
    if (empty)
        broker_finish(stub->job);
    send_note(init, stub, note);
    if (says_empty)
        report_exit(init, stub, true);
    if (checks && checker_start(&stub->checker, init, stub->job))
        return false;
    if (empty && !says_empty)
        send_empty(init, stub);
    if (!empty && stub->killed)
        signal_stub(stub, SIGKILL);
    return empty;
}

static void release_cache(struct supervisor *supervisor)
{
    supervisor->ran_job = true;
    supervisor->must_trim |= caches_release(&supervisor->init->layout, any_used(supervisor, NULL));
    if (supervisor->must_trim && supervisor->init->plan.use == SANDBOX_SHARED &&
        !supervisor->ending) {
        caches_trim_aside(&supervisor->init->layout, supervisor->init->proc);
        supervisor->must_trim = false;
    }
}

/* Returns how long to wait before looking again, or -1. */
static int settle_all(struct supervisor *supervisor)
{
    int wait_ms = -1;

    for (struct stub *stub = LIST_FIRST(&supervisor->stubs), *next; stub; stub = next) {
        next = LIST_NEXT(stub, link);
        if (stub->pid != 0)
            continue;
        if (stub->checker.pid && checker_finish(&stub->checker, stub->job)) {
            send_empty(supervisor->init, stub);
        } else if (stub->checker.pid || !settle(supervisor, stub)) {
            watch_emptying(supervisor, stub);
            wait_ms = stub->killed || wait_ms == RECHECK_MS ? RECHECK_MS : LINGERING_RECHECK_MS;
            continue;
        }
        LIST_REMOVE(stub, link);
        if (was_used(stub))
            release_cache(supervisor);
        free_stub(stub);
    }
    return wait_ms;
}

enum {
    POLLED_CHILDREN,
    POLLED_DAEMON,
    POLLED_EMPTYING,
    POLLED_LIFELINE,
    POLLED_MAKER,
    POLLED_GUARD
};

int supervise(struct init *init, struct error *error)
{
    struct supervisor supervisor = {
        .init = init,
        .broker = {.layout = &init->layout,
                   .proc = init->proc,
                   .anchor = init->lifeline,
                   .channel = init->channel,
                   .lulls.history = guard_link_lulls(&init->guard, &init->layout)},
        .emptying = -1,
        .jobs_proc = cloner_makes_reapers(init) ? open("/proc", O_PATH | O_CLOEXEC) : -1,
        .maker = -1,
    };
    struct signalfd_siginfo ignored;
    sigset_t signals;

    /* Block every signal: outside a PID namespace, a job's `kill $PPID` would end the init. */
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    CLEANUP_CLOSE int children = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (children < 0)
        return error_system(error, errno, "cannot watch for the job's exit");
    if (init->plan.use == SANDBOX_SHARED || cloner_makes_reapers(init))
        supervisor.emptying = epoll_create1(EPOLL_CLOEXEC);
    if (init->plan.use == SANDBOX_SHARED)
        send_event(init, MESSAGE_READY, 0);

    for (int wait_ms = -1; !supervisor.ending || !LIST_EMPTY(&supervisor.stubs);) {
        struct pollfd watched[POLLED_GUARD + GUARD_LINK_POLLED] = {
            [POLLED_CHILDREN] = {.fd = children, .events = POLLIN},
            [POLLED_DAEMON] = {.fd = supervisor.ending ? -1 : init->channel, .events = POLLIN},
            [POLLED_EMPTYING] = {.fd = supervisor.emptying, .events = POLLIN},
            [POLLED_LIFELINE] = {.fd = supervisor.ending ? -1 : init->lifeline},
            [POLLED_MAKER] = {.fd = supervisor.maker, .events = POLLIN},
        };

        wait_ms = guard_link_watch(&init->guard, watched + POLLED_GUARD, wait_ms);
        if (broker_poll(&supervisor.broker, watched, ARRAY_LENGTH(watched), wait_ms) < 0 &&
            errno != EINTR)
            return error_system(error, errno, "cannot wait for the job");
        if (watched[POLLED_CHILDREN].revents && read(children, &ignored, sizeof(ignored)) > 0 &&
            reap(&supervisor) < 0)
            return error_system(error, errno, "cannot reap the job");
        if (watched[POLLED_EMPTYING].revents)
            hear_emptying(&supervisor);
        if (watched[POLLED_MAKER].revents)
            network_make_sockets(&supervisor.maker);
        wait_ms = settle_all(&supervisor);
        if (guard_link_is_due(&init->guard, watched + POLLED_GUARD))
            guard_link_serve(&init->guard, watched + POLLED_GUARD, any_used(&supervisor, NULL));
        if (watched[POLLED_LIFELINE].revents)
            end_all(&supervisor);
        else if (watched[POLLED_DAEMON].revents)
            serve_daemon(&supervisor);
    }
    if (init->plan.use == SANDBOX_SHARED)
        strays_keep_last(&init->strays);
    template_hand_back(init, supervisor.ran_job);
    /*
     * The daemon takes this for our end, and so neither waits for us nor kills us. An exit would
     * tell it, and the guard, only after every mount is undone.
     */
    if (supervisor.must_trim || init->plan.use != SANDBOX_SHARED)
        shutdown(init->channel, SHUT_RDWR);
    if (supervisor.must_trim)
        caches_trim(&init->layout, init->proc);
    fd_close(&init->guard.socket);
    if (init->plan.use == SANDBOX_FOR_ONE)
        activity_close_later(&init->guard.group);
    return 0;
}
