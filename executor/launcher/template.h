/*
 * A template is a build that stops halfway, and then clones an init for one job after another. That
 * spares each the survey of the host, most mounts, and a copy of the host's mount table.
 *
 * Each init has new PID, mount, IPC and UTS namespaces, and its own scratch space, /proc and
 * terminals. With those before it, it shares the layout, which its stub checks against the host;
 * the guard's process, which starts afresh; and the network namespace, if no job has used that.
 *
 * A template keeps a build's capabilities. So it stays outside the jobs' PID namespaces, and takes
 * nothing from an init but one byte.
 */
#pragma once

#include "executor/launcher/init.h"

struct template_state {
    int requests; /* the daemon's channel for MESSAGE_INIT; -1 in a build that is no template */
    struct buffer unused_network; /* as network_describe_use() had it; empty if there is none */
};

/* In place of network_make() and stage_enter(). */
int template_make_network(struct template_state *state, const struct plan *plan,
                          struct error *error);
int template_enter_stage(const struct plan *plan);
/* Once the layout is mounted. Returns 0 in each init, and in the template only on failure. */
int template_serve(struct template_state *state, struct init *init, struct error *error);
/* For an init, when it is done with the guard. The template goes on only if all went well. */
void template_hand_back(struct init *init, bool ran_job);
