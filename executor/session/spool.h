/*
 * Decides where each job's output is kept, and for how long. A small one stays in memory. A large
 * one, or one that nobody collects, goes into a file. A private daemon's files have no names.
 */
#pragma once

#include "executor/session/job.h"

/* With `has_folder` the current folder is the spool's; without, all output stays in memory. */
struct spool *spool_new(struct session *session, bool has_folder);
/* Gives a stream room for `length` more bytes, as far as the bounds and the disk allow. */
void spool_make_room(struct stream *stream, size_t length);
/* A write to its file has failed, so it goes on in memory. */
void spool_leave_disk(struct stream *stream);
/* Puts a job's output so far on disk, if the spool is to last. */
void spool_save(struct job *job);

/* For a job from before this session; and once all of those are known. */
void spool_load(struct job *job);
void spool_sweep(struct spool *spool);

void spool_finish(struct job *job);
/* Someone has had the result, so the job may go when its room is needed. */
void spool_collect(struct job *job);
/* Removes its files, and the job from the session. */
void spool_forget(struct job *job);
/* The same for each collected job, as the daemon stops: the next one will not know them. */
void spool_forget_collected(struct spool *spool);
