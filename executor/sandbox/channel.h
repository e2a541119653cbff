/* The daemon's end of a socket to the launcher or an init. Sending never blocks. */
#pragma once

#include <sys/queue.h>

#include "executor/sandbox/wire.h"

struct channel {
    struct fd_watch watch;
    STAILQ_HEAD(, queued_message) queue;
    /* Takes the descriptors that it wants out of the message. It must not close the channel. */
    void (*received)(struct channel *channel, struct message *message);
    /* The peer is gone, and the channel has been closed. */
    void (*closed)(struct channel *channel);
};

/* Takes `fd`; with -1 it starts out closed. The callbacks are set by the owner. */
void channel_open(struct channel *channel, struct loop *loop, int fd);
bool channel_is_open(const struct channel *channel);
/* True while messages wait for the peer to make room. */
bool channel_is_behind(const struct channel *channel);
/* Sends now or later. The descriptors stay the caller's. */
int channel_send(struct channel *channel, const struct message *message);
/* Drops what is unsent and gives the peer end-of-file. Its messages still arrive. */
void channel_finish(struct channel *channel);
void channel_close(struct channel *channel);
