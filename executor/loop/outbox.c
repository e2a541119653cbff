#include "executor/loop/outbox.h"

#include <sys/socket.h>

#include "lib/alloc.h"

/* An empty outbox keeps a buffer up to this size for its next message. */
#define KEEP_BYTES (16 * KIB)
/* A peer that reads as fast as it is written to must not keep a flush going. */
#define FLUSH_BYTES ((size_t)MIB)

struct enclosure {
    STAILQ_ENTRY(enclosure) link;
    size_t offset;
    struct passed_fds fds;
};

void outbox_init(struct outbox *outbox, struct lane *lane)
{
    *outbox = (struct outbox){.lane = lane};
    STAILQ_INIT(&outbox->enclosures);
}

size_t outbox_waiting(const struct outbox *outbox)
{
    return outbox->bytes.length - outbox->sent;
}

void outbox_enclose(struct outbox *outbox, size_t offset, struct passed_fds *fds)
{
    struct enclosure *enclosure = xcalloc(1, sizeof(*enclosure));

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
    lane_close_all(outbox->lane, &enclosure->fds);
    free(enclosure);
}

/* One sendmsg() or write(), which stops short of the next enclosure. */
static ssize_t send_some(struct outbox *outbox, int fd, bool is_socket)
{
    struct enclosure *first = STAILQ_FIRST(&outbox->enclosures);
    struct enclosure *due = first && first->offset == outbox->sent ? first : NULL;
    struct enclosure *next = due ? STAILQ_NEXT(due, link) : first;
    size_t length = MIN((next ? next->offset : outbox->bytes.length) - outbox->sent, FLUSH_BYTES);
    const char *data = outbox->bytes.data + outbox->sent;
    ssize_t sent = is_socket ? io_send(fd, data, length, due ? &due->fds : NULL, MSG_DONTWAIT)
                             : checked((int)write(fd, data, length));

    outbox->sent += (size_t)MAX(sent, 0);
    if (due && sent > 0)
        drop_first_enclosure(outbox);
    return sent;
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
    for (size_t done = 0; outbox_waiting(outbox) && done < FLUSH_BYTES;) {
        ssize_t sent = send_some(outbox, fd, is_socket);

        if (sent == -EAGAIN)
            break;
        if (sent <= 0)
            return sent < 0 ? (int)sent : -EIO;
        done += (size_t)sent;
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
