/*
 * Reads one of a job's outputs into its capture, and into a relay if the client asked for one. The
 * ring moves the bytes: a read, and then a write.
 */
#pragma once

#include "executor/session/job.h"

/* Takes over `source`, a pipe or the master of a terminal. It sets stream->reader, even on failure.
 */
int reader_start(struct stream *stream, int source);
/* Returns the client's end of a relay. The job is then read no faster than the client reads. */
int reader_open_relay(struct stream *stream);

/* The rest are harmless on a stream that has no reader. */

/* Takes in what the job has written so far. JOB_STREAM_CLOSED follows, maybe from inside the call.
 */
void reader_finish(struct stream *stream);
/* Closes it at once, with no event. */
void reader_stop(struct stream *stream);
/* True if all that the job has written so far is in the capture. */
bool reader_is_caught_up(const struct stream *stream);
/* Nothing is read while the job has pipes to hand over. This is for when they have gone. */
void reader_resume(struct stream *stream);
