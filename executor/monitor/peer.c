#include "executor/monitor/peer.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "executor/monitor/users.h"
#include "lib/io.h"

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
    if (bytes && getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &bytes) < 0)
        return -errno;
    identity->groups = groups;
    identity->group_count = bytes / sizeof(*groups);
    return 0;
}

/* A plain user's daemon can give a job no ids but its own. */
static int take_our_ids(struct arena *arena, struct identity *identity)
{
    int count = getgroups(0, NULL);
    gid_t *groups = arena_alloc(arena, (size_t)MAX(count, 0), sizeof(*groups));

    if (count < 0 || getgroups(count, groups) < 0)
        return -errno;
    *identity = (struct identity){
        .uid = geteuid(), .gid = getegid(), .groups = groups, .group_count = (size_t)count};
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

static int read_umask(pid_t pid, mode_t *mask)
{
    static const char key[] = "\nUmask:";
    char path[32], text[256];

    snprintf(path, sizeof(path), "/proc/%d/status", pid);
    ssize_t length = io_read_small(AT_FDCWD, path, text, sizeof(text));
    if (length < 0)
        return (int)length;
    /* A process whose first thread has exited shows none. */
    const char *line = strstr(text, key);
    if (line)
        *mask = (mode_t)strtoul(line + strlen(key), NULL, 8) & ACCESSPERMS;
    return 0;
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
static int inspect_peer(int socket, struct arena *arena, struct caller *caller, struct error *error)
{
    int result = sandbox_check_outside(caller->pid);

    caller->folder = read_folder(arena, caller->pid);
    if (result == 0)
        result = read_umask(caller->pid, &caller->umask);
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

int peer_of_socket(int socket, struct caller *caller, struct error *error)
{
    struct arena *arena = &caller->arena;
    struct ucred peer;
    socklen_t bytes = sizeof(peer);
    int result;

    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &bytes) < 0)
        return error_system(error, errno, "cannot tell who is calling");
    if (peer.uid == (uid_t)-1)
        return error_set(error, EACCES, "cannot tell who is calling: this is no unix socket");
    if (geteuid() != 0 && peer.uid != geteuid())
        return error_set(error, EACCES, "this daemon has no root, and serves only its own uid, %u",
                         geteuid());
    *caller = (struct caller){
        .identity = {.uid = peer.uid, .gid = peer.gid}, .pid = peer.pid, .umask = USUAL_UMASK};
    /* A peer with no pid here is outside our PID namespace, and every job is inside it. */
    if (peer.pid > 0 && (result = inspect_peer(socket, arena, caller, error)) < 0)
        return result;
    result = geteuid() == 0 ? read_groups(socket, arena, &caller->identity)
                            : take_our_ids(arena, &caller->identity);
    if (result == 0)
        result = users_describe(arena, &caller->identity);
    return result < 0 ? error_system(error, result, "cannot tell who is calling") : 0;
}

/* What sudo (and run0), doas and pkexec set, over anything that their user passed in. */
static const char *const invoker_variables[] = {"SUDO_UID", "DOAS_USER", "PKEXEC_UID"};

/*
 * Each of those programs may pass on another's variable unchecked, so all that are set must agree.
 * Nothing that the user can choose, such as the name that we were run by, may lead to root.
 */
static int find_invoker(struct arena *arena, struct identity *invoker, struct error *error)
{
    const char *named_by = NULL;

    for (size_t i = 0; i < ARRAY_LENGTH(invoker_variables); i++) {
        const char *variable = invoker_variables[i], *user = getenv(variable);
        struct identity found;
        struct error cause;

        if (!user)
            continue;
        int result = users_find(arena, user, &found, &cause);
        if (result < 0)
            return error_set(error, -result, "cannot tell who is calling from %s: %s", variable,
                             cause.message);
        if (named_by && found.uid != invoker->uid)
            return error_set(error, EACCES,
                             "cannot tell who is calling: %s and %s name different users", named_by,
                             variable);
        *invoker = found;
        named_by = variable;
    }
    if (!named_by && (getenv("SUDO_USER") || getenv("SUDO_COMMAND")))
        return error_set(error, EACCES, "cannot tell who is calling: sudo's SUDO_UID is missing");
    return 0;
}

int peer_of_stdio(const struct server_options *options, struct caller *caller, struct error *error)
{
    struct arena *arena = &caller->arena;

    caller->pid = getppid();
    caller->folder = read_folder(arena, getpid());
    caller->umask = options->umask;
    int result = 0;

    if (geteuid() != 0 && (result = take_our_ids(arena, &caller->identity)) < 0)
        error_system(error, result, "cannot tell who is calling");
    if (geteuid() == 0 && !options->private)
        result = find_invoker(arena, &caller->identity, error);
    if (result == 0 && (result = users_describe(arena, &caller->identity)) < 0)
        error_system(error, result, "cannot tell who is calling");
    return result;
}
