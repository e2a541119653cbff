/*
 * What the daemon's sandbox files share. Each calls only files that are listed below it:
 *
 *   sandboxes  opens, configures and stops the rest
 *   launch     a job's handle on its stub; launch_network has its gateway and its ports
 *   spares     sandboxes built ahead, each with its one stub parked
 *   shared     the series of sandboxes that makes a named sandbox
 *   sandbox    namespaces and their init, for one stub or for many
 *   templates  the half-built sandboxes from which a kind of job gets its inits
 *   stub       a cgroup in a sandbox, and the process that waits in it to execute a job's program
 *   publish    ports on the host's loopback
 *   gateway    the sockets through which a network namespace reaches its user's proxy
 *   proxy_link the proxies
 *   launcher   the helper process that clones inits
 *   quotas     for each uid that jobs run as: a cgroup around its stubs, and its remains
 *
 * A launch and its stub are apart because a stub may be parked before its launch exists, may be
 * swapped for another if it proves stale, and lives on after its launch until its cgroup is gone.
 * executor/launcher/ has the other end of a sandbox (init.c) and of a stub (stub.c).
 */
#pragma once

#include "executor/sandbox/cgroup.h"
#include "executor/sandbox/channel.h"
#include "executor/sandbox/gateway.h"
#include "lib/alloc.h"

struct sandboxes {
    struct loop *loop;
    struct cgroup_tree tree;
    struct channel launcher;
    int early_init; /* the channel of one that waits for its plan, or -1 */
    int job_open_files;
    uint64_t last_stub, last_gateway;
    LIST_HEAD(, proxy_link) proxies;
    size_t launches_starting;
    TAILQ_HEAD(, template_link) idle_templates; /* the last used first */
    LIST_HEAD(, sandbox) all;
    LIST_HEAD(, quota) quotas;
    int64_t total_pids; /* 0 if no controller enforces one */
    struct spares *spares;
    struct sandbox_counters counters;
    struct timer stop_timer;
    void (*stopped)(void *owner);
    void *stop_owner;
};

void launcher_init(struct sandboxes *sandboxes);
/* Returns the channel to an init that has been sent `plan`. Restarts a launcher that has died. */
int launcher_start_init(struct sandboxes *sandboxes, const struct message *plan, bool pid_namespace,
                        struct error *error);
/* The same, but by way of a new template whose own channel is `requests`. */
int launcher_start_template(struct sandboxes *sandboxes, const struct message *plan, int requests,
                            struct error *error);

struct template_pool {
    struct sandboxes *sandboxes;
    LIST_HEAD(, template_link) all;
    size_t count, max_count;
};

bool templates_have_room(const struct template_pool *pool);
/* If there is room: as launcher_start_init(). All of a pool's inits must have the same plan. */
int templates_start_init(struct template_pool *pool, const struct message *plan,
                         struct error *error);
void templates_drop(struct template_pool *pool);

/*
 * A cancelled job gives up its slot, but its sandbox may still be waiting to be built, or be stuck
 * on a file system that hangs. Unbounded, such remains would take all of the launcher's time and
 * the daemon's descriptors.
 */
#define MAX_REMAINS 128

struct quota {
    LIST_ENTRY(quota) link;
    uid_t uid;
    size_t publications;
    size_t stub_remains; /* abandoned and not empty; at the bound, the user's new launches wait */
    size_t sandbox_remains; /* shared and released; at the bound, the user can open no other */
};

/* Makes the user's quota and cgroup the first time. Both last as long as `sandboxes`. */
int quotas_find(struct sandboxes *sandboxes, uid_t uid, struct quota **found, struct error *error);
/* Sets what each user, now or later, may have of the limit on all jobs' processes. */
int quotas_configure(struct sandboxes *sandboxes, int64_t total_pids, struct error *error);
void quotas_free(struct sandboxes *sandboxes);

struct sandbox_events {
    void (*lasting)(struct sandbox *sandbox, struct message *message);
    void (*gateway)(struct sandbox *sandbox, struct message *message);
    void (*ready)(struct sandbox *sandbox);
    /* Its init is gone. These come before and after its stubs are told. */
    void (*closing)(struct sandbox *sandbox);
    void (*closed)(struct sandbox *sandbox, const char *why);
};

struct sandbox {
    LIST_ENTRY(sandbox) link;
    struct sandboxes *sandboxes;
    struct quota *quota;
    struct channel channel;
    LIST_HEAD(, stub) stubs;
    struct fd_watch init;   /* its pidfd */
    bool born;              /* the launcher has cloned its init */
    bool raced;             /* a host file was replaced during the build, which failed */
    bool shared;            /* by many stubs */
    bool retired;           /* it gets no new stubs, and is released with its last */
    bool released;          /* its init has been told to end */
    bool closing;           /* its loss is being reported, so it must not be freed yet */
    struct message gateway; /* unless it is shared: kept for its launch */
    char *failure;
    struct timer kill_timer;
    int64_t started_us;
    struct shared *series;
    const struct sandbox_events *events; /* while it is the current or next of its series */
    struct stub *parked;                 /* a shared sandbox's stub for the next launch */
    struct limits parked_limits;
    struct timer park_timer;
    void (*stub_left)(struct sandbox *sandbox); /* one has been abandoned, or freed */
};

