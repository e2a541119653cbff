#include "executor/sandbox/channel.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "executor/loop/socket.h"
#include "lib/alloc.h"

/* How many messages one peer gets before the loop's other work has its turn. */
#define MESSAGES_PER_TURN 16

struct queued_message {
    STAILQ_ENTRY(queued_message) link;
    struct message message;
    char body[];
};

static void drop_first(struct channel *channel)
{
    struct queued_message *first = STAILQ_FIRST(&channel->queue);

    STAILQ_REMOVE_HEAD(&channel->queue, link);
    io_close_fds(&first->message.fds);
    free(first);
}

static void drop_queue(struct channel *channel)
{
    while (!STAILQ_EMPTY(&channel->queue))
        drop_first(channel);
}

static void flush(struct channel *channel)
{
    while (!STAILQ_EMPTY(&channel->queue)) {
        int result =
            wire_send(channel->watch.fd, &STAILQ_FIRST(&channel->queue)->message, MSG_DONTWAIT);

        if (result == -EAGAIN)
            return;
        /* Skipping a message would leave the two ends disagreeing, so shut the socket down. */
        if (result < 0)
            channel_finish(channel);
        else
            drop_first(channel);
    }
    fd_watch_set(&channel->watch, POLLIN);
}

static void on_ready(struct fd_watch *watch, unsigned revents)
{
    struct channel *channel = CONTAINER_OF(watch, struct channel, watch);
    struct message message;
    struct inbox inbox;

    if (revents & POLLOUT)
        flush(channel);
    for (int i = 0; i < MESSAGES_PER_TURN; i++) {
        int result = wire_receive(watch->fd, &inbox, NULL, &message, MSG_DONTWAIT);

        if (result == -EAGAIN)
            return;
        /* Wait for end-of-file: until then the init runs, and may yet make a cgroup. */
        if (result == -EBADMSG) {
            channel_finish(channel);
            continue;
        }
        if (result <= 0) {
            channel_close(channel);
            channel->closed(channel);
            return;
        }
        channel->received(channel, &message);
        /* These may be a job's pipes, and closing one waits for whoever holds its lock. */
        for (size_t fd = 0; fd < message.fds.count; fd++)
            lane_close(loop_stray_lane(watch->loop), message.fds.fds[fd]);
    }
}

void channel_open(struct channel *channel, struct loop *loop, int fd)
{
    STAILQ_INIT(&channel->queue);
    fd_watch_init(&channel->watch, loop, fd, on_ready);
    if (fd >= 0)
        fd_watch_set(&channel->watch, POLLIN);
}

bool channel_is_open(const struct channel *channel)
{
    return channel->watch.fd >= 0;
}

bool channel_is_behind(const struct channel *channel)
{
    return !STAILQ_EMPTY(&channel->queue);
}

static int enqueue(struct channel *channel, const struct message *message)
{
    struct queued_message *queued = xcalloc(1, sizeof(*queued) + message->length);

    queued->message = *message;
    queued->message.body = queued->body;
    if (message->length > 0)
        memcpy(queued->body, message->body, message->length);
    struct passed_fds *copies = &queued->message.fds;
    for (copies->count = 0; copies->count < message->fds.count; copies->count++) {
        copies->fds[copies->count] = fcntl(message->fds.fds[copies->count], F_DUPFD_CLOEXEC, 0);
        if (copies->fds[copies->count] < 0) {
            io_close_fds(copies);
            free(queued);
            return -EMFILE;
        }
    }
    STAILQ_INSERT_TAIL(&channel->queue, queued, link);
    fd_watch_set(&channel->watch, POLLIN | POLLOUT);
    return 0;
}

int channel_send(struct channel *channel, const struct message *message)
{
    int result = -EAGAIN;

    if (!channel_is_open(channel))
        return -EPIPE;
    if (!channel_is_behind(channel))
        result = wire_send(channel->watch.fd, message, MSG_DONTWAIT);
    if (result == -EAGAIN)
        return enqueue(channel, message);
    return result == -ECONNRESET ? -EPIPE : result;
}

void channel_finish(struct channel *channel)
{
    drop_queue(channel);
    if (channel_is_open(channel))
        shutdown(channel->watch.fd, SHUT_WR);
}

void channel_close(struct channel *channel)
{
    drop_queue(channel);
    fd_watch_set(&channel->watch, 0);
    socket_close(loop_stray_lane(channel->watch.loop), fd_take(&channel->watch.fd));
}
