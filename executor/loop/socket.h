/*
 * A unix socket whose peer is not trusted. The peer can attach descriptors to what it sends, and
 * discarding one is a close() that can wait for ever. So none is ever received: from Linux 6.16 the
 * kernel refuses them, and before that they stay in the socket, which is then closed on a lane.
 */
#pragma once

#include <sys/types.h>

#include "executor/loop/lane.h"

/* Call it before the socket is read, and on the socket that listens. */
void socket_refuse_fds(int socket);
/* Never waits. Returns the bytes read, or a negative errno: -EPERM once it holds descriptors. */
ssize_t socket_receive(int socket, void *data, size_t capacity);
/* Stop its watches first. A negative `socket` is harmless. */
void socket_close(struct lane *lane, int socket);