/* All that it takes to start a sandbox. It holds nothing of the spec's. */
struct sandbox_order {
    struct buffer plan;              /* encoded; the order's owner frees it */
    struct passed_fds lasting;       /* by enum lasting_part, if it replaces a sandbox */
    struct template_pool *templates; /* or NULL */
    uid_t uid;
    bool pid_namespace, shared;
    bool beside_jobs; /* earlier sandboxes of its series still have some */
};

struct sandbox_order sandbox_order_for(const struct job_spec *spec, enum sandbox_use use);
int sandbox_start(struct sandboxes *sandboxes, const struct sandbox_order *order,
                  struct sandbox **started, struct error *error);
/* Starts a sandbox for one job, and opens its stub as stub_open() does. */
int sandbox_start_with_stub(struct sandboxes *sandboxes, const struct sandbox_order *order,
                            const struct limits *limits, struct stub **stub, struct error *error);
/* A shared sandbox's parked stub, if it has these limits. Another is parked soon either way. */
struct stub *sandbox_take_parked(struct sandbox *sandbox, const struct limits *limits);
/* A launch of a shared sandbox has ended, so parking the next stub now delays nobody. */
void sandbox_park_now(struct sandbox *sandbox);
/* True if a stub other than `except` is a launch's. */
bool sandbox_has_jobs(const struct sandbox *sandbox, const struct stub *except);
/* Has its init end, now or once its last stub is abandoned. */
void sandbox_retire(struct sandbox *sandbox);
/* Has its init end before it is used. Its stubs are told `why`. */
void sandbox_refuse(struct sandbox *sandbox, const char *why);
/* For when the loop will not run again. */
void sandbox_destroy(struct sandbox *sandbox);

/* The sandbox for a new stub. */
struct sandbox *shared_sandbox(const struct shared *shared);
struct gateway *shared_gateway(struct shared *shared);
/* The sandbox holds the ports that are saved for its workspace, as its newest call has them. */
void shared_publish_saved(struct shared *shared, const struct job_spec *spec);
/* Starts the next sandbox if the spec needs another plan. 1 if another is still being built. */
int shared_follow_plan(struct shared *shared, const struct job_spec *spec, struct error *error);
/* What `stub`, in a shared sandbox, must check for a job that was asked for at that time. */
enum check shared_check(const struct sandbox *sandbox, int64_t asked_us, const struct stub *stub);
/* Starts to build the next sandbox, unless `stale` has a successor already. */
int shared_renew(struct shared *shared, const struct sandbox *stale, struct error *error);

struct stub {
    LIST_ENTRY(stub) link;
    struct sandbox *sandbox;
    uint64_t id;
    char cgroup_name[LAUNCH_CGROUP_NAME_BYTES];
    int socket;
    bool empty;
    bool abandoned;
    bool built_ahead;
    int signals_queued; /* since the init last kept up */
    int kill_fd;        /* open while a write to cgroup.kill is in flight */
    bool removing;
    struct task kill_task, remove_task;
    struct timer timer; /* polls cgroup.events, and retries rmdir() */
    int64_t retry_ms;
    /* Gets the messages about it. A lost init comes as BROKEN, and then EMPTY. */
    void (*report)(void *owner, struct message *message);
    void *owner;
};

/* `limits` are those that its cgroup enforces. Then park it, or set `report` and `owner`. */
int stub_open(struct sandbox *sandbox, const struct limits *limits, struct stub **opened,
              struct error *error);
/* Keeps a stub that has no launch at `place`, which becomes NULL if the stub dies. */
void stub_park(struct stub *stub, struct stub **place);
/* Abandons the stub that is parked there, if any. */
void stub_drop_parked(struct stub **place);
void stub_deliver(struct stub *stub, struct message *message);
void stub_signal(struct stub *stub, int signal);
void stub_kill(struct stub *stub);
/* Ends its reports. It is killed, and frees itself on a later turn, once its cgroup is gone. */
void stub_abandon(struct stub *stub);
/* Frees it at once, and leaves its cgroup as it is. */
void stub_destroy(struct stub *stub);

struct spares *spares_new(struct sandboxes *sandboxes);
void spares_free(struct spares *spares);
/* A stub for such a job, built ahead or from a template; or NULL. It schedules the next build. */
struct stub *spares_take(struct spares *spares, const struct job_spec *spec,
                         const struct limits *limits);
/* Such a stub has proved stale, so the rest of its kind will be too. */
void spares_drop_kind(struct spares *spares, const struct job_spec *spec,
                      const struct limits *limits);
/* A job has ended, so building now delays nobody. */
void spares_refill_now(struct spares *spares);
void spares_drop(struct spares *spares);
int64_t spares_count(const struct spares *spares);

/* Building the next stub waits this long for a short job to get out of the way. */
#define BUILD_AHEAD_DELAY_MS 5
/* Of a spare or a template. */
#define UNUSED_LIFE_MS 30000
