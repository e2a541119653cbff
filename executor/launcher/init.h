/*
 * A sandbox's first process. It builds the sandbox around itself, then starts and reaps its stubs.
 * In a confined sandbox for one job it is PID 1.
 */
#pragma once

#include "executor/launcher/strays.h"
#include "executor/workspace/guard_link.h"

struct launcher_setup {
    bool has_cgroups;
    int cgroup_tree;
    int user_namespace; /* from public_open_namespace() */
    int job_open_files;
    int tickets; /* see activity_open() */
};

struct init {
    struct launcher_setup setup;
    int channel;
    struct arena arena;
    struct inbox *inbox;
    struct plan plan;
    struct host_files host;
    struct layout layout;
    struct strays strays;
    struct guard_link guard;
    int proc;        /* of our own PID namespace, which a shared sandbox's /proc is not */
    int cloner;      /* the socket to its cloner, in a confined named sandbox; else -1 */
    int lifeline;    /* of a shared sandbox's anchor; else -1 */
    int to_template; /* see template_hand_back(); or -1 */
    int host_root;   /* for a checker too */
    /* With these, a stub checks that the host has not changed since the build; else -1. */
    int host_sockets; /* see sockets.h */
    int host_mounts;  /* only in a spare, which costs nothing to throw away */
};

/* Unless `requests` is -1, it becomes a template with that channel: see template.h. */
_Noreturn void init_main(const struct launcher_setup *setup, const struct guard_link *guard,
                         int channel, int requests);
