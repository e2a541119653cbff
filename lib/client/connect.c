/* The ways to reach a daemon: its socket, a private one, or another command's stdio. */
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "lib/client/client.h"
#include "lib/client/locate.h"
#include "lib/user_store.h"

#define COMMAND_EXIT_MS 1000
#define COMMAND_CHECK_MS 2

static int check_unconnected(struct sandglass *client)
{
    client->error_code = 0;
    if (client->socket >= 0)
        return error_set(&client->error, EISCONN, "the client is connected already");
    return 0;
}

/*
 * Requests carry our environment, and anyone can bind a path in /tmp. A socket that ssh forwards is
 * our own. One with no pid was put here from outside our container, where root has another number.
 */
static int check_listener(int fd)
{
    struct ucred peer;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0)
        return -errno;
    return peer.uid == 0 || peer.uid == geteuid() || peer.pid == 0 ? 0 : -EPERM;
}

/* A descriptor, or a negative errno. */
static int dial(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(path);

    /* An empty path would name an abstract socket, which anyone may bind. */
    if (length == 0)
        return -ENOENT;
    if (length >= sizeof(address.sun_path))
        return -ENAMETOOLONG;
    memcpy(address.sun_path, path, length + 1);

    CLEANUP_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof(address))) < 0)
        return -errno;
    int status = check_listener(fd);
    return status < 0 ? status : fd_take(&fd);
}

static bool nobody_listens(int code)
{
    return code == ENOENT || code == ECONNREFUSED;
}

static int explain_dial(struct sandglass *client, const char *path, int code)
{
    char daemon[PATH_MAX];
    bool is_operators = geteuid() != 0 && strcmp(path, SANDGLASS_DEFAULT_SOCKET) == 0;

    if (is_operators && nobody_listens(code))
        return error_set(&client->error, code,
                         "this machine's daemon, at %s, is not running; ask root to start it",
                         path);
    if (nobody_listens(code))
        return error_set(&client->error, code, "no daemon at %s; start one with: %s --socket %s",
                         path, locate_daemon(daemon), path);
    if (code == EPERM)
        return error_set(&client->error, code,
                         "%s is served by another user, and not by root's daemon", path);
    if (code == EACCES)
        return error_set(&client->error, code,
                         "no permission to connect to %s; join the group that owns it", path);
    return error_system(&client->error, code, "cannot connect to %s", path);
}

/* Gives the child `fd` as stdin and stdout, our stderr, and nothing else. A positive errno. */
static int plan_descriptors(posix_spawn_file_actions_t *actions, int fd)
{
    int code = posix_spawn_file_actions_adddup2(actions, fd, STDIN_FILENO);

    if (!code)
        code = posix_spawn_file_actions_adddup2(actions, fd, STDOUT_FILENO);
    if (!code)
        code = posix_spawn_file_actions_addclosefrom_np(actions, STDERR_FILENO + 1);
    return code;
}

/* Keeps the host's blocked and ignored signals from the child. In glibc, none of this can fail. */
static void plan_signals(posix_spawnattr_t *attributes, short flags)
{
    sigset_t none;
    sigset_t all;

    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(attributes);
    posix_spawnattr_setsigmask(attributes, &none);
    posix_spawnattr_setsigdefault(attributes, &all);
    posix_spawnattr_setflags(attributes,
                             (short)(flags | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF));
}

