#include "executor/loop/socket.h"

#include <sys/socket.h>

#include "lib/units.h"
#include "lib/util.h"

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

/* Shuts the socket and empties it, unless it holds descriptors. */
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

void socket_close(struct lane *lane, int socket)
{
    if (socket < 0 || drain(socket))
        fd_close(&socket);
    else
        lane_close(lane, socket);
}
