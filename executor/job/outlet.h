/*
 * Reads one of a job's output streams. With a relay, every byte also goes into a socket that the
 * client holds, and the job is read no faster than the client reads. The relay is a socket because,
 * unlike a pipe, its reader cannot make a write to it wait.
 */
#pragma once

#include "executor/loop/duct.h"
#include "executor/loop/writes.h"
#include "lib/buffer.h"

struct outlet;

struct outlet_events {
    void (*data)(struct outlet *outlet, const char *data, size_t length);
    /* It may have become blocked or free, or closed a side. Always the outlet's last act. */
    void (*changed)(struct outlet *outlet);
};

struct outlet {
    const struct outlet_events *events;
    struct lane *lane;
    struct duct *source; /* NULL before the start and after the end */
    enum {
        OUTLET_FLOWING,
        OUTLET_FINISHING, /* a read from before is still under way */
        OUTLET_LAST_READ,
    } stage;
    bool reading;
    struct write_watch writes; /* on the source, if the owner starts it; it stops with that */
    struct fd_watch relay;
    struct buffer backlog; /* read from the job, and not yet in the relay */
    struct buffer last;    /* the last read, if it came while there was a backlog */
    bool outlives_relay;   /* else the job gets SIGPIPE when the client closes its end */
    bool relay_enlarged;
};

void outlet_init(struct outlet *outlet, struct lane *lane, const struct outlet_events *events);
/* Takes over `source`, a pipe or the master of a terminal. */
void outlet_start(struct outlet *outlet, int source);
/* Returns the relay's read end, for the client. */
int outlet_open_relay(struct outlet *outlet);
/* Starts to take in what the job has written so far, after which it closes the source. */
void outlet_finish(struct outlet *outlet);
/* Closes the source at once. The relay drains by itself. */
void outlet_stop(struct outlet *outlet);
bool outlet_is_relaying(const struct outlet *outlet);
/* True while the client is behind. */
bool outlet_is_blocked(const struct outlet *outlet);
/* True if `data` has been told of all that the job has written so far. */
bool outlet_is_caught_up(const struct outlet *outlet);
size_t outlet_held_bytes(const struct outlet *outlet);
void outlet_free(struct outlet *outlet);
