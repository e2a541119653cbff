/* Feeds a job's stdin, holding what the job has not taken yet, even from before it starts. */
#pragma once

#include "executor/loop/loop.h"
#include "lib/buffer.h"

struct inlet {
    void (*changed)(struct inlet *inlet); /* bytes were taken, or the job closed its stdin */
    struct fd_watch sink;
    struct buffer pending;
    size_t pending_sent;
    uint64_t accepted, taken;
    bool terminal;
    bool mid_line;
    bool ended;  /* nothing more is accepted */
    bool closed; /* nothing more will be taken */
};

void inlet_init(struct inlet *inlet, struct loop *loop, bool terminal,
                void (*changed)(struct inlet *inlet));
/* Takes over `sink`, a pipe or the master of a terminal. */
void inlet_start(struct inlet *inlet, int sink);
/* Fails with -EPIPE once input has ended, and -ENOBUFS if too much is waiting. */
int inlet_write(struct inlet *inlet, const char *data, size_t length, bool end);
void inlet_close(struct inlet *inlet);
