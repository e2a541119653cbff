/* Where lines become requests. */
#pragma once

#include "executor/rpc/method.h"

/* For struct connections. */
void request_on_line(struct connection *connection, const char *line, size_t length, bool whole);

/* Appends an error answer. `id` is JSON. */
void refusal_append(struct buffer *out, const char *id, enum rpc_error code, const char *message);
