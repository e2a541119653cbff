#include "executor/job/inlet.h"

#include <sys/ttydefaults.h>

#include "executor/bounds.h"

static void advance(struct inlet *inlet)
{
    size_t left = inlet->pending.length - inlet->pending_sent;

    if (!inlet->sink || inlet->doing != INLET_IDLE)
        return;
    if (inlet->finishing || (inlet->ended && left == 0)) {
        inlet_close(inlet);
    } else if (inlet->next_size.ws_row) {
        inlet->doing = INLET_RESIZING;
        duct_resize(inlet->sink, inlet->next_size);
        inlet->next_size = (struct winsize){0};
    } else if (left) {
        inlet->doing = INLET_WRITING;
        duct_write(inlet->sink, inlet->pending.data + inlet->pending_sent, left);
    }
}

/* So that something else can go before a write that waits for room. */
static void interrupt(struct inlet *inlet)
{
    if (inlet->sink && duct_recall(inlet->sink))
        inlet->doing = INLET_IDLE;
    advance(inlet);
}

static void sink_answered(void *owner, int result, struct buffer *bytes)
{
    struct inlet *inlet = owner;
    bool held_up = inlet->doing == INLET_WRITING && result == -EAGAIN;
    bool broken = inlet->doing == INLET_WRITING && result < 0 && result != -EAGAIN;

    (void)bytes;
    inlet->doing = INLET_IDLE;
    inlet->pending_sent += (size_t)MAX(result, 0);
    inlet->taken += (size_t)MAX(result, 0);
    if (inlet->pending_sent == inlet->pending.length) {
        buffer_free(&inlet->pending);
        inlet->pending_sent = 0;
    }
    if (broken)
        inlet_close(inlet);
    advance(inlet);
    /* A write that took nothing is no progress of the job's. */
    if (!held_up || inlet->closed)
        inlet->changed(inlet);
}

void inlet_init(struct inlet *inlet, bool terminal, void (*changed)(struct inlet *inlet))
{
    *inlet = (struct inlet){.changed = changed, .terminal = terminal};
}

void inlet_start(struct inlet *inlet, struct lane *lane, int sink)
{
    inlet->sink = duct_open(lane, sink, sink_answered, inlet);
    if (inlet->terminal)
        duct_set_terminal(inlet->sink);
    advance(inlet);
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
    advance(inlet);
    return 0;
}

void inlet_resize(struct inlet *inlet, struct winsize size)
{
    inlet->next_size = size;
    interrupt(inlet);
}

void inlet_finish(struct inlet *inlet)
{
    inlet->finishing = inlet->ended = true;
    interrupt(inlet);
}

void inlet_close(struct inlet *inlet)
{
    duct_close(inlet->sink);
    inlet->sink = NULL;
    buffer_free(&inlet->pending);
    inlet->pending_sent = 0;
    inlet->ended = inlet->closed = true;
}
