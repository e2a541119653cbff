/* The daemon's end of one init. A box is freed once its init and all its seats are gone. */
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#include "executor/sandbox/internal.h"

/* An init that has not ended this long after being told to is stuck, most likely on a mount. */
#define END_WAIT_MS 2000

static void kill_init(const struct box *box)
{
    if (box->init.fd >= 0)
        pidfd_send_signal(box->init.fd, SIGKILL, NULL, 0);
}

/* A shared box's seats outlive their init, and one that is parked would keep its channel open. */
static void on_init_gone(struct fd_watch *watch, unsigned revents)
{
    struct box *box = CONTAINER_OF(watch, struct box, init);

    (void)revents;
    fd_watch_set(watch, 0);
    if (channel_is_open(&box->channel))
        shutdown(box->channel.watch.fd, SHUT_RD);
}

void box_destroy(struct box *box)
{
    while (!LIST_EMPTY(&box->seats))
        seat_destroy(LIST_FIRST(&box->seats));
    if (channel_is_open(&box->channel))
        kill_init(box);
    channel_close(&box->channel);
    timer_stop(&box->kill_timer);
    timer_stop(&box->park_timer);
    fd_watch_close(&box->init);
    LIST_REMOVE(box, link);
    free(box->failure);
    free(box);
}

void box_free_if_done(struct box *box)
{
    struct sandboxes *sandboxes = box->sandboxes;

    if (!box->released || box->closing || channel_is_open(&box->channel) ||
        !LIST_EMPTY(&box->seats))
        return;
    box->quota->box_remains -= box->shared;
    box_destroy(box);
    sandboxes_box_freed(sandboxes);
}

static void on_park_timer(struct timer *timer)
{
    struct box *box = CONTAINER_OF(timer, struct box, park_timer);
    struct error ignored; /* the next cell will meet it again, and has someone to tell */
    struct seat *seat;

    if (!box->parked && !box->retired && seat_open(box, &box->parked_limits, &seat, &ignored) == 0)
        seat_park(seat, &box->parked);
}

void box_park_now(struct box *box)
{
    if (box->park_timer.armed)
        timer_set(&box->park_timer, 0);
}

struct seat *box_take_parked(struct box *box, const struct limits *limits)
{
    if (memcmp(limits, &box->parked_limits, sizeof(*limits)) != 0)
        seat_drop_parked(&box->parked);
    struct seat *seat = box->parked;

    box->parked = NULL;
    box->parked_limits = *limits;
    timer_set(&box->park_timer, clock_now_ms() + BUILD_AHEAD_DELAY_MS);
    return seat;
}

static void on_message(struct channel *channel, struct message *message)
{
    struct box *box = CONTAINER_OF(channel, struct box, channel);
    struct seat *seat;

    switch (message->type) {
    case MESSAGE_BORN:
        box->born = true;
        if (message->fds.count == 1 && box->init.fd < 0) {
            box->init.fd = fd_take(&message->fds.fds[0]);
            fd_watch_set(&box->init, box->shared ? POLLIN : 0);
        }
        break;
    case MESSAGE_READY:
        if (box->series && !box->failure)
            shared_on_ready(box);
        break;
    case MESSAGE_LASTING:
        if (box->series)
            shared_on_lasting(box, message);
        break;
    case MESSAGE_BROKEN:
        box->raced = message->value == FAILED_STALE;
        if (!box->failure)
            box->failure = strdup(message->body);
        break;
    default:
        LIST_FOREACH (seat, &box->seats, link) {
            if (seat->id == message->seat) {
                seat_deliver(seat, message);
                break;
            }
        }
    }
}

static void on_closed(struct channel *channel)
{
    struct box *box = CONTAINER_OF(channel, struct box, channel);
    const char *why = box->failure ? box->failure
                      : box->born  ? "the sandbox's init was killed"
                                   : "the launcher died before it had made the sandbox";
    struct message broken = {.type = MESSAGE_BROKEN, .body = why, .length = strlen(why)};
    struct seat *seat;

    timer_stop(&box->park_timer);
    box->closing = true;
    /* First, so that no seat's second try is made in this box. */
    if (box->series)
        shared_on_closing(box);
    LIST_FOREACH (seat, &box->seats, link)
        seat_deliver(seat, &broken);
    if (box->series)
        shared_on_closed(box, why);
    box->closing = false;
    box_free_if_done(box);
}

