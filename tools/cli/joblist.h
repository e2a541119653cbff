/* What `ps`, `top` and `why` show of a job's status in the same way. */
#pragma once

#include "lib/client/answer.h"
#include "tools/cli/table.h"

/* One word for how the job is doing: its state, "quiet", "stalled", or the reason it ended. */
const char *joblist_state(const json_t *status, enum style *style);

/* The cells ID, STATE, TIME and QUIET. */
void joblist_add_cells(struct table *table, const json_t *status);
