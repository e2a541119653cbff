/*
 * Reads one of a job's output streams. With a relay, every byte also goes into a socket that the
 * client holds, and the job is read no faster than the client reads. A pipe would not do: its
 * reader can sleep in splice() with the pipe's lock held, and so stop the daemon in its next write.
 */
#pragma once

#include "executor/loop/loop.h"
#include "lib/buffer.h"

struct outlet;

struct outlet_events {
    void (*data)(struct outlet *outlet, const char *data, size_t length);
    /* It has become blocked or free, or the last relayed byte has gone. Always the outlet's last
     * act. */
    void (*changed)(struct outlet *outlet);
};

struct outlet {
    const struct outlet_events *events;
    struct fd_watch source, relay;
    struct buffer backlog; /* read from the job, and not yet in the relay */
    bool terminal;
    bool outlives_relay; /* else the job gets SIGPIPE when the client closes its end */
    bool enlarged;
};

void outlet_init(struct outlet *outlet, struct loop *loop, const struct outlet_events *events);
/* Takes over `source`, a pipe or the master of a terminal. */
void outlet_start(struct outlet *outlet, int source, bool terminal);
/* Returns the relay's read end, for the client. */
int outlet_open_relay(struct outlet *outlet);
/* Takes in what the job has written so far, and closes the source. The relay drains by itself. */
void outlet_finish(struct outlet *outlet);
bool outlet_is_relaying(const struct outlet *outlet);
/* True while the client is behind. */
bool outlet_is_blocked(const struct outlet *outlet);
void outlet_free(struct outlet *outlet);
