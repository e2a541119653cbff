/* Where lines become requests. */
#pragma once

#include "executor/rpc/connection.h"

/* For struct connections. */
void intake_line(struct connection *connection, const struct line *line);
void intake_descriptors(struct connection *connection);
