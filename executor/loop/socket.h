/*
 * A unix socket whose peer is a stranger. The peer can attach descriptors to what it sends, and
 * discarding one is a close() that can wait for ever. From Linux 6.16 the kernel can be told to
 * refuse them; before that, they are closed on a lane.
 */
#pragma once

#include <sys/types.h>

#include "executor/loop/lane.h"

/* A listening socket passes this on to those that it accepts. */
void socket_refuse_fds(int socket);
/* Never waits. Returns the bytes read, or a negative errno. */
ssize_t socket_receive(struct lane *lane, int socket, void *data, size_t capacity);
/* Stop its watches first. A negative `socket` is harmless. */
void socket_close(struct lane *lane, int socket);
