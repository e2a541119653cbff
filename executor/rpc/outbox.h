/* Bytes waiting to be sent to a client, with the descriptors that go with some of them. */
#pragma once

#include <sys/queue.h>

#include "lib/io.h"

struct outbox {
    struct buffer bytes;
    size_t sent;
    STAILQ_HEAD(, enclosure) enclosures;
    int64_t enclosure_count;
};

void outbox_init(struct outbox *outbox);
size_t outbox_waiting(const struct outbox *outbox);
/* Sends `fds`, which it takes over, with the byte at `offset` in `bytes`. */
void outbox_enclose(struct outbox *outbox, size_t offset, struct passed_fds *fds);
/* Sends what `fd` will take now. Fails if the client has gone, or a message could not be held. */
int outbox_flush(struct outbox *outbox, int fd, bool is_socket);
void outbox_free(struct outbox *outbox);
