#include "executor/monitor/sessions.h"

#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#include "executor/bounds.h"
#include "executor/loop/helper.h"
#include "executor/monitor/life.h"
#include "executor/monitor/requests.h"
#include "executor/monitor/store.h"
#include "executor/sandbox/confine.h"
#include "lib/alloc.h"

/* How often a session is checked for being idle, or a lost one with a spool to tend restarted. */
#define CHECK_MS MINUTE_MS
/* A result takes up to this many times its output, while it is being written as JSON. */
#define RESULT_COPIES 32
/* A new session is sent every record, on the loop. Each MiB of those puts off the next start. */
#define PAUSE_PER_MIB_MS 50

static void drop_session(struct account *account, const char *message)
{
    struct job *job;

    link_close(&account->link);
    if (account->session_pidfd >= 0)
        pidfd_send_signal(account->session_pidfd, SIGKILL, NULL, 0);
    fd_close(&account->session_pidfd);
    account->session_pid = 0;
    TAILQ_FOREACH (job, &account->jobs, age)
        life_lose_session(job, message);
    while (!LIST_EMPTY(&account->callers))
        requests_drop_caller(LIST_FIRST(&account->callers));
}

static void link_lost(struct link *link, const char *why)
{
    struct account *account = CONTAINER_OF(link, struct account, link);
    struct error message;

    if (!account->executor->stopping)
        log_line("lost the session of uid %u: %s", account->uid, why);
    error_set(&message, 0,
              "cancelled because the process that read its output was lost (%s), and with it any "
              "output that was not on disk; run it again",
              why);
    drop_session(account, message.message);
}

static int send_setup(struct account *account, int socket, struct error *error)
{
    const struct executor *executor = account->executor;
    const struct daemon_policy *rules = policy_daemon(executor->policy);
    const struct session_setup setup = {
        .caller_uid = account->uid,
        .uid = account->uid ? account->uid : UNUSED_ID,
        .gid = UNUSED_ID,
        .spool_bytes = rules->caller_spool_bytes,
        .max_output_bytes = rules->max_output_bytes,
        .memory_bytes = 2 * MAX_CALLER_MEMORY_BYTES + RESULT_COPIES * rules->max_output_bytes,
        .lasting = executor->store->lasting,
    };
    CLEANUP_CLOSE int spool = store_open_spool(executor->store, account->uid, setup.uid);
    ssize_t sent;

    if (spool < 0 && (errno == EMFILE || errno == ENFILE))
        return error_system(error, errno, "the daemon cannot open your spool");
    if (spool < 0 && executor->store->dir >= 0)
        log_line("cannot open the spool of uid %u: %s; its output stays in memory", account->uid,
                 strerror(errno));
    sent = io_send(socket, &setup, sizeof(setup), &(struct passed_fds){{spool}, spool >= 0}, 0);
    return sent < 0 ? error_system(error, (int)sent, "cannot reach your session") : 0;
}

static int start(struct account *account, struct error *error)
{
    if (clock_now_ms() < account->next_session_ms)
        return error_set(error, ENOBUFS, "your session has just been lost; try again in a moment");
    CLEANUP_CLOSE int socket =
        helper_start_self(SESSION_ARGUMENT, SOCK_STREAM, true, &account->session_pid, error);
    struct job *job;
    int result;

    if (socket < 0)
        return socket;
    /* Only the loop reaps, so the pid is still the child's. */
    account->session_pidfd = pidfd_open(account->session_pid, 0);
    result = account->session_pidfd < 0 ? error_system(error, errno, "cannot start your session")
                                        : send_setup(account, socket, error);
    if (result < 0) {
        fd_close(&account->session_pidfd);
        return result;
    }
    account->sessions_started++;
    account->link = (struct link){.received = requests_take, .lost = link_lost, .distrusts = true};
    link_open(&account->link, &account->lane, fd_take(&socket));
    TAILQ_FOREACH (job, &account->jobs, age)
        job_send(job, EVENT_JOB, 0);
    account_send(account, EVENT_RESTORED, NULL, 0);
    account->next_session_ms =
        clock_now_ms() + (int64_t)outbox_waiting(&account->link.outbox) / MIB * PAUSE_PER_MIB_MS;
    return 0;
}

static void check(struct timer *timer)
{
    struct account *account = CONTAINER_OF(timer, struct account, session_timer);
    struct error error;

    if (account->connections == 0 && TAILQ_EMPTY(&account->jobs) && account->was_idle) {
        drop_session(account, "");
        return;
    }
    account->was_idle = account->connections == 0 && TAILQ_EMPTY(&account->jobs);
    if (!link_is_open(&account->link) && !account->executor->stopping && start(account, &error) < 0)
        log_line("uid %u: %s", account->uid, error.message);
    timer_set(timer, clock_now_ms() + CHECK_MS);
}

int sessions_ensure(struct account *account, struct error *error)
{
    account->was_idle = false;
    if (!account->session_timer.armed) {
        timer_init(&account->session_timer, account->executor->loop, check);
        timer_set(&account->session_timer, clock_now_ms() + CHECK_MS);
    }
    return link_is_open(&account->link) ? 0 : start(account, error);
}

int sessions_connect(struct executor *executor, const struct caller *peer, struct passed_fds *fds,
                     struct error *error)
{
    struct account *account = account_get(executor, peer->identity.uid);
    struct caller *caller;
    int result;

    /* Whatever a session claims to have closed, what it has not taken in is still open here. */
    if (account->connections >= MAX_CONNECTIONS ||
        account->link.outbox.enclosure_count + account->lane.closing >= MAX_UNFINISHED_JOBS)
        return error_set(error, ENOBUFS, "uid %u has %d connections, which is the limit",
                         account->uid, MAX_CONNECTIONS);
    result = sessions_ensure(account, error);
    if (result < 0)
        return result;
    caller = xcalloc(1, sizeof(*caller));
    *caller = *peer;
    caller->account = account;
    caller->number = executor->last_connection = executor->last_connection % UINT32_MAX + 1;
    LIST_INSERT_HEAD(&account->callers, caller, entry);
    account->connections++;
    executor->counters.connections++;
    link_send(&account->link,
              (struct frame){.type = EVENT_CONNECTION, .connection = caller->number}, NULL, 0, fds);
    link_flush(&account->link);
    return 0;
}

void sessions_restore(struct executor *executor)
{
    CLEANUP_BUFFER struct buffer uids = {0};
    struct error error;

    store_list_spools(executor->store, &uids);
    for (size_t i = 0; i < uids.length / sizeof(uid_t); i++)
        if (sessions_ensure(account_get(executor, ((uid_t *)uids.data)[i]), &error) < 0)
            log_line("%s", error.message);
}

void sessions_stop(struct executor *executor)
{
    struct account *account;

    LIST_FOREACH (account, &executor->accounts, entry)
        account_send(account, EVENT_STOP, NULL, 0);
}

bool sessions_have_ended(const struct executor *executor)
{
    const struct account *account;

    LIST_FOREACH (account, &executor->accounts, entry)
        if (link_is_open(&account->link))
            return false;
    return true;
}

void sessions_kill(struct executor *executor)
{
    struct account *account;

    LIST_FOREACH (account, &executor->accounts, entry) {
        timer_stop(&account->session_timer);
        drop_session(account, "cancelled because the daemon is stopping");
    }
}
