/*
 * Searches the areas for repositories. Only what is found before a job writes can be put back, so
 * the search has no limit. It keeps its list of folders, and with events a later search reads only
 * those that have changed.
 */
#pragma once

#include "executor/workspace/sweep_judge.h"

/* Sweeps each repository that it meets and that is not in the sorted `known`. */
void sweep_walk(struct sweep *sweep, const struct strings *known, bool whole);
