#include "executor/session/relay.h"

#include <sys/socket.h>

#include "executor/loop/socket.h"
#include "lib/alloc.h"

#define FLOOD_BYTES (64 * KIB)
#define LARGE_SOCKET_BYTES ((int)MIB)

struct relay {
    struct loop *loop;
    int socket;
    void (*changed)(void *owner); /* NULL once finished */
    void *owner;
    struct transfer transfer;
    struct buffer sending, waiting;
    size_t sent;
    bool lost, enlarged;
};

static void advance(struct relay *relay)
{
    if (relay->transfer.busy)
        return;
    if (relay->lost)
        buffer_free(&relay->waiting);
    if (relay->lost || relay->sent == relay->sending.length) {
        buffer_move(&relay->sending, &relay->waiting);
        relay->sent = 0;
    }
    if (relay->sending.length) {
        loop_send(relay->loop, &relay->transfer, relay->socket, relay->sending.data + relay->sent,
                  relay->sending.length - relay->sent);
    } else if (!relay->changed) {
        socket_close(loop_stray_lane(relay->loop), relay->socket);
        free(relay);
    }
}

static void sent(struct transfer *transfer, int result)
{
    struct relay *relay = CONTAINER_OF(transfer, struct relay, transfer);
    void (*changed)(void *owner) = relay->changed;
    void *owner = relay->owner;

    relay->sent += (size_t)MAX(result, 0);
    relay->lost = result < 0 && result != -EAGAIN && result != -EINTR && result != -ECANCELED;
    advance(relay);
    if (changed)
        changed(owner);
}

int relay_open(struct loop *loop, void (*changed)(void *owner), void *owner, struct relay **opened)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    socket_refuse_fds(ends[1]);
    *opened = xcalloc(1, sizeof(**opened));
    **opened = (struct relay){loop, ends[1], changed, owner, .transfer.done = sent};
    return ends[0];
}

void relay_send(struct relay *relay, const char *data, size_t length)
{
    ssize_t taken = 0;

    if (length >= FLOOD_BYTES && !relay->enlarged) {
        setsockopt(relay->socket, SOL_SOCKET, SO_SNDBUF, &(int){LARGE_SOCKET_BYTES}, sizeof(int));
        relay->enlarged = true;
    }
    /* What the socket takes at once needs no copy. The ring's send will meet any error again. */
    if (!relay->transfer.busy)
        taken = send(relay->socket, data, length, MSG_DONTWAIT | MSG_NOSIGNAL);
    taken = MAX(taken, 0);
    buffer_append(&relay->waiting, data + taken, length - (size_t)taken);
    advance(relay);
}

bool relay_is_blocked(const struct relay *relay)
{
    return relay && relay->waiting.length > 0;
}

bool relay_is_lost(const struct relay *relay)
{
    return relay && relay->lost;
}

void relay_finish(struct relay *relay)
{
    if (!relay)
        return;
    relay->changed = NULL;
    advance(relay);
}
