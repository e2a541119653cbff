/* Our stdin, stdout and stderr as a foreground job's: which of them it gets, and their relays. */
#pragma once

#include <poll.h>

#include "include/sandglass.h"
#include "lib/buffer.h"
#include "lib/error.h"
#include "tools/cli/relay.h"

#define STREAM_COUNT 3
#define STREAMS_WATCHED (STREAM_COUNT + 1)

/* Arrays go by descriptor number. */
struct streams {
    bool awaited[STREAM_COUNT]; /* asked for, and job.pipes has yet to bring it */
    struct relay relays[STREAM_COUNT];
    int relay_ends; /* an eventfd */
};

/* False for a stdin that can give nothing, such as /dev/null. */
bool stdin_may_hold_data(void);
/* True for a pipe, socket or file that is not known to be at its end. Nothing is read. */
bool stdin_has_more(void);

/*
 * Adds `pipes` to the open object `params`, for those of the streams that are `wanted` and make
 * sense. Returns 0 or a negative errno.
 */
int streams_open(struct streams *streams, const bool wanted[STREAM_COUNT], struct buffer *params);

/* Starts the relays from a job.pipes notification. */
int streams_take(struct streams *streams, struct sandglass_message *pipes, struct error *error);

/* Fills in what to poll for, and acts on what poll() found. */
void streams_watch(const struct streams *streams, struct pollfd watched[STREAMS_WATCHED]);
void streams_wake(struct streams *streams, const struct pollfd watched[STREAMS_WATCHED]);

bool streams_output_is_finished(const struct streams *streams);
/* Gives up on each output whose reader has taken nothing since the last call. */
void streams_drop_stuck(struct streams *streams);
void streams_close(struct streams *streams);

/*
 * Once they are closed: tells of data that was lost on the way, and returns whether any was. With
 * the job's `result`, that includes output which never reached us.
 */
bool streams_report_loss(const struct streams *streams, const struct sandglass_message *result);
