#include "executor/loop/socket.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "lib/util.h"

#ifndef SO_PASSRIGHTS
#define SO_PASSRIGHTS 83 /* Linux 6.16 */
#endif
/* The kernel's SCM_MAX_FD. Any that did not fit would be closed inside recvmsg(). */
#define MAX_ATTACHED_FDS 253

void socket_refuse_fds(int socket)
{
    setsockopt(socket, SOL_SOCKET, SO_PASSRIGHTS, &(int){0}, sizeof(int));
}

static bool refuses_fds(int socket)
{
    int passes = 1;

    getsockopt(socket, SOL_SOCKET, SO_PASSRIGHTS, &passes, &(socklen_t){sizeof(passes)});
    return !passes;
}

static void discard_attached(struct lane *lane, struct msghdr *message)
{
    for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part; part = CMSG_NXTHDR(message, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
            int fd;

            memcpy(&fd, CMSG_DATA(part) + at, sizeof(fd));
            lane_close(lane, fd);
        }
    }
}

ssize_t socket_receive(struct lane *lane, int socket, void *data, size_t capacity)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(MAX_ATTACHED_FDS * sizeof(int))];
    struct msghdr message = {
        .msg_iov = &(struct iovec){data, capacity},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof(control),
    };
    ssize_t got = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    if (got < 0)
        return -errno;
    discard_attached(lane, &message);
    /* A peer whose descriptors cannot be closed gets to send no more. */
    return message.msg_controllen && lane_is_stuck(lane) ? -ENOBUFS : got;
}

/* Descriptors travel with bytes, so a socket that holds no bytes, and can get none, is safe. */
static bool may_hold_fds(int socket)
{
    int unread = 1;

    if (refuses_fds(socket) || shutdown(socket, SHUT_RDWR) < 0)
        return false;
    ioctl(socket, FIONREAD, &unread);
    return unread > 0;
}

void socket_close(struct lane *lane, int socket)
{
    if (socket >= 0 && may_hold_fds(socket))
        lane_close(lane, socket);
    else
        fd_close(&socket);
}
