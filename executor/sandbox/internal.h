/*
 * What the daemon's sandbox files share.
 *
 * A cell is the owner's handle, and sits on a seat: a cgroup and the process that waits in it. The
 * two are apart because a seat may be built before its cell exists, may be swapped for another if
 * it proves stale, and lives on after its cell until its cgroup is gone.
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

struct box {
    LIST_ENTRY(box) link;
    struct sandboxes *sandboxes;
    struct channel channel;
    LIST_HEAD(, seat) seats;
    int pidfd;
    bool born;     /* the launcher got as far as starting its init */
    bool raced;    /* with a change to the host's files, and lost */
    bool shared;   /* by many seats */
    bool released; /* its init has been told to end */
    bool closing;  /* its loss is being reported, so it must not be freed yet */
    char *failure;
    struct timer kill_timer;
    const struct box_events *events;
    void *owner;
    struct seat *parked; /* a shared box's seat for the next cell */
    struct limits parked_limits;
    struct timer park_timer;
};

/* `plan` is encoded. A box that is not shared releases itself when its one seat is abandoned. */
int box_launch(struct sandboxes *sandboxes, const struct buffer *plan, enum sandbox_mode mode,
               struct box **launched, struct error *error);
/* A shared box's parked seat, if it has these limits. Another is parked soon either way. */
struct seat *box_take_parked(struct box *box, const struct limits *limits);
void box_seat_freed(struct box *box);
/* For when the loop will not run again. */
void box_destroy(struct box *box);

struct seat {
    LIST_ENTRY(seat) link;
    struct box *box;
    uint64_t id;
    char cgroup_name[CELL_CGROUP_NAME_BYTES];
    int socket;
    bool empty;
    bool abandoned;
    int kill_fd; /* open while a write to cgroup.kill is in flight */
    bool removing;
    struct task kill_task, remove_task;
    struct timer timer; /* for what must be asked again: is it empty, can it be removed */
    int64_t retry_ms;
    /* Gets STARTED, FAILED, EXITED and EMPTY. A lost init comes as BROKEN, and then EMPTY. */
    void (*report)(void *owner, struct message *message);
    void *owner;
};

/* `limits` are those that the cgroup is to enforce. The caller sets `report` and `owner`. */
int seat_open(struct box *box, const struct limits *limits, struct seat **opened,
              struct error *error);
/* The same, in a box of its own. */
int seat_open_alone(struct sandboxes *sandboxes, const struct buffer *plan, enum sandbox_mode mode,
                    const struct limits *limits, struct seat **seat, struct error *error);
void seat_deliver(struct seat *seat, struct message *message);
void seat_signal(struct seat *seat, int signal);
void seat_kill(struct seat *seat);
/* Ends its reports. It is killed, and frees itself on a later turn, once its cgroup is gone. */
void seat_abandon(struct seat *seat);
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
