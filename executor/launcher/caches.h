/*
 * The folders of the private home that last between jobs: see lib/cache_store.h. A job does without
 * them if its user's store cannot be written.
 */
#pragma once

#include "executor/launcher/layout.h"

/* Opens the workspace's cache, and hides the user's store. */
void caches_open(struct layout *layout);
/* True if jobs have filled the cache's own folder for this one of `offline_paths`. */
bool caches_replace(struct layout *layout, const char *path);
/* Adds an ENTRY_CACHE for each of `cache_paths` that is not shown. */
void caches_survey(struct layout *layout);
/*
 * Once all is shown. A link or a file's mount point would stay in a cache and trip later jobs, so
 * the folder that holds it is made private.
 */
void caches_keep_clean(struct layout *layout);

/* False if the cache has been removed since the survey. */
bool caches_stand(const struct layout *layout);
/* For a stub: marks the cache as in use until caches_release(). False if the layout is stale. */
bool caches_claim(const struct layout *layout);
/* For the init, as a job ends. True if it is time for caches_trim(). */
bool caches_release(const struct layout *layout, bool others_run);
/* Gives up what privilege the init has left, and can take seconds. */
void caches_trim(const struct layout *layout, int proc);
/* The same in a child, for an init that has more jobs to serve. */
void caches_trim_aside(const struct layout *layout, int proc);
