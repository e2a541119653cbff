/* The answer to job.list, which can have hundreds of thousands of entries. */
#pragma once

#include "executor/rpc/connection.h"

/* Puts the status of each job that the caller may see into an open array, oldest first. */
void encode_list(struct connection *to, bool with_finished);
