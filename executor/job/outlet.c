#include "executor/job/outlet.h"

#include <sys/socket.h>

#include "executor/loop/socket.h"
#include "lib/io.h"

#define LARGE_RELAY_BYTES ((int)MIB)

static void close_source(struct outlet *outlet)
{
    write_watch_stop(&outlet->writes);
    duct_close(outlet->source);
    outlet->source = NULL;
}

static void close_relay(struct outlet *outlet)
{
    fd_watch_set(&outlet->relay, 0);
    socket_close(outlet->lane, fd_take(&outlet->relay.fd));
    buffer_free(&outlet->backlog);
    buffer_free(&outlet->last);
}

static void lose_reader(struct outlet *outlet)
{
    close_relay(outlet);
    if (!outlet->outlives_relay && outlet->stage == OUTLET_FLOWING)
        close_source(outlet);
}

/* Returns how much the client took. If it has gone, the next advance() finds that out. */
static size_t relay(struct outlet *outlet, const struct buffer *bytes)
{
    ssize_t sent = 0;

    if (duct_is_flooded(outlet->source) && !outlet->relay_enlarged) {
        setsockopt(outlet->relay.fd, SOL_SOCKET, SO_SNDBUF, &(int){LARGE_RELAY_BYTES}, sizeof(int));
        outlet->relay_enlarged = true;
    }
    if (!outlet_is_blocked(outlet))
        sent = io_send(outlet->relay.fd, bytes->data, bytes->length, NULL, MSG_DONTWAIT);
    return (size_t)MAX(sent, 0);
}

/* The rest waits in the buffer that it was read into, so no shortage of memory can lose it. */
static void take_in(struct outlet *outlet, struct buffer *bytes)
{
    size_t sent = outlet_is_relaying(outlet) ? relay(outlet, bytes) : bytes->length;

    outlet->events->data(outlet, bytes->data, bytes->length);
    if (sent == bytes->length || !outlet_is_relaying(outlet))
        return;
    buffer_drop_front(bytes, sent);
    buffer_move(outlet_is_blocked(outlet) ? &outlet->last : &outlet->backlog, bytes);
}

static void send_backlog(struct outlet *outlet)
{
    struct buffer *backlog = &outlet->backlog;
    ssize_t sent = io_send(outlet->relay.fd, backlog->data, backlog->length, NULL, MSG_DONTWAIT);

    if (sent < 0 && sent != -EAGAIN)
        lose_reader(outlet);
    buffer_drop_front(backlog, (size_t)MAX(sent, 0));
    if (backlog->length == 0)
        buffer_move(backlog, &outlet->last);
}

/* The last read does not wait for a slow client, or the job's result would. */
static void read_next(struct outlet *outlet)
{
    if (outlet->stage == OUTLET_FINISHING) {
        outlet->stage = OUTLET_LAST_READ;
        outlet->reading = duct_drain(outlet->source);
    } else if (outlet->stage == OUTLET_FLOWING && !outlet_is_blocked(outlet)) {
        outlet->reading = true;
        duct_read(outlet->source);
    }
    if (outlet->stage == OUTLET_LAST_READ && !outlet->reading)
        close_source(outlet);
}

/* Sends what it can of the backlog, then waits on whichever side is to move next. */
static void advance(struct outlet *outlet)
{
    if (outlet_is_blocked(outlet))
        send_backlog(outlet);
    if (outlet->source && !outlet->reading)
        read_next(outlet);
    if (!outlet->source && !outlet_is_blocked(outlet))
        close_relay(outlet);
    fd_watch_set(&outlet->relay, outlet_is_blocked(outlet) ? POLLOUT : 0);
}

static void source_answered(void *owner, int result, struct buffer *bytes)
{
    struct outlet *outlet = owner;

    outlet->reading = false;
    if (result > 0)
        take_in(outlet, bytes);
    else if (result != -EAGAIN)
        close_source(outlet);
    advance(outlet);
    if (outlet_is_blocked(outlet) || !outlet->source)
        outlet->events->changed(outlet);
}

static void relay_ready(struct fd_watch *watch, unsigned revents)
{
    struct outlet *outlet = CONTAINER_OF(watch, struct outlet, relay);

    /* io_uring also reports a client that shuts its own sending side, and would do so for ever. */
    if (!(revents & POLLOUT))
        lose_reader(outlet);
    advance(outlet);
    outlet->events->changed(outlet);
}

void outlet_init(struct outlet *outlet, struct lane *lane, const struct outlet_events *events)
{
    *outlet = (struct outlet){.events = events, .lane = lane};
    fd_watch_init(&outlet->relay, lane->loop, -1, relay_ready);
}

void outlet_start(struct outlet *outlet, int source)
{
    outlet->source = duct_open(outlet->lane, source, source_answered, outlet);
    advance(outlet);
}

int outlet_open_relay(struct outlet *outlet)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    socket_refuse_fds(ends[1]);
    outlet->relay.fd = ends[1];
    return ends[0];
}

void outlet_finish(struct outlet *outlet)
{
    outlet->stage = OUTLET_FINISHING;
    if (outlet->source && duct_recall(outlet->source))
        outlet->reading = false;
    advance(outlet);
}

void outlet_stop(struct outlet *outlet)
{
    close_source(outlet);
    advance(outlet);
}

bool outlet_is_relaying(const struct outlet *outlet)
{
    return outlet->relay.fd >= 0;
}

bool outlet_is_blocked(const struct outlet *outlet)
{
    return outlet->backlog.length > 0;
}

bool outlet_is_caught_up(const struct outlet *outlet)
{
    return !outlet->source || duct_is_empty(outlet->source);
}

size_t outlet_held_bytes(const struct outlet *outlet)
{
    return outlet->backlog.capacity + outlet->last.capacity;
}

void outlet_free(struct outlet *outlet)
{
    close_source(outlet);
    close_relay(outlet);
}
