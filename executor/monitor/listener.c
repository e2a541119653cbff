#include "executor/monitor/listener.h"

#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "lib/io.h"

#define ACTIVATED_FD 3
#define DEFAULT_GROUP "sandglass"
#define NO_GROUP ((gid_t)-1)

static bool is_activated(void)
{
    const char *pid = getenv("LISTEN_PID"), *count = getenv("LISTEN_FDS");

    return pid && count && strtol(pid, NULL, 10) == getpid() && strtol(count, NULL, 10) >= 1;
}

static int adopt(struct listener *listener, struct error *error)
{
    int listening = 0;
    socklen_t bytes = sizeof(listening);

    if (getsockopt(ACTIVATED_FD, SOL_SOCKET, SO_ACCEPTCONN, &listening, &bytes) < 0 || !listening)
        return error_set(error, ENOTSOCK, "LISTEN_FDS is set, but %d is no listening socket",
                         ACTIVATED_FD);
    listener->socket = ACTIVATED_FD;
    fcntl(listener->socket, F_SETFD, FD_CLOEXEC);
    io_set_nonblocking(listener->socket);
    return 0;
}

static int find_group(const char *name, gid_t *gid, struct error *error)
{
    const struct group *group = getgrnam(name ? name : DEFAULT_GROUP);

    *gid = group ? group->gr_gid : NO_GROUP;
    if (name && !group)
        return error_set(error, EINVAL, "--socket-group: there is no group \"%s\"", name);
    return 0;
}

/* A killed daemon's ring keeps its socket listening a moment longer, so connecting is no proof. */
bool listener_is_served(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    CLEANUP_CLOSE int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    CLEANUP_CLOSE int owner = -1;
    struct ucred peer = {0};
    socklen_t bytes = sizeof(peer);

    memcpy(address.sun_path, path, MIN(strlen(path), sizeof(address.sun_path) - 1));
    if (connect(probe, (const struct sockaddr *)&address, sizeof(address)) < 0)
        return errno != ECONNREFUSED && errno != ENOENT;
    getsockopt(probe, SOL_SOCKET, SO_PEERCRED, &peer, &bytes);
    owner = pidfd_open(peer.pid, 0);
    if (owner < 0)
        return errno != ESRCH;
    return poll(&(struct pollfd){.fd = owner, .events = POLLIN}, 1, 0) == 0;
}

static int clear_path(const struct sockaddr_un *address, struct error *error)
{
    const char *path = address->sun_path;
    struct stat found;

    if (lstat(path, &found) < 0)
        return 0;
    if (!S_ISSOCK(found.st_mode))
        return error_set(error, EEXIST, "cannot listen on %s: it exists, and is no socket", path);
    if (listener_is_served(path))
        return error_set(error, EADDRINUSE, "cannot listen on %s: another daemon is there", path);
    return unlink(path) < 0 ? error_system(error, errno, "cannot replace %s", path) : 0;
}

/* The mode is given at birth: a chmod() afterwards could be led elsewhere by a symlink. */
static int bind_with_mode(int socket, const struct sockaddr_un *address, mode_t mode)
{
    mode_t usual = umask(~mode & 0777);
    int result = bind(socket, (const struct sockaddr *)address, sizeof(*address)) < 0 ? -errno : 0;

    umask(usual);
    return result;
}

static int make(struct listener *listener, const struct server_options *options, gid_t gid,
                struct error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    mode_t mode = options->mode >= 0 ? (mode_t)options->mode : gid == NO_GROUP ? 0600 : 0660;
    char folder[sizeof(address.sun_path)];
    const char *path = options->path;
    int result;

    if (!*path || strlen(path) >= sizeof(address.sun_path))
        return error_set(error, ENAMETOOLONG, "--socket: the path \"%s\" must have 1 to %zu bytes",
                         path, sizeof(address.sun_path) - 1);
    memcpy(address.sun_path, path, strlen(path));
    memcpy(folder, address.sun_path, sizeof(folder));
    io_make_folders(dirname(folder), geteuid() == 0 ? 0755 : S_IRWXU);
    result = clear_path(&address, error);
    if (result < 0)
        return result;
    listener->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    result = listener->socket < 0 ? -errno : bind_with_mode(listener->socket, &address, mode);
    if (result < 0)
        return error_system(error, result, "cannot listen on %s", path);
    listener->path = path;
    listener->leaves_file = options->background;
    if ((gid != NO_GROUP && lchown(path, (uid_t)-1, gid) < 0) ||
        listen(listener->socket, SOMAXCONN) < 0)
        return error_system(error, errno, "cannot listen on %s", path);
    return 0;
}

int listener_open(struct listener *listener, const struct server_options *options,
                  struct error *error)
{
    gid_t gid = NO_GROUP;
    int result = 0;

    if (is_activated())
        return adopt(listener, error);
    if (geteuid() == 0 && !options->background)
        result = find_group(options->group, &gid, error);
    return result < 0 ? result : make(listener, options, gid, error);
}

void listener_close(struct listener *listener, struct lane *lane)
{
    if (listener->path && !listener->leaves_file)
        unlink(listener->path);
    listener->path = NULL;
    lane_close(lane, fd_take(&listener->socket));
}
