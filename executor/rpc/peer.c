#include "executor/rpc/peer.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "executor/bounds.h"
#include "executor/job/users.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77 /* Linux 6.5 */
#endif

static int read_groups(int socket, struct arena *arena, struct identity *identity)
{
    socklen_t bytes = 0;
    gid_t *groups;

    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &bytes) < 0 && errno != ERANGE)
        return -errno;
    groups = arena_alloc(arena, 1, bytes);
    if (!groups)
        return -ENOMEM;
    if (bytes && getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &bytes) < 0)
        return -errno;
    identity->groups = groups;
    identity->group_count = bytes / sizeof(*groups);
    return 0;
}

static const char *read_folder(struct arena *arena, pid_t pid)
{
    char link[32], folder[PATH_MAX];
    ssize_t length;

    snprintf(link, sizeof(link), "/proc/%d/cwd", pid);
    length = readlink(link, folder, sizeof(folder));
    if (length <= 0 || (size_t)length == sizeof(folder) || folder[0] != '/')
        return NULL;
    return arena_copy(arena, folder, (size_t)length);
}

static int check_alive(int socket)
{
    CLEANUP_CLOSE int process = -1;
    socklen_t bytes = sizeof(process);

    if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &process, &bytes) < 0)
        return errno == ENOPROTOOPT ? 0 : -errno;
    return poll(&(struct pollfd){.fd = process, .events = POLLIN}, 1, 0) == 0 ? 0 : -ESRCH;
}

/* What /proc said of a pid was about the peer only if the peer is still alive afterwards. */
static int check_outside_jobs(int socket, pid_t pid, struct error *error)
{
    int result = sandbox_check_outside(pid);

    if (result == 0)
        result = check_alive(socket);
    if (result == -EMFILE || result == -ENFILE || result == -ENOMEM)
        return error_system(error, result, "the daemon cannot take the connection just now");
    if (result < 0)
        return error_set(error, EACCES,
                         "a process inside a job cannot use the daemon, nor can one that exits "
                         "before it is answered");
    return 0;
}

static int open_account(struct host *host, struct caller *caller, struct error *error)
{
    caller->account = account_get(host, caller->identity.uid);
    if (!caller->account)
        return error_system(error, ENOMEM, "cannot take the connection");
    if (caller->account->connections >= MAX_CONNECTIONS)
        return error_set(error, ENOBUFS, "uid %u has %d connections, which is the limit",
                         caller->identity.uid, MAX_CONNECTIONS);
    return 0;
}

int peer_of_socket(struct host *host, int socket, struct arena *arena, struct caller *caller,
                   struct error *error)
{
    struct ucred peer;
    socklen_t bytes = sizeof(peer);
    int result;

    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &bytes) < 0)
        return error_system(error, errno, "cannot tell who is calling");
    if (peer.uid == (uid_t)-1)
        return error_set(error, EACCES, "cannot tell who is calling: this is no unix socket");
    *caller = (struct caller){.identity = {.uid = peer.uid, .gid = peer.gid}, .pid = peer.pid};
    result = open_account(host, caller, error);
    if (result < 0)
        return result;
    /* A peer with no pid here is outside our PID namespace, and every job is inside it. */
    if (peer.pid > 0) {
        caller->folder = read_folder(arena, peer.pid);
        result = check_outside_jobs(socket, peer.pid, error);
        if (result < 0)
            return result;
    }
    result = read_groups(socket, arena, &caller->identity);
    if (result == 0)
        result = users_describe(arena, &caller->identity);
    return result < 0 ? error_system(error, result, "cannot tell who is calling") : 0;
}

/* SUDO_UID alone proves little: it is also inherited from a root shell, or from the CLI. */
static const char *sudo_user(void)
{
    const char *command = getenv("SUDO_COMMAND"), *uid = getenv("SUDO_UID");
    size_t own_length = strlen(program_invocation_short_name);
    size_t length = command ? strcspn(command, " ") : 0;

    if (!uid || length <= own_length || command[length - own_length - 1] != '/' ||
        strncmp(command + length - own_length, program_invocation_short_name, own_length) != 0)
        return NULL;
    return uid;
}

int peer_of_stdio(struct host *host, struct arena *arena, struct caller *caller,
                  struct error *error)
{
    const char *user = sudo_user();
    int result;

    *caller = (struct caller){.pid = getppid(), .folder = read_folder(arena, getpid())};
    if (user)
        result = users_find(arena, user, &caller->identity, error);
    else if ((result = users_describe(arena, &caller->identity)) < 0)
        error_system(error, result, "cannot tell who is calling");
    return result < 0 ? result : open_account(host, caller, error);
}
