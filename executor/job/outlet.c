#include "executor/job/outlet.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "lib/io.h"

#define READ_BYTES (256 * (size_t)KIB)
/* A read this large shows a flood, which moves in far fewer wake-ups through larger pipes. */
#define FLOOD_BYTES (32 * KIB)
#define LARGE_PIPE_BYTES ((int)MIB)
/* Pipe memory counts against a user's quota, past which all of its new pipes are tiny. */
#define MAX_ENLARGED 8
/* A terminal cannot tell how much it holds, but it is less than this. */
#define TERMINAL_BYTES (256 * (int)KIB)

static char scratch[READ_BYTES];
static int enlarged_count;

static void enlarge(struct outlet *outlet)
{
    if (outlet->enlarged || enlarged_count == MAX_ENLARGED)
        return;
    outlet->enlarged = true;
    enlarged_count++;
    fcntl(outlet->source.fd, F_SETPIPE_SZ, LARGE_PIPE_BYTES);
    if (outlet_is_relaying(outlet))
        setsockopt(outlet->relay.fd, SOL_SOCKET, SO_SNDBUF, &(int){LARGE_PIPE_BYTES}, sizeof(int));
}

static void close_source(struct outlet *outlet)
{
    enlarged_count -= outlet->enlarged;
    outlet->enlarged = false;
    fd_watch_close(&outlet->source);
}

static void close_relay(struct outlet *outlet)
{
    fd_watch_close(&outlet->relay);
    buffer_free(&outlet->backlog);
}

static void lose_reader(struct outlet *outlet)
{
    close_relay(outlet);
    if (!outlet->outlives_relay)
        close_source(outlet);
}

/* Returns how much the client took. If it has gone, the next advance() finds that out. */
static size_t send_some(const struct outlet *outlet, const char *data, size_t length)
{
    ssize_t sent = io_send(outlet->relay.fd, data, length, NULL, MSG_DONTWAIT);

    return (size_t)MAX(sent, 0);
}

static ssize_t take(struct outlet *outlet, size_t wanted)
{
    ssize_t got = read(outlet->source.fd, scratch, MIN(wanted, READ_BYTES));

    if (got <= 0)
        return got < 0 ? -errno : 0;
    if (got >= FLOOD_BYTES)
        enlarge(outlet);
    if (outlet_is_relaying(outlet)) {
        size_t sent = outlet->backlog.length ? 0 : send_some(outlet, scratch, (size_t)got);

        buffer_append(&outlet->backlog, scratch + sent, (size_t)got - sent);
    }
    outlet->events->data(outlet, scratch, (size_t)got);
    return got;
}

/* Sends what it can of the backlog, then waits on whichever side is to move next. */
static void advance(struct outlet *outlet)
{
    struct buffer *backlog = &outlet->backlog;

    if (backlog->length || backlog->failed) {
        ssize_t sent =
            io_send(outlet->relay.fd, backlog->data, backlog->length, NULL, MSG_DONTWAIT);

        if (backlog->failed || (sent < 0 && sent != -EAGAIN))
            lose_reader(outlet);
        buffer_drop_front(backlog, (size_t)MAX(sent, 0));
    }
    if (outlet->source.fd < 0 && !outlet_is_blocked(outlet))
        close_relay(outlet);
    fd_watch_set(&outlet->relay, outlet_is_blocked(outlet) ? POLLOUT : 0);
    fd_watch_set(&outlet->source,
                 outlet->source.fd >= 0 && !outlet_is_blocked(outlet) ? POLLIN : 0);
}

static void source_ready(struct fd_watch *watch, unsigned revents)
{
    struct outlet *outlet = CONTAINER_OF(watch, struct outlet, source);
    ssize_t got = take(outlet, READ_BYTES);

    (void)revents;
    if (got <= 0 && got != -EAGAIN)
        close_source(outlet);
    advance(outlet);
    if (outlet_is_blocked(outlet))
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

void outlet_init(struct outlet *outlet, struct loop *loop, const struct outlet_events *events)
{
    *outlet = (struct outlet){.events = events};
    fd_watch_init(&outlet->source, loop, -1, source_ready);
    fd_watch_init(&outlet->relay, loop, -1, relay_ready);
}

void outlet_start(struct outlet *outlet, int source, bool terminal)
{
    outlet->source.fd = source;
    outlet->terminal = terminal;
    fcntl(source, F_SETFL, O_NONBLOCK);
    advance(outlet);
}

int outlet_open_relay(struct outlet *outlet)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    io_refuse_fds(ends[1]);
    outlet->relay.fd = ends[1];
    return ends[0];
}

void outlet_finish(struct outlet *outlet)
{
    int left = TERMINAL_BYTES;

    /* Only what is there now: in a named sandbox, another job could hold the pipe and write on. */
    if (outlet->source.fd < 0 || (!outlet->terminal && ioctl(outlet->source.fd, FIONREAD, &left)))
        left = 0;
    while (left > 0) {
        ssize_t got = take(outlet, (size_t)left);

        left = got > 0 ? left - (int)got : 0;
    }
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

void outlet_free(struct outlet *outlet)
{
    close_source(outlet);
    close_relay(outlet);
}
