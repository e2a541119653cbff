/*
 * The daemon's side of sandboxing.
 *
 * A sandbox is a set of namespaces with an init. A launch is one job's processes and cgroup inside
 * a sandbox. Most launches have a sandbox to themselves; those of a named sandbox share one. A
 * daemon has one `struct sandboxes`, which holds them all.
 *
 * Nothing here blocks, and no event is delivered from inside a call: always from the loop, later.
 * An owner may release its launch or shared sandbox from inside any event.
 */
#pragma once

#include "executor/loop/loop.h"
#include "executor/sandbox/blocked.h"
#include "lib/buffer.h"
#include "policy/spec.h"

struct sandboxes;
struct shared;
struct launch;
struct destination_report;

/* What the host's cgroup v2 tree can enforce. */
struct controllers {
    bool memory, pids, cpu;
};

/*
 * Makes this daemon's cgroup, and sweeps up after dead daemons. It raises the process's soft limit
 * on open files; jobs get the one that it found.
 */
int sandboxes_open(struct loop *loop, struct sandboxes **opened, struct error *error);
/* Optional: a thread begins to copy the launcher's program. The next call waits for its end. */
void sandboxes_prepare_launcher(void);
/* Before the first launch. */
int sandboxes_start_launcher(struct sandboxes *sandboxes, struct error *error);
/* Optional, when a job is about to be asked for: has its init started meanwhile. */
void sandboxes_expect_launch(struct sandboxes *sandboxes);
/* Once every launch and shared sandbox is released: removes what is left, in bounded time, and
 * calls `done`. */
void sandboxes_stop(struct sandboxes *sandboxes, void (*done)(void *owner), void *owner);
void sandboxes_free(struct sandboxes *sandboxes);

/* Applies a new policy: sets the limits on all jobs together, and drops what was built ahead. */
int sandboxes_configure(struct sandboxes *sandboxes, const struct limits *totals,
                        struct error *error);
struct controllers sandboxes_controllers(const struct sandboxes *sandboxes);
/* The cgroup folder that holds every launch's cgroup. Borrowed; -1 if launches have none. */
int sandboxes_cgroup_dir(const struct sandboxes *sandboxes);

struct sandbox_counters {
    int64_t spares;      /* built ahead, and waiting now */
    int64_t spare_hits;  /* jobs that ran in one */
    int64_t spare_stale; /* dropped at the last moment because the host had changed */
    int64_t launcher_restarts;
};

struct sandbox_counters sandboxes_counters(const struct sandboxes *sandboxes);

/* 0 if `pid` is in no job of any Sandglass daemon; -EACCES if it is; else why that is not known. */
int sandbox_check_outside(pid_t pid);

struct shared_events {
    void (*ready)(void *owner);
    /* It could not be built, or its init died. Its launches get their own events. */
    void (*lost)(void *owner, const char *message);
};

/* Builds a sandbox for many launches, from the spec's user and confinement. */
int shared_open(struct sandboxes *sandboxes, const struct job_spec *spec,
                const struct shared_events *events, void *owner, struct shared **opened,
                struct error *error);
/* Publishes the spec's ports for as long as the sandbox is open. shared_open() does so too. */
int shared_publish(struct shared *shared, const struct job_spec *spec, struct error *error);
/* Appends a JSON array of the ports that it, or one of its jobs, publishes. */
void shared_put_published(const struct shared *shared, struct buffer *out);
/* Release its launches first. */
void shared_release(struct shared *shared);

#define LAUNCH_CGROUP_NAME_BYTES 48
/* The size of a new terminal. */
#define DEFAULT_ROWS 24
#define DEFAULT_COLUMNS 80

#define LAUNCH_MAX_LEFTOVERS 32
#define LEFTOVER_COMMAND_BYTES 128

struct leftover {
    int32_t pid; /* as the job sees it */
    char command[LEFTOVER_COMMAND_BYTES];
};

struct launch_began {
    uint64_t cgroup_id;
    const char *cgroup_name; /* a path from sandboxes_cgroup_dir() */
    pid_t reaper;            /* if it has no cgroup: its processes are that one's descendants */
    bool has_fuse;           /* for its guard */
};

struct launch_exit {
    int wait_status; /* of the main process; death by SIGKILL if the init was lost */
    const struct leftover *leftovers;
    size_t leftover_count;
};

/*
 * The order is prepared, started, exited, perhaps keeping and checking, emptied. `prepared` comes
 * again if the sandbox proves stale. `failed` can come at any point before `exited`, and is then
 * the last.
 */
struct launch_events {
    /*
     * The owner takes over `fds`: the gate, then a pty's master or else stdout, stderr and perhaps
     * stdin. The program cannot start, or hold a lock, until a byte is sent to the gate.
     */
    void (*prepared)(void *owner, struct passed_fds *fds);
    void (*started)(void *owner, const struct launch_began *began);
    /* `exit_code` is 126 or 127 if the program could not be executed or found, else 0. */
    void (*failed)(void *owner, int exit_code, const char *message);
    /* What the main process left behind lives on until launch_kill(). */
    void (*exited)(void *owner, const struct launch_exit *exit);
    /* Its processes are gone, and what they left or sent last is being seen to, which takes time.
     */
    void (*keeping)(void *owner);
    /* Then, if it failed: the owner takes over `fds`, a socket for an excerpt of its output. */
    void (*checking)(void *owner, struct passed_fds *fds);
    void (*emptied)(void *owner);
    /* At any time after `started`. */
    void (*blocked)(void *owner, const struct blocked_report *report);
    /* Likewise, from the proxy. May be NULL. */
    void (*destination)(void *owner, const struct destination_report *report);
};

/*
 * Runs the spec in `shared`, which must be ready, or in a fresh sandbox if that is NULL. A shared
 * one is rebuilt if its last launch had other grants or `variables`. The spec must outlive the
 * launch. Refuses a limit that neither a controller nor sampling can enforce. The start waits, for
 * as long as the owner lets it, while too many of the user's released launches live on.
 */
int launch_start(struct sandboxes *sandboxes, struct shared *shared, const struct job_spec *spec,
                 const struct launch_events *events, void *owner, struct launch **started,
                 struct error *error);
/* If the sandbox that it has now turns out stale or broken, it fails. */
void launch_forbid_retry(struct launch *launch);
/* These and launch_usage() are for a launch that has started. They reach all of its processes. */
void launch_signal(struct launch *launch, int signal);
void launch_kill(struct launch *launch);

struct launch_usage {
    int64_t cpu_ms;
    int64_t memory_peak; /* without the memory controller, that of the largest process reaped */
    int64_t oom_kills;
    bool oom_at_own_limit; /* else the kills came from the limit on all jobs, or the machine's */
    int64_t refused_forks; /* by pids.max */
};

struct launch_usage launch_usage(const struct launch *launch);
/* True if a limit above it has refused a fork since it was asked for, maybe to another job. */
bool launch_total_refused_forks(const struct launch *launch);
/* As given to `exited`. */
int launch_wait_status(const struct launch *launch);
/* What the job's result should say of its sandbox, or "". */
const char *launch_note(const struct launch *launch);
/* As shared_put_published(), for its sandbox. Appends nothing if there are none. */
void launch_put_published(struct launch *launch, struct buffer *out);
/* The `changes` of its result, as JSON; NULL if they are not known. */
const char *launch_changes(const struct launch *launch);
/* Valid at any stage. Ends the events; kills whatever is left and removes the cgroup. */
void launch_release(struct launch *launch);
