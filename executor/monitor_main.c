#include "executor/monitor_main.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "executor/background.h"
#include "executor/monitor/life.h"
#include "executor/monitor/queue.h"
#include "executor/monitor/registry.h"
#include "executor/monitor/saved_grants.h"
#include "executor/monitor/sessions.h"
#include "executor/monitor/settings.h"
#include "executor/monitor/store.h"
#include "executor/sandbox/privilege.h"
#include "lib/alloc.h"
#include "lib/units.h"
#include "sandglass.h"

/* How long a stop waits for a session, a slow disk, or a helper. */
#define STOP_STEP_MS (4 * SECOND_MS)
#define NO_MEMORY_PAUSE_US 1000
#define NO_BOUND 0
#ifdef __SANITIZE_ADDRESS__
#define CHECKS_LEAKS true
#else
#define CHECKS_LEAKS false
#endif

struct daemon {
    struct loop *loop;
    struct executor executor;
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
    int result = executor_reload(&daemon->executor, &report);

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
    else if (daemon->server && !daemon->executor.stopping)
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

    if (getuid() != geteuid() || getgid() != getegid())
        return error_set(error, EPERM, "must not be setuid or setgid");
    if (geteuid() != 0 && (access(SANDGLASS_DEFAULT_SOCKET, F_OK) == 0 || errno == EACCES))
        log_line("warning: this machine's daemon is at " SANDGLASS_DEFAULT_SOCKET
                 ", and its audit log and limits do not cover this one");
    /* A closed standard descriptor would be reused for something that a log line then ruins. */
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    fd_close(&fd);
    close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    return server->stdio && !server->private && geteuid() == 0 ? lift_callers_limits(error) : 0;
}

/* To exit would kill every job. New work is refused long before: see request_check_memory(). */
static bool wait_for_memory(void)
{
    usleep(NO_MEMORY_PAUSE_US);
    return true;
}

/* Takes over what dead daemons owed. Their audit lines are written once the loop runs. */
static void recover(struct executor *executor)
{
    struct store *store = store_open(executor->options.state_dir, executor->options.lasting,
                                     registry_restore, executor);

    executor->store = store;
    store_sweep(store, journal_start(executor->journal, store->dir, store->lasting));
}

static int open_parts(struct executor *executor, struct error *error)
{
    int result;

    executor->started_ms = clock_now_ms();
    executor->next_id_number = arc4random();
    executor->ensure_session = sessions_ensure;
    executor->audit = audit_new(executor->loop);
    executor->journal = journal_new(executor->loop);
    executor->queue = queue_new(executor, life_launch);
    executor->settings = settings_open(executor->loop, executor->options.state_dir);
    executor->saved_grants = saved_grants_open(executor->loop, executor->options.state_dir);
    result = sandboxes_open(executor->loop, &executor->sandboxes, error);
    if (result == 0)
        result = watches_new(executor->loop, sandboxes_cgroup_dir(executor->sandboxes),
                             executor->options.sampling, &executor->watches, error);
    if (result == 0)
        result = executor_apply_policy(executor, error);
    if (result == 0)
        recover(executor);
    return result;
}

static int start(struct daemon *daemon, const struct options *options)
{
    CLEANUP_BUFFER struct buffer report = {0};
    struct executor *executor = &daemon->executor;
    struct error error;
    int result = prepare_process(&options->server, &error);

    if (result == 0)
        result = loop_new(&daemon->loop, &error);
    if (result == 0)
        result = catch_signals(daemon, &error);
    if (result == 0) {
        sandboxes_prepare_launcher();
        *executor = (struct executor){.loop = daemon->loop, .options = options->executor};
        TAILQ_INIT(&executor->named);
        result = policy_load(executor->options.policy_file, &executor->policy, &report);
        log_lines(buffer_string(&report));
        if (result < 0)
            return result;
        result = open_parts(executor, &error);
    }
    /* With stdio the session goes first: it takes longer to start, and is needed sooner. */
    if (result == 0 && !options->server.stdio)
        result = sandboxes_start_launcher(executor->sandboxes, &error);
    if (result == 0)
        result = server_open(executor, &options->server, &daemon->server, &error);
    if (result == 0 && options->server.stdio)
        result = sandboxes_start_launcher(executor->sandboxes, &error);
    if (result == 0)
        result = privilege_limit(ROLE_MONITOR, &error);
    if (result < 0) {
        log_line("%s", error.message);
        return result;
    }
    if (options->server.private)
        sandboxes_expect_launch(executor->sandboxes);
    sessions_restore(executor);
    alloc_failed = wait_for_memory;
    return 0;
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
    return daemon->stop_asked || server_is_finished(daemon->server);
}

