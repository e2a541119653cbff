/* Feeds a job's stdin, holding what the job has not taken yet, even from before it starts. */
#pragma once

#include "executor/loop/duct.h"
#include "lib/buffer.h"

struct inlet {
    /* Bytes were taken, or it has closed. Always the inlet's last act. */
    void (*changed)(struct inlet *inlet);
    struct duct *sink; /* NULL before the start and after the end */
    enum {
        INLET_IDLE,
        INLET_WRITING,
        INLET_RESIZING,
    } doing;
    struct buffer pending;
    size_t pending_sent;
    uint64_t accepted, taken;
    struct winsize next_size; /* zero unless a resize waits */
    bool terminal;
    bool mid_line;
    bool ended;     /* nothing more is accepted */
    bool finishing; /* nothing more is written */
    bool closed;    /* nothing more will be taken */
};

void inlet_init(struct inlet *inlet, bool terminal, void (*changed)(struct inlet *inlet));
/* Takes over `sink`, a pipe or the master of a terminal. */
void inlet_start(struct inlet *inlet, struct lane *lane, int sink);
/* Fails with -EPIPE once input has ended, and -ENOBUFS if too much is waiting. */
int inlet_write(struct inlet *inlet, const char *data, size_t length, bool end);
/* Takes effect before any input that is written after it. */
void inlet_resize(struct inlet *inlet, struct winsize size);
/* Closes it, but first hears of a write that is under way, as the job may have taken that. */
void inlet_finish(struct inlet *inlet);
void inlet_close(struct inlet *inlet);
