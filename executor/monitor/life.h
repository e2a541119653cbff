/* The state machine of a job: what each event does in each phase. */
#pragma once

#include "executor/monitor/job.h"

/* Sets a new job going, in `named` unless that is NULL. One whose reason is decided ends at once.
 */
void life_begin(struct job *job, struct named *named);
/* For the queue, which has given it a slot. */
void life_launch(struct job *job);

/* `why` becomes the result's message. Harmless on a job that is stopping or done. */
void life_end(struct job *job, enum reason reason, const char *why);
/* Its stalls are treated as those of a detached job. */
void life_allow_idle(struct job *job);
void life_detach(struct job *job);
/* What its session reports. */
void life_progress(struct job *job, const struct progress *progress);
void life_lose_session(struct job *job, const char *why);

/* These fail with -EALREADY when the job's state does not allow them. */
int life_approve(struct job *job, uid_t approver, struct error *error);
int life_reject(struct job *job, const struct identity *approver, const char *why,
                struct error *error);
int life_extend(struct job *job, int64_t by_ms, struct error *error);
int life_signal(struct job *job, int signal, struct error *error);
