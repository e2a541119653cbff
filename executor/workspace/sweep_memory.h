/*
 * Where the last whole walk of a large workspace found repositories. A sandbox that has time for
 * only a short walk looks there too, and so has the user's own settings and hooks to put back.
 *
 * It is only a hint. The folder "repositories" of the user's store has a file for each of a fixed
 * number of slots: "1", the first area, and each repository's path, all ending with NUL.
 */
#pragma once

#include "executor/workspace/guard_order.h"

const char *sweep_memory_path(struct arena *arena, const char *store, const char *workspace);
/* Adds to `folders`. False if a whole walk has yet to be made, and could be remembered. */
bool sweep_memory_load(const struct guard_order *order, struct arena *arena,
                       struct strings *folders);
void sweep_memory_save(const struct guard_order *order, const struct strings *folders);
