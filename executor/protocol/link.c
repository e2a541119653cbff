#include "executor/protocol/link.h"

#include <string.h>
#include <sys/socket.h>

#include "executor/bounds.h"
#include "executor/loop/socket.h"

#define READ_BYTES (64 * KIB)
/* What the longest request comes to, with a length before each of its values. */
#define MAX_MESSAGE_BYTES (MAX_REQUEST_BYTES + 16 * (int64_t)MAX_REQUEST_VALUES)
#define MAX_UNSENT_BYTES (4 * MIB)
/* After this long on one peer's messages, the loop's other work has its turn. */
#define TURN_US 1000
/* A peer whose message took longer than this then waits as long again. */
#define COSTLY_US 20000
/* Descriptors in flight are limited for a whole uid, and no event says when there is room again. */
#define IN_FLIGHT_RETRY_MS 10

bool link_is_open(const struct link *link)
{
    return link->outbox.lane && link->watch.fd >= 0;
}

static bool is_paused(const struct link *link)
{
    return link->distrusts && outbox_waiting(&link->outbox) > MAX_UNSENT_BYTES;
}

static void watch_socket(struct link *link)
{
    fd_watch_set(&link->watch,
                 (is_paused(link) || link->resume.armed ? 0 : POLLIN) |
                     (outbox_waiting(&link->outbox) && !link->flush.armed ? POLLOUT : 0));
}

static struct passed_fds take_fds(struct link *link)
{
    struct passed_fds fds = {0};

    if (link->fds.length)
        memcpy(&fds, link->fds.data, sizeof(fds));
    buffer_drop_front(&link->fds, sizeof(fds));
    return fds;
}

void link_close(struct link *link)
{
    if (!link_is_open(link))
        return;
    timer_stop(&link->flush);
    timer_stop(&link->resume);
    fd_watch_set(&link->watch, 0);
    socket_close(link->outbox.lane, fd_take(&link->watch.fd));
    outbox_free(&link->outbox);
    while (link->fds.length) {
        struct passed_fds fds = take_fds(link);

        lane_close_all(link->outbox.lane, &fds);
    }
    buffer_free(&link->inbox);
    buffer_free(&link->fds);
}

static void lose(struct link *link, const char *why)
{
    link_close(link);
    link->lost(link, why);
}

/* recvmsg() stops after the bytes that came with descriptors, so it gives one set at most. */
static ssize_t receive(struct link *link)
{
    static char chunk[READ_BYTES]; /* on the stack, each of its pages would be probed */
    struct passed_fds fds = {0};
    bool truncated = false;
    ssize_t got = link->distrusts
                      ? socket_receive(link->watch.fd, chunk, sizeof(chunk))
                      : io_receive_some(link->watch.fd, chunk, sizeof(chunk), &fds, &truncated);

    if (fds.count || truncated)
        buffer_append(&link->fds, &fds, sizeof(fds));
    buffer_append(&link->inbox, chunk, (size_t)MAX(got, 0));
    return got;
}

static void deliver(struct link *link)
{
    int64_t until_us = clock_now_us() + TURN_US, overrun_us;
    size_t at = 0;

    for (struct frame frame; link->inbox.length - at >= sizeof(frame) && !is_paused(link);) {
        struct passed_fds fds = {0};
        bool accepted;

        memcpy(&frame, link->inbox.data + at, sizeof(frame));
        if (link->distrusts && (frame.length > MAX_MESSAGE_BYTES || frame.fd_count)) {
            lose(link, "it sent a malformed message");
            return;
        }
        if (link->inbox.length - at - sizeof(frame) < frame.length)
            break;
        if (clock_now_us() > until_us && at > 0) {
            timer_set(&link->resume, 0);
            break;
        }
        if (frame.fd_count)
            fds = take_fds(link);
        at += sizeof(frame);
        accepted =
            link->received(link, &frame, (struct bytes){link->inbox.data + at, frame.length}, &fds);
        at += frame.length;
        lane_close_all(link->outbox.lane, &fds);
        if (!accepted) {
            lose(link, "it sent a malformed message");
            return;
        }
    }
    buffer_drop_front(&link->inbox, at);
    if (link->inbox.length == 0 && link->inbox.capacity > READ_BYTES)
        buffer_free(&link->inbox);
    overrun_us = clock_now_us() - until_us;
    if (link->distrusts && overrun_us > COSTLY_US)
        timer_set(&link->resume, clock_now_ms() + overrun_us / 1000);
    watch_socket(link);
}

static void resume(struct timer *timer)
{
    deliver(CONTAINER_OF(timer, struct link, resume));
}

void link_flush(struct link *link)
{
    bool was_paused = is_paused(link);

    if (!link_is_open(link))
        return;
    timer_stop(&link->flush);
    int result = outbox_flush(&link->outbox, link->watch.fd, true);

    if (result == -ETOOMANYREFS) {
        timer_set(&link->flush, clock_now_ms() + IN_FLIGHT_RETRY_MS);
    } else if (result < 0) {
        /* What the peer sent before is still read, and then the end of file reports the loss. */
        shutdown(link->watch.fd, SHUT_RDWR);
        outbox_free(&link->outbox);
    }
    if (was_paused && !is_paused(link) && !link->resume.armed)
        timer_set(&link->resume, 0);
    watch_socket(link);
}

static void flush_due(struct timer *timer)
{
    link_flush(CONTAINER_OF(timer, struct link, flush));
}

static void socket_ready(struct fd_watch *watch, unsigned revents)
{
    struct link *link = CONTAINER_OF(watch, struct link, watch);
    ssize_t got;

    if (outbox_waiting(&link->outbox))
        link_flush(link);
    if (!(revents & ~POLLOUT) || link->resume.armed)
        return;
    /* io_uring reports a peer's shutdown() whatever was asked for, and would do so for ever. */
    got = is_paused(link) && (revents & POLLRDHUP) ? 0 : receive(link);
    if (got > 0)
        deliver(link);
    else if (got != -EAGAIN)
        lose(link, got == -EPERM ? "it sent descriptors" : "it has died");
}

void link_open(struct link *link, struct lane *lane, int socket)
{
    if (link->distrusts)
        socket_refuse_fds(socket);
    outbox_init(&link->outbox, lane);
    timer_init(&link->flush, lane->loop, flush_due);
    timer_init(&link->resume, lane->loop, resume);
    fd_watch_init(&link->watch, lane->loop, socket, socket_ready);
    watch_socket(link);
}

void link_send(struct link *link, struct frame frame, const void *body, size_t length,
               struct passed_fds *fds)
{
    if (!link_is_open(link)) {
        if (fds)
            io_close_fds(fds);
        return;
    }
    frame.length = (uint32_t)length;
    frame.fd_count = fds ? (uint32_t)fds->count : 0;
    if (frame.fd_count)
        outbox_enclose(&link->outbox, link->outbox.bytes.length, fds);
    buffer_append(&link->outbox.bytes, &frame, sizeof(frame));
    buffer_append(&link->outbox.bytes, body, length);
    timer_set(&link->flush, 0);
}
