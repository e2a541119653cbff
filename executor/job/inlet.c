#include "executor/job/inlet.h"

#include <fcntl.h>
#include <sys/ttydefaults.h>

#include "executor/bounds.h"

static void wait_for_room(struct inlet *inlet)
{
    bool has_work = inlet->pending.length || inlet->ended;

    fd_watch_set(&inlet->sink, inlet->sink.fd >= 0 && has_work ? POLLOUT : 0);
}

static void sink_ready(struct fd_watch *watch, unsigned revents)
{
    struct inlet *inlet = CONTAINER_OF(watch, struct inlet, sink);
    size_t left = inlet->pending.length - inlet->pending_sent;
    ssize_t sent = left ? write(watch->fd, inlet->pending.data + inlet->pending_sent, left) : 0;
    bool broken = sent < 0 && (errno != EAGAIN || (revents & (POLLHUP | POLLERR)));

    inlet->pending_sent += (size_t)MAX(sent, 0);
    inlet->taken += (size_t)MAX(sent, 0);
    if (inlet->pending_sent == inlet->pending.length) {
        buffer_free(&inlet->pending);
        inlet->pending_sent = 0;
    }
    if (broken || (inlet->ended && inlet->pending.length == 0))
        inlet_close(inlet);
    wait_for_room(inlet);
    inlet->changed(inlet);
}

void inlet_init(struct inlet *inlet, struct loop *loop, bool terminal,
                void (*changed)(struct inlet *inlet))
{
    *inlet = (struct inlet){.changed = changed, .terminal = terminal};
    fd_watch_init(&inlet->sink, loop, -1, sink_ready);
}

void inlet_start(struct inlet *inlet, int sink)
{
    inlet->sink.fd = sink;
    fcntl(sink, F_SETFL, O_NONBLOCK);
    wait_for_room(inlet);
}

int inlet_write(struct inlet *inlet, const char *data, size_t length, bool end)
{
    static const char end_keys[] = {CEOF, CEOF};

    if (inlet->ended)
        return -EPIPE;
    buffer_drop_front(&inlet->pending, inlet->pending_sent);
    inlet->pending_sent = 0;
    if (inlet->pending.length + length > MAX_UNREAD_INPUT_BYTES)
        return -ENOBUFS;
    if (!buffer_reserve(&inlet->pending, length + sizeof(end_keys))) {
        inlet->pending.failed = false;
        return -ENOMEM;
    }
    inlet->accepted -= inlet->pending.length;
    buffer_append(&inlet->pending, data, length);
    if (length)
        inlet->mid_line = data[length - 1] != '\n' && data[length - 1] != '\r';
    /* A terminal stays open: Ctrl-D ends one read, after another has sent off a started line. */
    if (end && inlet->terminal) {
        buffer_append(&inlet->pending, end_keys, inlet->mid_line ? 2 : 1);
        inlet->mid_line = false;
    }
    inlet->accepted += inlet->pending.length;
    inlet->ended = end && !inlet->terminal;
    wait_for_room(inlet);
    return 0;
}

void inlet_close(struct inlet *inlet)
{
    fd_watch_close(&inlet->sink);
    buffer_free(&inlet->pending);
    inlet->pending_sent = 0;
    inlet->ended = inlet->closed = true;
}
