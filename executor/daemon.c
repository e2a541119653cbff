#include "executor/daemon.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "executor/sandbox/privilege.h"
#include "lib/io.h"
#include "lib/units.h"

/* How long a stop waits for a client that does not read, a slow disk, or a helper. */
#define STOP_STEP_MS (3 * SECOND_MS)
#define NO_BOUND 0

struct daemon {
    struct loop *loop;
    struct host *host;
    struct server *server;
    struct fd_watch signals;
    struct timer bound;
    bool stop_asked, sandboxes_stopped, childless, broken;
};

static void notify_systemd(const char *state)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = path ? strlen(path) : 0;
    int fd;

    if (length == 0 || length >= sizeof(address.sun_path))
        return;
    memcpy(address.sun_path, path, length);
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    sendto(fd, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length));
    fd_close(&fd);
}

static void reload(struct daemon *daemon)
{
    CLEANUP_BUFFER struct buffer report = {0};
    int result = host_reload(daemon->host, &report);

    log_lines(buffer_string(&report));
    log_line(result < 0 ? "the policy was not reloaded; the old one stays in force"
                        : "reloaded the policy");
}

/* Helpers, and inits that a dead launcher left to us, are watched through their sockets. */
static void reap(struct daemon *daemon)
{
    pid_t child;

    while ((child = waitpid(-1, NULL, WNOHANG | __WALL)) > 0)
        continue;
    daemon->childless = child < 0;
}

static void signal_arrived(struct fd_watch *watch, unsigned revents)
{
    struct daemon *daemon = CONTAINER_OF(watch, struct daemon, signals);
    struct signalfd_siginfo info;

    (void)revents;
    if (read(watch->fd, &info, sizeof(info)) != sizeof(info))
        return;
    if (info.ssi_signo == SIGCHLD)
        reap(daemon);
    else if (info.ssi_signo != SIGHUP)
        daemon->stop_asked = true;
    else if (daemon->server && !daemon->host->stopping)
        reload(daemon);
}

/*
 * sudo and the terminal pass on a plain user's signals. None may end the daemon before its audit
 * lines are written, or stop it while its jobs run on.
 */
static int catch_signals(struct daemon *daemon, struct error *error)
{
    static const int caught[] = {SIGTERM, SIGINT,  SIGQUIT, SIGUSR1,
                                 SIGUSR2, SIGALRM, SIGHUP,  SIGCHLD};
    static const int ignored[] = {SIGPIPE, SIGXFSZ, SIGTSTP, SIGTTIN, SIGTTOU};
    sigset_t set;

    for (size_t i = 0; i < ARRAY_LENGTH(ignored); i++)
        signal(ignored[i], SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&set);
    for (size_t i = 0; i < ARRAY_LENGTH(caught); i++)
        sigaddset(&set, caught[i]);
    sigprocmask(SIG_BLOCK, &set, NULL);
    fd_watch_init(&daemon->signals, daemon->loop, signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK),
                  signal_arrived);
    if (daemon->signals.fd < 0)
        return error_system(error, errno, "cannot catch signals");
    fd_watch_set(&daemon->signals, POLLIN);
    return 0;
}

/* Without pam_limits, sudo passes these on: a caller could keep its jobs out of the audit log. */
static int lift_callers_limits(struct error *error)
{
    static const int resources[] = {RLIMIT_FSIZE, RLIMIT_CPU, RLIMIT_AS, RLIMIT_DATA};

    for (size_t i = 0; i < ARRAY_LENGTH(resources); i++)
        if (setrlimit(resources[i], &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) < 0)
            return error_system(error, errno, "cannot lift the caller's resource limits");
    return 0;
}

static int prepare_process(const struct server_options *server, struct error *error)
{
    int fd;

    if (getuid() != 0 || geteuid() != 0)
        return error_set(error, EPERM,
                         "must run as root, to make cgroups and namespaces: use sudo");
    /* A closed standard descriptor would be reused for something that a log line then ruins. */
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    fd_close(&fd);
    close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    return server->stdio && !server->private ? lift_callers_limits(error) : 0;
}