static int spawn_on(int fd, const char *const argv[], short flags, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;

    plan_signals(&attributes, flags);
    posix_spawn_file_actions_init(&actions);
    int code = plan_descriptors(&actions, fd);
    if (!code)
        code = posix_spawnp(child, argv[0], &actions, &attributes, (char **)argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return -code;
}

static int connect_child(struct sandglass *client, const char *const argv[], short flags)
{
    int pair[2];
    pid_t child = 0;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_system(&client->error, errno, "cannot make a socket for %s", argv[0]);

    CLEANUP_CLOSE int ours = pair[0];
    CLEANUP_CLOSE int theirs = pair[1];
    int status = spawn_on(theirs, argv, flags, &child);
    if (status < 0)
        return error_system(&client->error, -status, "cannot start %s", argv[0]);
    client->child = child;
    client->socket = fd_take(&ours);
    return 0;
}

int sandglass_connect_private(struct sandglass *client, const char *policy)
{
    char path[PATH_MAX];
    const char *argv[] = {locate_daemon(path),        "--stdio", "--private",
                          policy ? "--policy" : NULL, policy,    NULL};
    int status = check_unconnected(client);

    if (status < 0)
        return status;
    /* In a session of its own it is spared the terminal's Ctrl-C, and can report the cancel. */
    status = connect_child(client, argv, POSIX_SPAWN_SETSID);
    client->child_is_daemon = status == 0;
    return status;
}

static int adopt(struct sandglass *client, const char *path, int fd)
{
    if (fd < 0)
        return explain_dial(client, path, -fd);
    client->socket = fd;
    return 0;
}

/* That command returns once a daemon listens. If none can, it says why on stderr. */
static int start_lasting(struct sandglass *client, const char *path)
{
    char daemon[PATH_MAX];
    const char *argv[] = {locate_daemon(daemon), "--background", "--socket", path, NULL};
    int status = connect_child(client, argv, POSIX_SPAWN_SETSID);

    if (status < 0)
        return status;
    TEMP_FAILURE_RETRY(waitpid(client->child, NULL, 0));
    client->child = 0;
    fd_close(&client->socket);

    int fd = dial(path);
    if (nobody_listens(-fd))
        return error_set(&client->error, ECONNREFUSED, "a lasting daemon could not be started");
    return adopt(client, path, fd);
}

/* Where no operator has installed one. A socket that is left means that results may be waiting. */
static int connect_own(struct sandglass *client, unsigned flags)
{
    char path[PATH_MAX];
    int fd = user_store_socket(path) ?: dial(path);

    if (fd >= 0)
        return adopt(client, path, fd);
    if (flags == SANDGLASS_ALLOW_PRIVATE)
        return sandglass_connect_private(client, NULL);
    if (fd == -ENAMETOOLONG && flags)
        return error_set(&client->error, ENAMETOOLONG,
                         "%s is too long for a socket: set SANDGLASS_STATE_DIR to a shorter folder",
                         path);
    if (fd == -ECONNREFUSED || (flags & SANDGLASS_ALLOW_LASTING))
        return start_lasting(client, path);
    return error_set(&client->error, ENOENT,
                     "no daemon is running; `sandglass run --detach` starts one, and so does: %s "
                     "--background",
                     locate_daemon(path));
}

int sandglass_connect(struct sandglass *client, const char *path, unsigned flags)
{
    int status = check_unconnected(client);

    if (status < 0)
        return status;
    if (flags & ~(SANDGLASS_ALLOW_PRIVATE | SANDGLASS_ALLOW_LASTING))
        return error_set(&client->error, EINVAL, "unknown flags %#x", flags);

    const char *variable = secure_getenv("SANDGLASS_SOCKET");
    if (!path && variable && *variable)
        path = variable;

    int fd = dial(path ?: SANDGLASS_DEFAULT_SOCKET);
    /* A plain user's own daemon would go round the operator's audit log and limits. */
    if (!path && (fd == -ENOENT || (fd == -ECONNREFUSED && geteuid() == 0)))
        return connect_own(client, flags);
    return adopt(client, path ?: SANDGLASS_DEFAULT_SOCKET, fd);
}

int sandglass_connect_command(struct sandglass *client, const char *const argv[])
{
    int status = check_unconnected(client);

    if (status < 0)
        return status;
    if (!argv || !argv[0])
        return error_set(&client->error, EINVAL, "the command is empty");
    /* It stays in our session, because ssh and sudo may need the terminal for a password. */
    return connect_child(client, argv, 0);
}

int sandglass_connect_fd(struct sandglass *client, int fd)
{
    int type = 0;
    socklen_t length = sizeof(type);
    int status = check_unconnected(client);

    if (status < 0)
        return status;
    if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &length) < 0 || type != SOCK_STREAM)
        return error_set(&client->error, ENOTSOCK, "descriptor %d is not a stream socket", fd);
    client->socket = fd;
    return 0;
}

/*
 * ssh passes on the end of our input but not that we have gone, so the daemon behind it would
 * finish its jobs first. Returns what waitpid() does: 0 if the command is still there.
 */
static pid_t dismiss_command(pid_t child, int *status)
{
    int64_t deadline_ms = clock_now_ms() + COMMAND_EXIT_MS;
    pid_t reaped;

    while ((reaped = waitpid(child, status, WNOHANG)) == 0 && clock_now_ms() < deadline_ms)
        poll(NULL, 0, COMMAND_CHECK_MS);
    if (reaped == 0)
        kill(child, SIGTERM);
    return reaped;
}

int client_reap(struct sandglass *client)
{
    int status = -1;

    if (client->child == 0)
        return -1;
    /* Unlike close(), this reaches the child even if a fork of the host holds the socket too. */
    shutdown(client->socket, SHUT_RDWR);

    pid_t reaped = client->child_is_daemon ? 0 : dismiss_command(client->child, &status);
    if (reaped == 0)
        reaped = (pid_t)TEMP_FAILURE_RETRY(waitpid(client->child, &status, 0));
    client->child = 0;
    return reaped < 0 ? -1 : status;
}
