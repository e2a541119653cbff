/*
 * How root reaches another user's job. Its output and input are in that user's session, so root's
 * session becomes a client of it. It passes back only well-formed answers to its own requests, and
 * notifications about that one job.
 */
#pragma once

#include "executor/session/rpc/request.h"

/* The session's own job of that id. Else NULL: the request has then failed, or is passed on. */
struct job *visit_unless_own(struct request *request);
/* Passes on a request whose line is kept. If it listens to a job, that status stands in for
 * silence. */
void visit_job(struct request *request);
