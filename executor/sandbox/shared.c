/*
 * A box is a picture of the host's files as they were when it was built. So a sandbox that lives
 * all day is a series of boxes: when a seat finds that the host has changed, the next box is built,
 * with the same scratch space, processes, IPC and network. Jobs that are running stay in the one
 * that they began in.
 */
#include <string.h>

#include "executor/sandbox/internal.h"

/* A box that may lag behind the host is renewed this often, when no job would notice. */
#define MAX_LAG_US (2 * 1000 * 1000)

struct shared {
    struct sandboxes *sandboxes;
    struct box_order order;
    uint64_t edition; /* of its plan */
    struct box *current;
    struct box *next; /* being built; `current` stays, in case that fails */
    const struct shared_events *events;
    void *owner;
};

/* The last close of a tmpfs frees all of its files. */
static void drop_lasting(struct shared *shared)
{
    struct passed_fds *lasting = &shared->order.lasting;

    while (lasting->count > 0)
        lane_close(loop_stray_lane(shared->sandboxes->loop), lasting->fds[--lasting->count]);
}

static int launch(struct shared *shared, struct box **box, struct error *error)
{
    int result = box_launch(shared->sandboxes, &shared->order, box, error);

    if (result == 0) {
        (*box)->series = shared;
        (*box)->edition = shared->edition;
    }
    return result;
}

int shared_open(struct sandboxes *sandboxes, const struct job_spec *spec,
                const struct shared_events *events, void *owner, struct shared **opened,
                struct error *error)
{
    struct shared *shared = malloc(sizeof(*shared));

    if (!shared)
        return error_system(error, ENOMEM, "cannot make a sandbox");
    *shared = (struct shared){.sandboxes = sandboxes,
                              .order = box_order_for(spec, BOX_SHARED),
                              .events = events,
                              .owner = owner};
    int result = launch(shared, &shared->current, error);
    if (result < 0)
        shared_release(shared);
    else
        *opened = shared;
    return result;
}

static void let_go(struct box *box)
{
    if (!box)
        return;
    box->series = NULL;
    box_retire(box);
}

void shared_release(struct shared *shared)
{
    let_go(shared->next);
    let_go(shared->current);
    drop_lasting(shared);
    buffer_free(&shared->order.plan);
    free(shared);
}

struct box *shared_box(const struct shared *shared)
{
    return shared->next ? shared->next : shared->current;
}

int shared_replan(struct shared *shared, const struct job_spec *spec, struct error *error)
{
    CLEANUP_BUFFER struct buffer plan = box_order_for(spec, BOX_SHARED).plan;
    struct buffer *last = &shared->order.plan;

    if (plan.failed)
        return error_system(error, ENOMEM, "cannot plan the sandbox");
    if (plan.length != last->length || memcmp(plan.data, last->data, plan.length) != 0) {
        buffer_move(last, &plan);
        shared->edition++;
    }
    return 0;
}

int shared_follow_plan(struct shared *shared, struct error *error)
{
    if (shared_box(shared)->edition == shared->edition)
        return 0;
    return shared->next ? 1 : launch(shared, &shared->next, error);
}

enum check shared_check(const struct box *box, int64_t asked_us, const struct seat *seat)
{
    if (box->launched_us >= asked_us)
        return CHECK_NOTHING;
    return asked_us - box->launched_us > MAX_LAG_US && !box_has_jobs(box, seat) ? CHECK_LAG
                                                                                : CHECK_HOST;
}

int shared_renew(struct shared *shared, const struct box *stale, struct error *error)
{
    return stale == shared->current && !shared->next ? launch(shared, &shared->next, error) : 0;
}

void shared_on_lasting(struct box *box, struct message *message)
{
    struct shared *shared = box->series;

    if (message->fds.count == 0 || message->fds.count != (size_t)message->value) {
        box_refuse(box, "the daemon has run out of descriptors: raise its limit on open files");
        return;
    }
    drop_lasting(shared);
    shared->order.lasting = message->fds;
    message->fds.count = 0;
}

void shared_on_ready(struct box *box)
{
    struct shared *shared = box->series;

    if (box != shared->next) {
        shared->events->ready(shared->owner);
        return;
    }
    let_go(shared->current);
    shared->current = box;
    shared->next = NULL;
}

void shared_on_closing(struct box *box)
{
    if (box != box->series->next)
        return;
    box->series->next = NULL;
    let_go(box);
}

void shared_on_closed(struct box *box, const char *why)
{
    box->series->events->lost(box->series->owner, why);
}
