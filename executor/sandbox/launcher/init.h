/* A box's first process. It builds the box around itself, then starts and reaps its seats. */
#pragma once

#include "executor/sandbox/launcher/host.h"
#include "executor/sandbox/wire.h"

struct launch_setup {
    int cgroup_tree;
    int job_open_files;
};

/* What tells a seat that was built ahead whether it is still right. -1 in any other box. */
enum {
    WITNESS_HOST_ROOT,
    WITNESS_HOST_MOUNTS,
    WITNESS_OWN_MOUNTS,
    WITNESSES
};

struct init {
    struct launch_setup setup;
    int channel;
    struct arena arena;
    struct inbox *inbox;
    struct plan plan;
    struct host_files host;
    int witnesses[WITNESSES];
    struct strings forbidden; /* see git_undo() */
};

_Noreturn void init_main(const struct launch_setup *setup, int channel);