static int start(struct daemon *daemon, const struct options *options)
{
    CLEANUP_BUFFER struct buffer report = {0};
    struct error error;
    int result = prepare_process(&options->server, &error);

    if (result == 0)
        result = loop_new(&daemon->loop, &error);
    if (result == 0)
        result = catch_signals(daemon, &error);
    if (result == 0) {
        result = host_open(daemon->loop, &options->host, &daemon->host, &report);
        log_lines(buffer_string(&report));
        if (result < 0)
            return result;
        result = server_open(daemon->host, &options->server, &daemon->server, &error);
    }
    if (result == 0)
        result = privilege_limit(ROLE_DAEMON, &error);
    if (result < 0)
        log_line("%s", error.message);
    return result;
}

static void bound_passed(struct timer *timer)
{
    (void)timer;
}

static void run_until(struct daemon *daemon, bool (*reached)(const struct daemon *daemon),
                      int64_t bound_ms)
{
    timer_init(&daemon->bound, daemon->loop, bound_passed);
    if (bound_ms != NO_BOUND)
        timer_set(&daemon->bound, clock_now_ms() + bound_ms);
    while (!daemon->broken && !reached(daemon) && (bound_ms == NO_BOUND || daemon->bound.armed)) {
        int result = loop_turn(daemon->loop);

        if (result < 0) {
            log_line("the event loop failed: %s", strerror(-result));
            daemon->broken = true;
        }
    }
    timer_stop(&daemon->bound);
}

static bool should_stop(const struct daemon *daemon)
{
    return daemon->stop_asked || server_is_deserted(daemon->server);
}

static bool jobs_have_ended(const struct daemon *daemon)
{
    return !host_is_busy(daemon->host);
}

static bool clients_are_told(const struct daemon *daemon)
{
    return server_is_flushed(daemon->server);
}

static void note_sandboxes_stopped(void *daemon)
{
    ((struct daemon *)daemon)->sandboxes_stopped = true;
}

static bool sandboxes_are_gone(const struct daemon *daemon)
{
    return daemon->sandboxes_stopped;
}

static bool tasks_are_done(const struct daemon *daemon)
{
    return !loop_has_tasks(daemon->loop);
}

static bool helpers_are_gone(const struct daemon *daemon)
{
    return daemon->childless;
}

/* Jobs and sandboxes bound their own ends, so only the other steps need a bound here. */
static void stop(struct daemon *daemon)
{
    if (daemon->server) {
        server_stop_listening(daemon->server);
        host_stop(daemon->host);
        run_until(daemon, jobs_have_ended, NO_BOUND);
        run_until(daemon, clients_are_told, STOP_STEP_MS);
        server_free(daemon->server);
        daemon->server = NULL;
        run_until(daemon, jobs_have_ended, NO_BOUND);
    }
    if (daemon->host->sandboxes) {
        sandboxes_stop(daemon->host->sandboxes, note_sandboxes_stopped, daemon);
        run_until(daemon, sandboxes_are_gone, NO_BOUND);
    }
    run_until(daemon, tasks_are_done, STOP_STEP_MS);
    loop_forget_tasks(daemon->loop);
    host_dismiss_helpers(daemon->host);
    reap(daemon);
    run_until(daemon, helpers_are_gone, STOP_STEP_MS);
}

int daemon_main(const struct options *options)
{
    struct daemon daemon = {.signals.fd = -1};
    int status = start(&daemon, options) < 0 ? EXIT_ERROR : 0;

    if (status == 0) {
        notify_systemd("READY=1");
        run_until(&daemon, should_stop, NO_BOUND);
        notify_systemd("STOPPING=1");
    }
    if (daemon.host)
        stop(&daemon);
    if (daemon.broken)
        _exit(EXIT_ERROR); /* its sandboxes die with it, and the next start sweeps up */
    if (daemon.loop && loop_has_tasks(daemon.loop))
        _exit(status); /* a task that hangs may still use anything */
    host_free(daemon.host);
    fd_watch_close(&daemon.signals);
    loop_free(daemon.loop);
    return status;
}
