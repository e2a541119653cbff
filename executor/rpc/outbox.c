#include "executor/rpc/outbox.h"

#include <sys/socket.h>

/* An empty outbox keeps a buffer up to this size for its next message. */
#define KEEP_BYTES (16 * KIB)

struct enclosure {
    STAILQ_ENTRY(enclosure) link;
    size_t offset;
    struct passed_fds fds;
};

void outbox_init(struct outbox *outbox)
{
    *outbox = (struct outbox){0};
    STAILQ_INIT(&outbox->enclosures);
}

size_t outbox_waiting(const struct outbox *outbox)
{
    return outbox->bytes.length - outbox->sent;
}

void outbox_enclose(struct outbox *outbox, size_t offset, struct passed_fds *fds)
{
    struct enclosure *enclosure = malloc(sizeof(*enclosure));

    if (!enclosure) {
        outbox->bytes.failed = true;
        io_close_fds(fds);
        return;
    }
    *enclosure = (struct enclosure){.offset = offset, .fds = *fds};
    fds->count = 0;
    STAILQ_INSERT_TAIL(&outbox->enclosures, enclosure, link);
    outbox->enclosure_count++;
}

static void drop_first_enclosure(struct outbox *outbox)
{
    struct enclosure *enclosure = STAILQ_FIRST(&outbox->enclosures);

    STAILQ_REMOVE_HEAD(&outbox->enclosures, link);
    outbox->enclosure_count--;
    io_close_fds(&enclosure->fds);
    free(enclosure);
}

/* One send, which stops short of the next byte that has descriptors of its own. */
static ssize_t send_some(struct outbox *outbox, int socket)
{
    struct enclosure *first = STAILQ_FIRST(&outbox->enclosures);
    struct enclosure *due = first && first->offset == outbox->sent ? first : NULL;
    struct enclosure *next = due ? STAILQ_NEXT(due, link) : first;
    size_t end = next ? next->offset : outbox->bytes.length;
    ssize_t sent = io_send(socket, outbox->bytes.data + outbox->sent, end - outbox->sent,
                           due ? &due->fds : NULL, MSG_DONTWAIT);

    if (due && sent > 0)
        drop_first_enclosure(outbox);
    return sent;
}

static ssize_t write_some(const struct outbox *outbox, int fd)
{
    ssize_t sent = write(fd, outbox->bytes.data + outbox->sent, outbox_waiting(outbox));

    return sent < 0 ? -errno : sent;
}

/* Moves what waits to the front only once that is the smaller part, so the cost stays linear. */
static void compact(struct outbox *outbox)
{
    struct enclosure *enclosure;

    if (outbox->sent < outbox_waiting(outbox))
        return;
    buffer_drop_front(&outbox->bytes, outbox->sent);
    STAILQ_FOREACH (enclosure, &outbox->enclosures, link)
        enclosure->offset -= outbox->sent;
    outbox->sent = 0;
    if (outbox->bytes.length == 0 && outbox->bytes.capacity > KEEP_BYTES)
        buffer_free(&outbox->bytes);
}

int outbox_flush(struct outbox *outbox, int fd, bool is_socket)
{
    if (outbox->bytes.failed)
        return -ENOMEM;
    while (outbox_waiting(outbox)) {
        ssize_t sent = is_socket ? send_some(outbox, fd) : write_some(outbox, fd);

        if (sent == -EAGAIN)
            break;
        if (sent <= 0)
            return sent < 0 ? (int)sent : -EIO;
        outbox->sent += (size_t)sent;
    }
    compact(outbox);
    return 0;
}

void outbox_free(struct outbox *outbox)
{
    while (!STAILQ_EMPTY(&outbox->enclosures))
        drop_first_enclosure(outbox);
    buffer_free(&outbox->bytes);
    outbox->sent = 0;
}
