#include "executor/job/outlet.h"

#include <fcntl.h>
#include <sys/ioctl.h>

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
        fcntl(outlet->relay.fd, F_SETPIPE_SZ, LARGE_PIPE_BYTES);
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
    outlet->blocked = false;
}

static void lose_reader(struct outlet *outlet)
{
    close_relay(outlet);
    if (!outlet->outlives_relay)
        close_source(outlet);
}

static ssize_t take(struct outlet *outlet, size_t wanted, bool into_backlog)
{
    ssize_t got = read(outlet->source.fd, scratch, MIN(wanted, READ_BYTES));

    if (got <= 0)
        return got < 0 ? -errno : 0;
    if (got >= FLOOD_BYTES)
        enlarge(outlet);
    if (into_backlog)
        buffer_append(&outlet->backlog, scratch, (size_t)got);
    outlet->events->data(outlet, scratch, (size_t)got);
    return got;
}

/* Sends what it can of the backlog, then waits on whichever side is to move next. */
static void advance(struct outlet *outlet)
{
    if (outlet->backlog.length) {
        ssize_t sent = write(outlet->relay.fd, outlet->backlog.data, outlet->backlog.length);

        if (sent < 0 && errno != EAGAIN)
            lose_reader(outlet);
        buffer_drop_front(&outlet->backlog, (size_t)MAX(sent, 0));
        outlet->blocked = outlet->backlog.length > 0;
    }
    if (outlet->source.fd < 0 && outlet->backlog.length == 0)
        close_relay(outlet);
    fd_watch_set(&outlet->relay, outlet->blocked ? POLLOUT : 0);
    fd_watch_set(&outlet->source, outlet->source.fd >= 0 && !outlet->blocked ? POLLIN : 0);
}

static void source_ready(struct fd_watch *watch, unsigned revents)
{
    struct outlet *outlet = CONTAINER_OF(watch, struct outlet, source);
    bool copies = outlet_is_relaying(outlet) && outlet->terminal;
    ssize_t available = READ_BYTES;

    (void)revents;
    /* tee() shares the pages with the relay, so the one copy made is our own. */
    if (outlet_is_relaying(outlet) && !outlet->terminal)
        available = tee(watch->fd, outlet->relay.fd, READ_BYTES, SPLICE_F_NONBLOCK);
    if (available < 0 && errno == EAGAIN) {
        outlet->blocked = true;
    } else if (available < 0) {
        lose_reader(outlet);
    } else {
        ssize_t got = take(outlet, (size_t)available, copies);

        if (got <= 0 && got != -EAGAIN)
            close_source(outlet);
    }
    advance(outlet);
    if (outlet->blocked)
        outlet->events->changed(outlet);
}

static void relay_ready(struct fd_watch *watch, unsigned revents)
{
    struct outlet *outlet = CONTAINER_OF(watch, struct outlet, relay);

    (void)revents;
    outlet->blocked = false;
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

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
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
        ssize_t got = take(outlet, (size_t)left, outlet_is_relaying(outlet));

        left = got > 0 ? left - (int)got : 0;
    }
    close_source(outlet);
    advance(outlet);
}

bool outlet_is_relaying(const struct outlet *outlet)
{
    return outlet->relay.fd >= 0;
}

void outlet_free(struct outlet *outlet)
{
    close_source(outlet);
    close_relay(outlet);
}
