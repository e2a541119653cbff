/*
 * Makes a job's cgroup and clones its stub into that, which takes uid 0. The init of a sandbox for
 * one job does so once, and gives that uid up. A named sandbox's init goes on to read what its jobs
 * write, so it leaves this to a *cloner*: a copy of itself that reads only the init's requests.
 */
#pragma once

#include "executor/launcher/stub.h"

/* For a named sandbox's init, once it is built and while it has its capabilities. */
int cloner_start(struct init *init, int jobs_pid_namespace, struct error *error);
/* True if each stub has a reaper: see reaper.h. */
bool cloner_makes_reapers(const struct init *init);
/*
 * Returns the stub or its reaper, as a child of the init. `handle` becomes its cgroup, or the
 * socket to the reaper, if it has either. -ESTALE if the cloner has died.
 */
pid_t cloner_clone(struct init *init, struct stub_setup setup, const struct limits *limits,
                   int *handle, struct error *error);
/* For an init that will itself clone no more: gives up all that is root's. */
int cloner_retire(struct init *init, struct error *error);
