/*
 * Feeds a job's stdin or terminal. Each call is made on a thread: even with O_NONBLOCK it takes a
 * lock that the job can hold while it sleeps.
 */
#pragma once

#include "executor/session/job.h"

/* Takes over `sink`, a pipe or the master of a terminal. */
void writer_start(struct job *job, int sink);
/* *mark is what input.taken will be once these bytes have gone in. */
int writer_add(struct job *job, struct bytes data, bool is_last, uint64_t *mark,
               struct error *error);
int writer_check_size(int64_t rows, int64_t cols, struct error *error);
/* Takes effect before any input that is written after it. */
int writer_resize(struct job *job, struct winsize size, struct error *error);
/* Closes it, but first hears of a write that is under way. JOB_STREAM_CLOSED then follows. */
void writer_finish(struct job *job);
/* Closes it at once, with no event. */
void writer_stop(struct job *job);