static bool jobs_have_ended(const struct daemon *daemon)
{
    const struct executor_counters *counters = &daemon->executor.counters;

    for (int state = 0; state < STATE_DONE; state++)
        if (counters->jobs_in_state[state] > 0)
            return false;
    return counters->jobs_unrecorded == 0 && TAILQ_EMPTY(&daemon->executor.named);
}

static bool sessions_are_gone(const struct daemon *daemon)
{
    return sessions_have_ended(&daemon->executor);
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

static void cancel_everything(struct executor *executor)
{
    static const char why[] = "cancelled because the daemon is stopping; run it again later";
    struct account *account;
    struct job *job;

    executor->stopping = true;
    LIST_FOREACH (account, &executor->accounts, entry)
        TAILQ_FOREACH (job, &account->jobs, age)
            life_end(job, REASON_CANCELLED, why);
    for (struct named *named = NULL; (named = named_next(executor, named));)
        named_close(named, why);
}

static void end_sessions(struct daemon *daemon)
{
    struct executor *executor = &daemon->executor;

    run_until(daemon, sessions_are_gone, STOP_STEP_MS);
    sessions_kill(executor);
    run_until(daemon, jobs_have_ended, NO_BOUND);
    server_free(daemon->server);
    daemon->server = NULL;
    audit_retry(executor->audit);
}

/* Jobs and sandboxes bound their own ends, so only the other steps need a bound here. */
static void stop(struct daemon *daemon)
{
    struct executor *executor = &daemon->executor;

    if (daemon->server) {
        server_stop_listening(daemon->server);
        cancel_everything(executor);
        run_until(daemon, jobs_have_ended, NO_BOUND);
        sessions_stop(executor);
    }
    if (executor->sandboxes)
        sandboxes_stop(executor->sandboxes, note_sandboxes_stopped, daemon);
    if (daemon->server)
        end_sessions(daemon);
    if (executor->sandboxes)
        run_until(daemon, sandboxes_are_gone, NO_BOUND);
    run_until(daemon, tasks_are_done, STOP_STEP_MS);
    loop_forget_tasks(daemon->loop);
    journal_close(executor->journal);
    store_close(executor->store);
    watches_free(executor->watches);
    sandboxes_free(executor->sandboxes);
    for (struct account *each = LIST_FIRST(&executor->accounts); each;
         each = LIST_NEXT(each, entry))
        timer_stop(&each->expiry);
    reap(daemon);
    run_until(daemon, helpers_are_gone, STOP_STEP_MS);
}

static void free_parts(struct executor *executor)
{
    for (struct account *account = LIST_FIRST(&executor->accounts), *next; account;
         account = next) {
        next = LIST_NEXT(account, entry);
        for (struct job *job = TAILQ_FIRST(&account->jobs), *after; job; job = after) {
            after = TAILQ_NEXT(job, age);
            job_free(job);
        }
        free(account);
    }
    queue_free(executor->queue);
    audit_free(executor->audit);
    settings_free(executor->settings);
    saved_grants_free(executor->saved_grants);
    if (executor->policy)
        policy_free(executor->policy);
}

int monitor_main(const struct options *options)
{
    struct daemon daemon = {.signals.fd = -1};
    int starter = options->server.background ? background_start(options) : -1;
    int status = start(&daemon, options) < 0 ? EXIT_ERROR : 0;

    if (status == 0) {
        if (starter >= 0)
            io_write_all(starter, "", 1);
        fd_close(&starter);
        notify_systemd("READY=1");
        run_until(&daemon, should_stop, NO_BOUND);
        notify_systemd("STOPPING=1");
    }
    if (daemon.executor.policy)
        stop(&daemon);
    if (daemon.broken)
        _exit(EXIT_ERROR); /* its sandboxes die with it, and the next start sweeps up */
    /* A task that hangs may still use anything. Only a leak check gains from the freeing. */
    if (!CHECKS_LEAKS || (daemon.loop && loop_has_tasks(daemon.loop)))
        _exit(status);
    free_parts(&daemon.executor);
    fd_watch_close(&daemon.signals);
    loop_free(daemon.loop);
    return status;
}
