/*
 * What the daemon's sandbox files share. Each of these has the file of its name:
 *
 *   sandboxes  one for the daemon: the cgroup tree, the launcher and the list of boxes
 *   quotas     one for each uid that jobs run as: a cgroup around its seats, and its remains
 *   box        namespaces and their init, for one seat or for many
 *   shared     the series of boxes for many seats that makes a named sandbox
 *   seat       a cgroup in a box, and the process that waits in it to become a job's program
 *   cell       a job's handle on its seat
 *   spares     boxes built ahead, each with its one seat parked
 *
 * A cell and its seat are apart because a seat may be parked before its cell exists, may be swapped
 * for another if it proves stale, and lives on after its cell until its cgroup is gone.
 * launcher/ has the other end of a box (init.c) and of a seat (seat.c).
 */
#pragma once

#include "executor/sandbox/cgroup.h"
#include "executor/sandbox/channel.h"

struct sandboxes {
    struct loop *loop;
    struct cgroup_tree tree;
    struct channel launcher;
    int job_open_files;
    uint64_t last_seat;
    size_t cells_starting;
    LIST_HEAD(, box) boxes;
    LIST_HEAD(, quota) quotas;
    int64_t total_pids; /* 0 if no controller enforces one */
    struct spares *spares;
    struct sandbox_counters counters;
    struct timer stop_timer;
    void (*stopped)(void *owner);
    void *stop_owner;
};

/* Has the launcher start an init on `channel`, restarting the launcher if it has died. */
int sandboxes_launch(struct sandboxes *sandboxes, int channel, bool pid_namespace,
                     struct error *error);
void sandboxes_box_freed(struct sandboxes *sandboxes);

/*
 * A cancelled job gives up its slot, but its box may still be waiting to be built, or be stuck on a
 * file system that hangs. Unbounded, such remains would take all of the launcher's time and the
 * daemon's descriptors.
 */
#define MAX_REMAINS 128

struct quota {
    LIST_ENTRY(quota) link;
    uid_t uid;
    size_t seat_remains; /* abandoned and not empty; at the bound, the user's new cells wait */
    size_t box_remains;  /* shared and released; at the bound, the user can open no other */
};

/* Makes the user's quota and cgroup the first time. Both last as long as `sandboxes`. */
int quotas_find(struct sandboxes *sandboxes, uid_t uid, struct quota **found, struct error *error);
/* Sets what each user, now or later, may have of the limit on all jobs' processes. */
int quotas_configure(struct sandboxes *sandboxes, int64_t total_pids, struct error *error);
void quotas_free(struct sandboxes *sandboxes);

struct box {
    LIST_ENTRY(box) link;
    struct sandboxes *sandboxes;
    struct quota *quota;
    struct channel channel;
    LIST_HEAD(, seat) seats;
    struct fd_watch init; /* its pidfd */
    bool born;            /* the launcher got as far as starting its init */
    bool raced;           /* with a change to the host's files, and lost */
    bool shared;          /* by many seats */
    bool retired;         /* it gets no new seats, and is released with its last */
    bool released;        /* its init has been told to end */
    bool closing;         /* its loss is being reported, so it must not be freed yet */
    char *failure;
    struct timer kill_timer;
    int64_t launched_us;
    uint64_t edition;      /* of its series' plan */
    struct shared *series; /* while it is the current or next box of one */
    struct seat *parked;   /* a shared box's seat for the next cell */
    struct limits parked_limits;
    struct timer park_timer;
};

/* All that it takes to launch a box. It holds nothing of the spec's. */
struct box_order {
    struct buffer plan;        /* encoded; the order's owner frees it */
    struct passed_fds lasting; /* by enum lasting_part, if it replaces a box */
    uid_t uid;
    bool pid_namespace, shared;
};

struct box_order box_order_for(const struct job_spec *spec, enum box_use use);
int box_launch(struct sandboxes *sandboxes, const struct box_order *order, struct box **launched,
               struct error *error);
/* A shared box's parked seat, if it has these limits. Another is parked soon either way. */
struct seat *box_take_parked(struct box *box, const struct limits *limits);
/* A cell of a shared box has ended, so parking the next seat now delays nobody. */
void box_park_now(struct box *box);
/* True if a seat other than `except` is a cell's. */
bool box_has_jobs(const struct box *box, const struct seat *except);
/* Has its init end, now or once its last seat is abandoned. */
void box_retire(struct box *box);
/* Has its init end before it is used. Its seats are told `why`. */
void box_refuse(struct box *box, const char *why);
void box_free_if_done(struct box *box);
/* For when the loop will not run again. */
void box_destroy(struct box *box);

/* The box for a new seat. */
struct box *shared_box(const struct shared *shared);
/* Starts to build the next box if the plan has changed. 1 if an older one is still being built. */
int shared_follow_plan(struct shared *shared, struct error *error);
/* What `seat`, in a shared box, must check for a job that was asked for at that time. */
enum check shared_check(const struct box *box, int64_t asked_us, const struct seat *seat);
/* Starts to build the next box, unless `stale` has a successor already. */
int shared_renew(struct shared *shared, const struct box *stale, struct error *error);
/* The events of a box that has a `series`. */
void shared_on_lasting(struct box *box, struct message *message);
void shared_on_ready(struct box *box);
void shared_on_closing(struct box *box);
void shared_on_closed(struct box *box, const char *why);

struct seat {
    LIST_ENTRY(seat) link;
    struct box *box;
    uint64_t id;
    char cgroup_name[LAUNCH_CGROUP_NAME_BYTES];
    int socket;
    bool empty;
    bool abandoned;
    int signals_queued; /* since the init last kept up */
    int kill_fd;        /* open while a write to cgroup.kill is in flight */
    bool removing;
    struct task kill_task, remove_task;
    struct timer timer; /* for what must be asked again: is it empty, can it be removed */
    int64_t retry_ms;
    /* Gets the messages about it. A lost init comes as BROKEN, and then EMPTY. */
    void (*report)(void *owner, struct message *message);
    void *owner;
};

/* `limits` are those that its cgroup enforces. Then park it, or set `report` and `owner`. */
int seat_open(struct box *box, const struct limits *limits, struct seat **opened,
              struct error *error);
/* The same, in a box of its own. */
int seat_open_alone(struct sandboxes *sandboxes, const struct box_order *order,
                    const struct limits *limits, struct seat **seat, struct error *error);
/* Keeps a seat that has no cell at `place`, which becomes NULL if the seat dies. */
void seat_park(struct seat *seat, struct seat **place);
/* Abandons the seat that is parked there, if any. */
void seat_drop_parked(struct seat **place);
void seat_deliver(struct seat *seat, struct message *message);
void seat_signal(struct seat *seat, int signal);
void seat_kill(struct seat *seat);
/* Ends its reports. It is killed, and frees itself on a later turn, once its cgroup is gone. */
void seat_abandon(struct seat *seat);
/* Frees it at once, and leaves its cgroup as it is. */
void seat_destroy(struct seat *seat);

struct spares *spares_new(struct sandboxes *sandboxes);
void spares_free(struct spares *spares);
/* A seat built ahead for such a job, or NULL. Asking is what gets the next one built. */
struct seat *spares_take(struct spares *spares, const struct job_spec *spec,
                         const struct limits *limits);
/* A job has ended, so building now delays nobody. */
void spares_refill_now(struct spares *spares);
void spares_drop(struct spares *spares);
int64_t spares_count(const struct spares *spares);

/* Building the next seat waits this long for a short job to get out of the way. */
#define BUILD_AHEAD_DELAY_MS 3
