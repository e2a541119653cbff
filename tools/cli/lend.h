/*
 * Offers our stdin to a job without using it up. What the job leaves unread is still
 * there for the next reader, such as a `while read` loop around us.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/*
 * Feeds `job_pipe` from `from`, and takes from `from` only what the job has read. Returns 1 if the
 * rest is for the caller to copy, since `from` cannot be looked at without taking it; 0 at the end
 * of input or once `stopping`; or a negative errno.
 *
 * Sets *contested if another reader took bytes that the job has read too.
 */
int lend_input(int from, int job_pipe, const atomic_bool *stopping, bool *contested);
