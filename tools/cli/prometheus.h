/* The answer to daemon.status in Prometheus's text form. */
#pragma once

#include "lib/buffer.h"
#include "lib/client/answer.h"

void prometheus_append(struct buffer *out, const json_t *status);
