#include "executor/rpc/server.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "executor/loop/socket.h"
#include "executor/rpc/intake.h"
#include "executor/rpc/listener.h"
#include "executor/rpc/peer.h"
#include "executor/rpc/request.h"

#define ACCEPT_PAUSE_MS 100

struct server {
    struct connections connections;
    struct listener listener;
    struct fd_watch accepting;
    struct share share; /* for accepting, as it is not yet known who calls */
    struct timer pause;
    int reserve; /* a descriptor to give up, so that a client can be told there are none */
    bool stdio;
    int stdio_flags[2];
};

static void turn_away(struct server *server, int socket, enum rpc_code code, const char *message)
{
    CLEANUP_BUFFER struct buffer line = {0};

    refusal_append(&line, "null", code, message);
    buffer_append_byte(&line, '\n');
    io_send(socket, line.data, line.length, NULL, MSG_DONTWAIT);
    socket_close(loop_stray_lane(server->connections.host->loop), socket);
}

static void welcome(struct server *server, int socket)
{
    CLEANUP_ARENA struct arena arena = {0};
    struct caller caller;
    struct error error;
    int result = peer_of_socket(server->connections.host, socket, &arena, &caller, &error);

    if (result < 0)
        turn_away(server, socket, result == -EACCES ? RPC_FORBIDDEN : RPC_LIMIT, error.message);
    else if (connection_open(&server->connections, socket, socket, &caller, &arena) < 0)
        turn_away(server, socket, RPC_LIMIT, "the daemon is out of memory");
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
    if (server->reserve < 0)
        server->reserve = fcntl(server->accepting.fd, F_DUPFD_CLOEXEC, 0);
}

static bool welcome_next(struct server *server)
{
    int socket = accept_client(server);

    if (socket >= 0)
        welcome(server, socket);
    else if (errno != EAGAIN && errno != ECONNABORTED)
        recover_from_accept(server, errno);
    return socket >= 0;
}

static void client_waiting(struct fd_watch *watch, unsigned revents)
{
    struct server *server = CONTAINER_OF(watch, struct server, accepting);

    (void)revents;
    share_enter(&server->share);
    while (share_has_time(&server->share) && welcome_next(server))
        continue;
    share_leave(&server->share);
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
    return 0;
}

/* The flags are shared with whoever gave us stdio, such as a shell, so they are put back later. */
static int open_stdio(struct server *server, const struct server_options *options,
                      struct error *error)
{
    CLEANUP_ARENA struct arena arena = {0};
    CLEANUP_CLOSE int input = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    CLEANUP_CLOSE int output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    struct caller caller;
    int result;

    if (input < 0 || output < 0)
        return error_system(error, errno, "cannot use stdin and stdout");
    result = peer_of_stdio(server->connections.host, options, &arena, &caller, error);
    if (result < 0)
        return result;
    if (connection_open(&server->connections, input, output, &caller, &arena) < 0)
        return error_system(error, ENOMEM, "cannot use stdin and stdout");
    fd_take(&input);
    fd_take(&output);
    for (int fd = STDIN_FILENO; fd <= STDOUT_FILENO; fd++)
        server->stdio_flags[fd] = fcntl(fd, F_GETFL);
    for (int fd = STDIN_FILENO; fd <= STDOUT_FILENO; fd++)
        io_set_nonblocking(fd);
    server->stdio = true;
    return 0;
}

int server_open(struct host *host, const struct server_options *options, struct server **out,
                struct error *error)
{
    struct server *server = calloc(1, sizeof(*server));
    int result;

    if (!server)
        return error_system(error, ENOMEM, "cannot start");
    server->connections = (struct connections){
        .host = host, .on_line = intake_line, .on_descriptors = intake_descriptors};
    server->listener = (struct listener){.socket = -1};
    server->reserve = -1;
    fd_watch_init(&server->accepting, host->loop, -1, client_waiting);
    share_init(&server->share, host->loop);
    timer_init(&server->pause, host->loop, pause_over);
    result =
        options->stdio ? open_stdio(server, options, error) : open_socket(server, options, error);
    if (result < 0)
        server_free(server);
    else
        *out = server;
    return result;
}

bool server_is_deserted(const struct server *server)
{
    return server->stdio && server->connections.count == 0;
}

void server_stop_listening(struct server *server)
{
    timer_stop(&server->pause);
    fd_watch_set(&server->accepting, 0);
    fd_close(&server->reserve);
    listener_close(&server->listener, loop_stray_lane(server->connections.host->loop));
}

bool server_is_flushed(const struct server *server)
{
    return connections_flushed(&server->connections);
}

void server_free(struct server *server)
{
    server_stop_listening(server);
    connections_close_all(&server->connections);
    for (int fd = STDIN_FILENO; server->stdio && fd <= STDOUT_FILENO; fd++)
        fcntl(fd, F_SETFL, server->stdio_flags[fd]);
    free(server);
}
