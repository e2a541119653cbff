/* Moves a session's job along as the monitor reports on it. */
#pragma once

#include "executor/session/job.h"

/* Keeps a job that the session did not know. `is_new` unless it is from before the session. */
void update_new_job(struct job *job, bool is_new);
/* Takes over the record of `news`, and frees the rest of that. */
void update_record(struct job *job, struct job *news, bool tells_followers);
/* Takes its streams out of `fds`, as EVENT_STREAMS has them, and lets its program start. */
void update_streams(struct job *job, struct passed_fds *fds);
void update_started(struct job *job);
void update_sampled(struct job *job, const struct sample_report *report);
/* Ends it with what has been read so far, if it has not ended. */
void update_concluded(struct job *job);
