/*
 * The daemon's link to the observer: starts it when asked, queues requests so that none blocks, and
 * replaces an observer that dies or falls silent.
 */
#pragma once

#include "executor/observer/protocol.h"
#include "lib/buffer.h"

struct link;

struct link_events {
    /* A new observer has started and knows of no watch. */
    void (*started)(struct link *link);
    void (*report)(struct link *link, const struct report_header *report);
};

struct link {
    const struct link_events *events;
    int cgroup_dir;
    enum sampler_choice choice;
    struct fd_watch channel;
    struct timer timer; /* the next start, or the next check for silence */
    struct buffer outbox;
    bool needed;
    unsigned silent_checks;
    unsigned failures; /* observers lost since the last sample */
};

void link_init(struct link *link, struct loop *loop, int cgroup_dir, enum sampler_choice choice,
               const struct link_events *events);
void link_close(struct link *link);

/* While it is needed, the observer is kept running and is expected to report. */
void link_set_needed(struct link *link, bool needed);
/* Dropped if no observer is running. */
void link_send(struct link *link, const struct observer_request *request);
/* True if observers keep failing. */
bool link_is_broken(const struct link *link);
