#include "executor/loop/socket.h"

#include <sys/socket.h>

#include "executor/loop/internal.h"
#include "lib/io.h"
#include "lib/units.h"

#ifndef SO_PASSPIDFD
#define SO_PASSPIDFD 76 /* Linux 6.5 */
#endif
#ifndef SO_PASSRIGHTS
#define SO_PASSRIGHTS 83 /* Linux 6.16 */
#endif
#define DRAIN_BYTES (16 * KIB)

void socket_refuse_fds(int socket)
{
    /* The last three would look like descriptors to socket_receive(). */
    static const int extras[] = {SO_PASSRIGHTS, SO_PASSCRED, SO_PASSSEC, SO_PASSPIDFD};

    for (size_t i = 0; i < ARRAY_LENGTH(extras); i++)
        setsockopt(socket, SOL_SOCKET, extras[i], &(int){0}, sizeof(int));
    /* Or a read would discard an out-of-band byte, with whatever is attached to it. */
    setsockopt(socket, SOL_SOCKET, SO_OOBINLINE, &(int){1}, sizeof(int));
}

ssize_t socket_receive(int socket, void *data, size_t capacity)
{
    struct msghdr message = {.msg_iov = &(struct iovec){data, capacity}, .msg_iovlen = 1};
    ssize_t got = recvmsg(socket, &message, MSG_DONTWAIT | MSG_PEEK);

    if (got >= 0 && (message.msg_flags & MSG_CTRUNC))
        return -EPERM;
    /* No more than was looked at, since descriptors may have arrived meanwhile. */
    if (got > 0)
        got = recv(socket, data, (size_t)got, MSG_DONTWAIT);
    return got < 0 ? -errno : got;
}

/* Shuts the socket, and throws away what it holds up to the first descriptor. */
static bool drain(int socket)
{
    char bytes[DRAIN_BYTES];
    ssize_t got;

    if (shutdown(socket, SHUT_RDWR) < 0)
        return true;
    do
        got = socket_receive(socket, bytes, sizeof(bytes));
    while (got > 0 || got == -ECONNRESET);
    return got == 0 || got == -EAGAIN;
}

/* A lane's sockets that hold descriptors: one is being closed, and the rest wait inside `next`. */
struct disposal {
    struct task task;
    int closing, next;
};

/*
 * Sends both into a new socket, which becomes `*next`. Closing ours cannot then be the last close.
 * The kernel counts the descriptors in them against their sender, which bounds how many pile up.
 */
static bool bundle(int *next, int socket)
{
    struct passed_fds both = {{socket, *next}, 2};
    int ends[2];
    bool sent;

    if (*next < 0) {
        *next = socket;
        return true;
    }
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    sent = io_send(ends[0], "", 1, &both, MSG_DONTWAIT) == 1;
    close(ends[0]);
    if (sent) {
        io_close_fds(&both);
        *next = ends[1];
    } else {
        close(ends[1]);
    }
    return sent;
}

static int dispose(struct task *task)
{
    return close(CONTAINER_OF(task, struct disposal, task)->closing);
}

static void disposed(struct task *task, int result)
{
    struct disposal *disposal = CONTAINER_OF(task, struct disposal, task);

    (void)result;
    disposal->closing = fd_take(&disposal->next);
    if (disposal->closing >= 0) {
        loop_submit_after_polls(task->lane, task);
    } else {
        task->lane->disposal = NULL;
        free(disposal);
    }
}

void socket_close(struct lane *lane, int socket)
{
    if (socket < 0 || drain(socket)) {
        fd_close(&socket);
    } else if (!lane->disposal) {
        lane->disposal = loop_allocate(sizeof(*lane->disposal));
        *lane->disposal = (struct disposal){{.work = dispose, .done = disposed}, socket, -1};
        loop_submit_after_polls(lane, &lane->disposal->task);
    } else if (!bundle(&lane->disposal->next, socket)) {
        lane_close(lane, socket);
    }
}
