#include "executor/rpc/outbox.h"

#include <sys/socket.h>

/* An empty outbox keeps a buffer up to this size for its next message. */
#define KEEP_BYTES (16 * KIB)
/* A client that reads as fast as it is written to must not keep a flush going. */
#define FLUSH_BYTES (4 * PIECE_BYTES)

/* Descriptors or an insert, and its place in the bytes. */
struct enclosure {
    STAILQ_ENTRY(enclosure) link;
    size_t offset;
    struct passed_fds fds;
    struct insert *insert;
};

void outbox_init(struct outbox *outbox, struct lane *lane)
{
    *outbox = (struct outbox){.lane = lane};
    STAILQ_INIT(&outbox->enclosures);
}

size_t outbox_waiting(const struct outbox *outbox)
{
    return outbox->bytes.length - outbox->sent + outbox->promised + outbox->piece.length;
}

static void release(struct outbox *outbox, struct enclosure *enclosure)
{
    for (size_t i = 0; i < enclosure->fds.count; i++)
        lane_close(outbox->lane, enclosure->fds.fds[i]);
    if (enclosure->insert)
        enclosure->insert->release(enclosure->insert);
}

static void enclose(struct outbox *outbox, struct enclosure contents)
{
    struct enclosure *enclosure = malloc(sizeof(*enclosure));

    if (!enclosure) {
        outbox->bytes.failed = true;
        release(outbox, &contents);
        return;
    }
    *enclosure = contents;
    STAILQ_INSERT_TAIL(&outbox->enclosures, enclosure, link);
    if (enclosure->insert)
        outbox->promised += enclosure->insert->bytes;
    else
        outbox->handovers++;
}

static void drop_first_enclosure(struct outbox *outbox)
{
    struct enclosure *enclosure = STAILQ_FIRST(&outbox->enclosures);

    STAILQ_REMOVE_HEAD(&outbox->enclosures, link);
    if (enclosure->insert)
        outbox->promised -= enclosure->insert->bytes;
    else
        outbox->handovers--;
    release(outbox, enclosure);
    free(enclosure);
}

void outbox_enclose(struct outbox *outbox, size_t offset, struct passed_fds *fds)
{
    enclose(outbox, (struct enclosure){.offset = offset, .fds = *fds});
    fds->count = 0;
}

void outbox_insert(struct outbox *outbox, struct insert *insert)
{
    if (outbox_waiting(outbox) + insert->bytes > PIECE_BYTES) {
        enclose(outbox, (struct enclosure){.offset = outbox->bytes.length, .insert = insert});
        return;
    }
    while (insert->produce(insert, &outbox->bytes) > 0)
        continue;
    insert->release(insert);
}

static ssize_t transmit(int fd, bool is_socket, const char *data, size_t length,
                        const struct passed_fds *fds)
{
    ssize_t sent;

    length = MIN(length, FLUSH_BYTES);
    if (is_socket)
        return io_send(fd, data, length, fds, MSG_DONTWAIT);
    sent = write(fd, data, length);
    return sent < 0 ? -errno : sent;
}

static ssize_t send_piece(struct outbox *outbox, int fd, bool is_socket)
{
    ssize_t sent = transmit(fd, is_socket, outbox->piece.data, outbox->piece.length, NULL);

    buffer_drop_front(&outbox->piece, (size_t)MAX(sent, 0));
    return sent;
}

/* One send, which stops short of the next enclosure. */
static ssize_t send_bytes(struct outbox *outbox, int fd, bool is_socket)
{
    struct enclosure *first = STAILQ_FIRST(&outbox->enclosures);
    struct enclosure *due = first && first->offset == outbox->sent ? first : NULL;
    struct enclosure *next = due ? STAILQ_NEXT(due, link) : first;
    size_t end = next ? next->offset : outbox->bytes.length;
    ssize_t sent = transmit(fd, is_socket, outbox->bytes.data + outbox->sent, end - outbox->sent,
                            due ? &due->fds : NULL);

    outbox->sent += (size_t)MAX(sent, 0);
    if (due && sent > 0)
        drop_first_enclosure(outbox);
    return sent;
}

/* A piece may be empty, so it counts as a whole one towards the end of the flush. */
static ssize_t make_piece(struct outbox *outbox, struct insert *insert)
{
    int result = insert->produce(insert, &outbox->piece);

    outbox->stalled = result == -EAGAIN;
    if (result == 0)
        drop_first_enclosure(outbox);
    return outbox->piece.failed ? -ENOMEM : result < 0 ? result : (ssize_t)PIECE_BYTES;
}

/* Returns how much work that was, in bytes. */
static ssize_t step(struct outbox *outbox, int fd, bool is_socket)
{
    const struct enclosure *first = STAILQ_FIRST(&outbox->enclosures);

    if (outbox->piece.length)
        return send_piece(outbox, fd, is_socket);
    if (first && first->insert && first->offset == outbox->sent)
        return make_piece(outbox, first->insert);
    return send_bytes(outbox, fd, is_socket);
}

/* Moves what waits to the front only once that is the smaller part, so the cost stays linear. */
static void compact(struct outbox *outbox)
{
    struct enclosure *enclosure;

    if (outbox->piece.length == 0 && outbox->promised == 0)
        buffer_free(&outbox->piece);
    if (outbox->sent < outbox->bytes.length - outbox->sent)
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
    for (size_t done = 0; outbox_waiting(outbox) && done < FLUSH_BYTES;) {
        ssize_t work = step(outbox, fd, is_socket);

        if (work == -EAGAIN)
            break;
        if (work <= 0)
            return work < 0 ? (int)work : -EIO;
        done += (size_t)work;
    }
    compact(outbox);
    return 0;
}

void outbox_free(struct outbox *outbox)
{
    while (!STAILQ_EMPTY(&outbox->enclosures))
        drop_first_enclosure(outbox);
    buffer_free(&outbox->bytes);
    buffer_free(&outbox->piece);
    outbox->sent = 0;
}
