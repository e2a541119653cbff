/* Making a request, and refusing what never becomes one. method.h has the rest of its life. */
#pragma once

#include "executor/rpc/method.h"

/* Takes over the arena, which holds `id`. NULL if out of memory. */
struct request *request_new(struct connection *connection, const char *id, struct arena *arena);

/* Appends an error answer. `id` is JSON. */
void refusal_append(struct buffer *out, const char *id, enum rpc_code code, const char *message);
