/* The members of a result that hold the job's output, and can be large: `text`, `json` and `raw`.
 */
#pragma once

#include "executor/job/job.h"
#include "executor/rpc/connection.h"

/* The job must be done, and the members follow others. `delivered` is as for encode_result(). */
void encode_output(struct connection *to, struct job *job, unsigned delivered);
