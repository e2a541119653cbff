/* The refusals that the monitor and a session both make. */
#pragma once

#include <sys/types.h>

#include "lib/buffer.h"
#include "lib/codes.h"
#include "lib/error.h"

/* The code that a client gets for a negative errno. */
enum rpc_code refusal_code(int result);
/* Appends a JSON-RPC error answer. `id` is JSON. */
void refusal_append(struct buffer *out, const char *id, enum rpc_code code, const char *message);

/* These set the message, and return a negative errno. */
int refuse_job(const char *id, struct error *error);
int refuse_for_memory(uid_t uid, struct error *error);
int refuse_for_requests(uid_t uid, struct error *error);
