/*
 * A box's first process. It builds the box around itself, then starts and reaps its seats. In a
 * confined box for one job it is PID 1.
 */
#pragma once

#include "executor/launcher/strays.h"

struct launch_setup {
    int cgroup_tree;
    int user_namespace; /* from public_open_namespace() */
    int job_open_files;
};

struct init {
    struct launch_setup setup;
    int channel;
    struct arena arena;
    struct inbox *inbox;
    struct plan plan;
    struct host_files host;
    struct layout layout;
    struct strays strays;
    int proc;     /* of our own PID namespace, which a shared box's /proc is not */
    int lifeline; /* of a shared box's anchor; else -1 */
    /* What tells a seat whether a box that was not built for its job is still right; else -1. */
    int host_root;
    int host_sockets; /* see sockets.h */
    int host_mounts;  /* only in a spare, which costs nothing to throw away */
};

_Noreturn void init_main(const struct launch_setup *setup, int channel);