static void on_kill_timer(struct timer *timer)
{
    struct box *box = CONTAINER_OF(timer, struct box, kill_timer);

    if (!box->born && channel_is_open(&box->channel))
        timer_set(timer, clock_now_ms() + END_WAIT_MS);
    kill_init(box);
}

struct box_order box_order_for(const struct job_spec *spec, enum box_use use)
{
    struct box_order order = {
        .uid = spec->user.uid,
        .pid_namespace = spec->confinement.mode != MODE_NONE && use != BOX_SHARED,
        .shared = use == BOX_SHARED,
    };

    plan_encode(&order.plan, &(struct plan){spec->user, spec->confinement, use});
    return order;
}

int box_launch(struct sandboxes *sandboxes, const struct box_order *order, struct box **launched,
               struct error *error)
{
    const struct message message = {
        .type = MESSAGE_PLAN,
        .value = (int)order->lasting.count,
        .fds = order->lasting,
        .body = order->plan.data,
        .length = order->plan.length,
    };
    struct quota *quota;
    int pair[2];

    int result = quotas_find(sandboxes, order->uid, &quota, error);
    if (result < 0)
        return result;
    if (order->plan.failed)
        return error_system(error, ENOMEM, "cannot make a sandbox");
    if (order->shared && quota->box_remains >= MAX_REMAINS)
        return error_set(error, ENOBUFS,
                         "uid %u has %d named sandboxes that were closed and have not ended yet, "
                         "which is the limit; a file system that they need may be hanging",
                         order->uid, MAX_REMAINS);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_system(error, errno, "cannot make a sandbox's channel");
    CLEANUP_CLOSE int ours = pair[0];
    CLEANUP_CLOSE int theirs = pair[1];
    result = wire_send(ours, &message, MSG_DONTWAIT);
    if (result < 0)
        return error_system(error, -result, "cannot send a sandbox its plan");
    result = sandboxes_launch(sandboxes, theirs, order->pid_namespace, error);
    if (result < 0)
        return result;

    struct box *box = calloc(1, sizeof(*box));
    if (!box)
        return error_system(error, ENOMEM, "cannot make a sandbox");
    box->sandboxes = sandboxes;
    box->quota = quota;
    fd_watch_init(&box->init, sandboxes->loop, -1, on_init_gone);
    box->shared = order->shared;
    box->launched_us = clock_now_us();
    box->channel.received = on_message;
    box->channel.closed = on_closed;
    channel_open(&box->channel, sandboxes->loop, fd_take(&ours));
    timer_init(&box->kill_timer, sandboxes->loop, on_kill_timer);
    timer_init(&box->park_timer, sandboxes->loop, on_park_timer);
    LIST_INSERT_HEAD(&sandboxes->boxes, box, link);
    *launched = box;
    return 0;
}

bool box_has_jobs(const struct box *box, const struct seat *except)
{
    const struct seat *seat;

    LIST_FOREACH (seat, &box->seats, link)
        if (seat != except && seat != box->parked && !seat->abandoned)
            return true;
    return false;
}

void box_refuse(struct box *box, const char *why)
{
    if (!box->failure)
        box->failure = strdup(why);
    channel_finish(&box->channel);
}

void box_retire(struct box *box)
{
    struct seat *parked = box->parked;

    box->retired = true;
    box->parked = NULL;
    timer_stop(&box->park_timer);
    if (parked) {
        seat_abandon(parked); /* which comes back here */
        return;
    }
    if (box->released || box_has_jobs(box, NULL))
        return;
    box->released = true;
    box->quota->box_remains += box->shared;
    channel_finish(&box->channel);
    timer_set(&box->kill_timer, clock_now_ms() + END_WAIT_MS);
    box_free_if_done(box);
}
