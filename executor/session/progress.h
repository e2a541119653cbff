/*
 * A running job's verdict, from its output and the observer's samples, and what the monitor is told
 * of it. docs/liveness.md has the rules.
 */
#pragma once

#include "executor/session/job.h"

/* Again, if the job gets other streams before it has started. */
void progress_start(struct job *job);
/* Tells the monitor the final size of its output. The rest are harmless before and after. */
void progress_end(struct job *job);

/* Tells the monitor now what it would otherwise hear in a moment. */
void progress_flush(struct job *job);

/* Every byte of output, in order. Cheap on a flood. */
void progress_output(struct job *job, int stream, const char *data, size_t length);
/* The job was sent input, which answers whatever it waited for. */
void progress_input(struct job *job);
/* A stream's `blocked` has changed: while our own client does not read, the job is not stalling. */
void progress_blocking(struct job *job);

/* `caught_up` says that progress_output() has had all that the job has printed. */
void progress_sample(struct job *job, const struct sample_report *sample, bool caught_up);
void progress_diagnosis(struct job *job, const struct diagnosis_report *answer);
void progress_drop_question(struct job *job);

/* Brings a copy of its record up to date. New strings go into `arena`. */
void progress_describe(const struct job *job, struct job_record *record, struct arena *arena);
