/* What becomes of a job that is done: its audit line, its result's keeping, and its end. */
#pragma once

#include "executor/monitor/job.h"

/* Has its audit line written, and then keeps it until it is too old or its room is needed. */
void registry_record(struct job *job);
/* Someone has had the result, so it need not last. */
void registry_collect(struct job *job);
/* Lets a collected job go, as its session needs the room. */
void registry_release(struct job *job);
/* Takes in a job that an earlier daemon left. It is a store_found for a struct executor. */
void registry_restore(void *owner, const struct job_record *stored);
