/*
 * Finds the links among the dot-files of a home that is the workspace. Those folders change all
 * day, so they are not looked up through host.h: only a new link in them needs a new sandbox.
 */
#pragma once

#include "executor/launcher/layout.h"

#define DOT_LINKS_MAX_ENTRIES 100000

/* Adds to `links` those in the home, and in each real folder of `settings`. False past the limit.
 */
bool dot_links_find(struct layout *layout, const struct strings *settings, struct strings *links);
/* False if there is a new one, below `root`. */
bool dot_links_hold(const struct layout *layout, int root);
