/* What waits to be sent to a client: bytes, descriptors that go with some, and inserts. */
#pragma once

#include <sys/queue.h>

#include "executor/loop/lane.h"
#include "lib/io.h"

/* About the most that is made for a client in one step. */
#define PIECE_BYTES (64 * (size_t)KIB)

/*
 * A part of a message that is made a piece at a time, as the client takes it. However large it is,
 * it then holds up nobody, and takes no memory while the client does not read.
 */
struct insert {
    /*
     * Appends the next piece. Returns 1 if more follow, or 0. If `bytes` is above PIECE_BYTES it
     * may return -EAGAIN, and must then call connection_resume() later.
     */
    int (*produce)(struct insert *insert, struct buffer *out);
    void (*release)(struct insert *insert); /* once, whether or not it was finished */
    size_t bytes;                           /* a rough idea of its size */
};

struct outbox {
    struct lane *lane; /* on which descriptors are closed */
    struct buffer bytes;
    size_t sent;
    STAILQ_HEAD(, enclosure) enclosures;
    int64_t handovers;   /* enclosures of descriptors */
    size_t promised;     /* by enclosed inserts */
    struct buffer piece; /* what is unsent of an insert's last piece */
    bool stalled;        /* the insert that is due had no piece ready */
};

void outbox_init(struct outbox *outbox, struct lane *lane);
/* Bytes to be sent, with those that inserts are yet to make. */
size_t outbox_waiting(const struct outbox *outbox);
/* Sends `fds`, which it takes over, with the byte at `offset` in `bytes`. */
void outbox_enclose(struct outbox *outbox, size_t offset, struct passed_fds *fds);
/* Takes over the insert, which goes at the present end of `bytes`. */
void outbox_insert(struct outbox *outbox, struct insert *insert);
/* Sends some of what waits. Fails if the client has gone, or a message could not be held. */
int outbox_flush(struct outbox *outbox, int fd, bool is_socket);
void outbox_free(struct outbox *outbox);
