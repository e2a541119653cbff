/* A result's `text`: both streams, cleaned and cut to fit. */
#pragma once

#include "executor/session/capture.h"
#include "executor/session/order.h"

/*
 * Appends both in the order written, in at most `max_chars` characters if that leaves room for the
 * markers. Each stream keeps its own head and tail, so noise on one cannot hide the other.
 */
void digest_append(struct buffer *out, const struct kept streams[STREAM_COUNT],
                   const struct order *order, size_t max_chars);
