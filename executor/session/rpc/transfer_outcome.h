/* What became of the job behind a file.read or a file.write, once it is done. */
#pragma once

#include "executor/session/rpc/request.h"

bool transfer_succeeded(struct job *job);
/* Answers with RPC_TRANSFER_FAILED. */
void transfer_fail(struct request *request, struct job *job);
