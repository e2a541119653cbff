/* Bytes that wait to be sent, and descriptors that go with some of them. */
#pragma once

#include "executor/loop/lane.h"

struct outbox {
    struct lane *lane; /* on which descriptors are closed */
    struct buffer bytes;
    size_t sent;
    STAILQ_HEAD(, enclosure) enclosures;
    int64_t enclosure_count;
};

void outbox_init(struct outbox *outbox, struct lane *lane);
size_t outbox_waiting(const struct outbox *outbox);
/* Sends `fds`, which it takes over, with the byte at `offset` in `bytes`. */
void outbox_enclose(struct outbox *outbox, size_t offset, struct passed_fds *fds);
/* Sends what `fd` takes without waiting. Fails if the peer has gone. */
int outbox_flush(struct outbox *outbox, int fd, bool is_socket);
void outbox_free(struct outbox *outbox);
