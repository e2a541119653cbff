#include "executor/monitor/server.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/socket.h>

#include "executor/loop/socket.h"
#include "executor/monitor/listener.h"
#include "executor/monitor/peer.h"
#include "executor/monitor/sessions.h"
#include "lib/alloc.h"

#define ACCEPT_PAUSE_MS 100
/* After this long on accepting, the loop's other work has its turn. */
#define TURN_US 1000
#define CHECKS_PER_IDLE_TIME 10

struct server {
    struct executor *executor;
    struct listener listener;
    struct fd_watch accepting;
    struct timer pause, idle_check;
    int64_t idle_ms, busy_at_ms;
    int reserve; /* a descriptor to give up, so that a client can be told there are none */
    bool stdio, makes_way;
    int stdio_flags[2];
};

static void turn_away(struct server *server, int socket, enum rpc_code code, const char *message)
{
    CLEANUP_BUFFER struct buffer line = {0};

    refusal_append(&line, "null", code, message);
    buffer_append_byte(&line, '\n');
    io_send(socket, line.data, line.length, NULL, MSG_DONTWAIT);
    socket_close(loop_stray_lane(server->executor->loop), socket);
}

static void welcome(struct server *server, int socket)
{
    struct caller caller = {0};
    struct error error;
    int result = peer_of_socket(socket, &caller, &error);

    if (result == 0)
        result =
            sessions_connect(server->executor, &caller, &(struct passed_fds){{socket}, 1}, &error);
    if (result < 0) {
        arena_free(&caller.arena);
        turn_away(server, socket, result == -EACCES ? RPC_FORBIDDEN : RPC_LIMIT, error.message);
    }
}

static int accept_client(const struct server *server)
{
    int socket = accept4(server->accepting.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (socket >= 0)
        socket_refuse_fds(socket);
    return socket;
}

static void recover_from_accept(struct server *server, int cause)
{
    int socket = -1;

    if (cause == EMFILE && server->reserve >= 0) {
        fd_close(&server->reserve);
        socket = accept_client(server);
    }
    if (socket >= 0) {
        turn_away(server, socket, RPC_LIMIT,
                  "the daemon has reached its limit on open files; try again, or raise it");
    } else {
        fd_watch_set(&server->accepting, 0);
        timer_set(&server->pause, clock_now_ms() + ACCEPT_PAUSE_MS);
    }
}

static bool welcome_next(struct server *server)
{
    int socket;

    if (server->reserve < 0)
        server->reserve = fcntl(server->accepting.fd, F_DUPFD_CLOEXEC, 0);
    socket = accept_client(server);
    if (socket >= 0)
        welcome(server, socket);
    else if (errno != EAGAIN && errno != ECONNABORTED)
        recover_from_accept(server, errno);
    return socket >= 0;
}

static bool is_idle(const struct executor *executor)
{
    for (int state = 0; state < STATE_DONE; state++)
        if (executor->counters.jobs_in_state[state])
            return false;
    return executor->counters.connections == 0 && TAILQ_EMPTY(&executor->named);
}

static void check_idle(struct timer *timer)
{
    struct server *server = CONTAINER_OF(timer, struct server, idle_check);

    if (!is_idle(server->executor))
        server->busy_at_ms = clock_now_ms();
    server->makes_way = clock_now_ms() - server->busy_at_ms >= server->idle_ms;
    timer_set(timer, clock_now_ms() + server->idle_ms / CHECKS_PER_IDLE_TIME + 1);
}

/*
 * An upgrade unlinks our program. If nothing would be lost we then exit, and systemd, which holds
 * the socket, starts the new program for the client that is waiting.
 */
static bool is_superseded(const struct server *server)
{
    char program[PATH_MAX] = "";

    return !server->listener.path && is_idle(server->executor) &&
           readlink("/proc/self/exe", program, sizeof(program) - 1) > 0 &&
           fnmatch("* (deleted)", program, 0) == 0;
}

static void client_waiting(struct fd_watch *watch, unsigned revents)
{
    struct server *server = CONTAINER_OF(watch, struct server, accepting);
    int64_t until_us = clock_now_us() + TURN_US;

    (void)revents;
    server->busy_at_ms = clock_now_ms();
    server->makes_way = is_superseded(server);
    if (server->makes_way)
        log_line("sandglassd was upgraded, and this one is idle: it makes way for the new one");
    while (!server->makes_way && welcome_next(server) && clock_now_us() < until_us)
        continue;
}

static void pause_over(struct timer *timer)
{
    fd_watch_set(&CONTAINER_OF(timer, struct server, pause)->accepting, POLLIN);
}

static int open_socket(struct server *server, const struct server_options *options,
                       struct error *error)
{
    int result = listener_open(&server->listener, options, error);

    if (result < 0)
        return result;
    socket_refuse_fds(server->listener.socket);
    server->accepting.fd = server->listener.socket;
    server->reserve = fcntl(server->accepting.fd, F_DUPFD_CLOEXEC, 0);
    fd_watch_set(&server->accepting, POLLIN);
    server->idle_ms = options->idle_ms;
    server->busy_at_ms = clock_now_ms();
    if (server->idle_ms)
        timer_set(&server->idle_check, 0);
    return 0;
}

/* The flags are shared with whoever gave us stdio, such as a shell, so they are put back later. */
static int open_stdio(struct server *server, const struct server_options *options,
                      struct error *error)
{
    struct passed_fds fds = {.count = 2};
    struct caller caller = {0};
    int result = peer_of_stdio(options, &caller, error);

    server->stdio = true;
    for (int fd = STDIN_FILENO; fd <= STDOUT_FILENO; fd++)
        server->stdio_flags[fd] = fcntl(fd, F_GETFL);
    for (int fd = STDIN_FILENO; fd <= STDOUT_FILENO; fd++) {
        io_set_nonblocking(fd);
        fds.fds[fd] = fcntl(fd, F_DUPFD_CLOEXEC, 0);
        if (fds.fds[fd] < 0 && result == 0)
            result = error_system(error, errno, "cannot use stdin and stdout");
    }
    if (result == 0)
        result = sessions_connect(server->executor, &caller, &fds, error);
    if (result < 0) {
        arena_free(&caller.arena);
        io_close_fds(&fds);
    }
    return result;
}

int server_open(struct executor *executor, const struct server_options *options,
                struct server **out, struct error *error)
{
    struct server *server = xcalloc(1, sizeof(*server));

    *server = (struct server){.executor = executor, .listener.socket = -1, .reserve = -1};
    fd_watch_init(&server->accepting, executor->loop, -1, client_waiting);
    timer_init(&server->pause, executor->loop, pause_over);
    timer_init(&server->idle_check, executor->loop, check_idle);
    *out = server;
    return options->stdio ? open_stdio(server, options, error)
                          : open_socket(server, options, error);
}

bool server_is_finished(const struct server *server)
{
    return server->makes_way || (server->stdio && server->executor->counters.connections == 0);
}

void server_stop_listening(struct server *server)
{
    timer_stop(&server->pause);
    timer_stop(&server->idle_check);
    fd_watch_set(&server->accepting, 0);
    fd_close(&server->reserve);
    listener_close(&server->listener, loop_stray_lane(server->executor->loop));
}

void server_free(struct server *server)
{
    for (int fd = STDIN_FILENO; server->stdio && fd <= STDOUT_FILENO; fd++)
        fcntl(fd, F_SETFL, server->stdio_flags[fd]);
    free(server);
}
