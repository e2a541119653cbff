/*
 * Sends a job's output, byte for byte, into a socket whose other end the client holds. It outlives
 * the job, for as long as the client takes to read.
 */
#pragma once

#include "executor/loop/loop.h"

struct relay;

/* Returns the client's end. `changed` is told, from the loop, when it has room or has lost that. */
int relay_open(struct loop *loop, void (*changed)(void *owner), void *owner, struct relay **opened);
void relay_send(struct relay *relay, const char *data, size_t length);
/* True while the client is behind, so that the job should not be read. */
bool relay_is_blocked(const struct relay *relay);
/* True once the client has closed its end. */
bool relay_is_lost(const struct relay *relay);
/* It frees itself once all is sent, and `changed` is not called again. NULL is harmless. */
void relay_finish(struct relay *relay);
