/* One end of the stream socket between the monitor and a session. Nothing here blocks. */
#pragma once

#include "executor/loop/loop.h"
#include "executor/loop/outbox.h"
#include "lib/fields.h"

/* It comes before each message's body. Both ends are one build, so it travels as it lies. */
struct frame {
    uint32_t type;
    uint32_t tag;        /* chosen by the session for a request, and repeated in the reply */
    uint32_t connection; /* the client's, as the monitor numbered it */
    uint32_t length;
    uint32_t fd_count;
};

struct link {
    /*
     * `body` lasts until this returns, and so do the descriptors that it leaves in `fds`. There
     * are none if the process had no room for them. False has the link closed as lost; it must not
     * close the link itself.
     */
    bool (*received)(struct link *link, const struct frame *frame, struct bytes body,
                     struct passed_fds *fds);
    void (*lost)(struct link *link, const char *why); /* it has been closed */
    /* Take no descriptor and no oversized message, and stop reading while the peer does not. */
    bool distrusts;

    struct fd_watch watch;
    struct timer flush, resume;
    struct outbox outbox;
    struct buffer inbox;
    struct buffer fds; /* a struct passed_fds for each frame in the inbox that has some */
};

/* Takes over `socket`. The first three members are the owner's to set. */
void link_open(struct link *link, struct lane *lane, int socket);
bool link_is_open(const struct link *link);
/* Sends at the end of the loop's turn. Takes over `fds`, which may be NULL. */
void link_send(struct link *link, struct frame frame, const void *body, size_t length,
               struct passed_fds *fds);
/* Sends now, as far as there is room. */
void link_flush(struct link *link);
void link_close(struct link *link);
