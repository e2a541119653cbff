/* One cgroup and the process that starts in it, from asking for them to removing the cgroup. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#include "executor/sandbox/cgroup_limits.h"
#include "executor/sandbox/internal.h"

#define RETRY_MAX_MS 5000
/* An init that is stopped or stuck reads nothing, and must not make us keep signals without end. */
#define MAX_QUEUED_SIGNALS 64

static const struct cgroup_tree *tree_of(const struct seat *seat)
{
    return &seat->box->sandboxes->tree;
}

static void retry_later(struct seat *seat)
{
    seat->retry_ms = MIN(seat->retry_ms * 2 + 1, RETRY_MAX_MS);
    timer_set(&seat->timer, clock_now_ms() + seat->retry_ms);
}

void seat_destroy(struct seat *seat)
{
    timer_stop(&seat->timer);
    fd_close(&seat->socket);
    fd_close(&seat->kill_fd);
    LIST_REMOVE(seat, link);
    free(seat);
}

static void remove_if_done(struct seat *seat)
{
    if (!seat->abandoned || !seat->empty || seat->removing || seat->kill_fd >= 0)
        return;
    seat->removing = true;
    timer_stop(&seat->timer);
    loop_rmdir(seat->box->sandboxes->loop, &seat->remove_task, tree_of(seat)->dir,
               seat->cgroup_name);
}

static void on_removed(struct task *task, int result)
{
    struct seat *seat = CONTAINER_OF(task, struct seat, remove_task);
    struct box *box = seat->box;

    seat->removing = false;
    /* The kernel can count a process for a moment after it has been reaped. */
    if (result == -EBUSY && seat->retry_ms < RETRY_MAX_MS) {
        retry_later(seat);
        return;
    }
    seat_destroy(seat);
    box_free_if_done(box);
}

static void on_killed(struct task *task, int result)
{
    struct seat *seat = CONTAINER_OF(task, struct seat, kill_task);

    (void)result;
    fd_close(&seat->kill_fd);
    remove_if_done(seat);
}

void seat_signal(struct seat *seat, int signal)
{
    const struct message message = {.type = MESSAGE_SIGNAL, .value = signal, .seat = seat->id};
    struct channel *channel = &seat->box->channel;

    if (!channel_is_behind(channel))
        seat->signals_queued = 0;
    if (seat->empty || seat->signals_queued == MAX_QUEUED_SIGNALS)
        return;
    seat->signals_queued++;
    channel_send(channel, &message);
}

/* Both ways: the init works when we are out of descriptors, and the cgroup when it is stopped. */
void seat_kill(struct seat *seat)
{
    char path[LAUNCH_CGROUP_NAME_BYTES + sizeof("/cgroup.kill")];

    if (seat->empty || seat->kill_fd >= 0)
        return;
    seat_signal(seat, SIGKILL);
    snprintf(path, sizeof(path), "%s/cgroup.kill", seat->cgroup_name);
    seat->kill_fd = openat(tree_of(seat)->dir, path, O_WRONLY | O_CLOEXEC);
    if (seat->kill_fd >= 0)
        loop_write(seat->box->sandboxes->loop, &seat->kill_task, seat->kill_fd, "1", 1);
}

static void on_timer(struct timer *timer)
{
    struct seat *seat = CONTAINER_OF(timer, struct seat, timer);

    if (seat->empty) {
        remove_if_done(seat);
    } else if (cgroup_populated(tree_of(seat)->dir, seat->cgroup_name)) {
        seat_kill(seat);
        retry_later(seat);
    } else {
        seat_deliver(seat, &(struct message){.type = MESSAGE_EMPTY});
    }
}

void seat_deliver(struct seat *seat, struct message *message)
{
    const struct exit_report *report = message->body;

    if (seat->empty)
        return;
    if (message->type == MESSAGE_EXITED &&
        (message->length < offsetof(struct exit_report, leftovers) ||
         report->leftover_count > LAUNCH_MAX_LEFTOVERS))
        return;
    seat->empty =
        message->type == MESSAGE_EMPTY || (message->type == MESSAGE_EXITED && report->empty);
    if (seat->empty) {
        seat->retry_ms = 0;
        seat->box->quota->seat_remains -= seat->abandoned;
    }
    /* With no init to say when it is empty, the cgroup has to be asked. */
    if (message->type == MESSAGE_BROKEN)
        timer_set(&seat->timer, 0);
    if (!seat->abandoned)
        seat->report(seat->owner, message);
    /* Second, so that the owner hears of the exit first, and may abandon the seat instead. */
    if (!seat->abandoned && seat->empty && message->type == MESSAGE_EXITED)
        seat->report(seat->owner, &(struct message){.type = MESSAGE_EMPTY});
    remove_if_done(seat);
}

int seat_open(struct box *box, const struct limits *limits, struct seat **opened,
              struct error *error)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_system(error, errno, "cannot make a job's channel");
    CLEANUP_CLOSE int ours = pair[0];
    CLEANUP_CLOSE int theirs = pair[1];
    const struct message request = {
        .type = MESSAGE_SEAT,
        .seat = ++box->sandboxes->last_seat,
        .body = limits,
        .length = sizeof(*limits),
        .fds = {{theirs}, 1},
    };
    struct seat *seat = calloc(1, sizeof(*seat));
    int result = seat ? channel_send(&box->channel, &request) : -ENOMEM;
    /* An init that has already given up has left its reason in the channel, for the seat. */
    if (result < 0 && !(result == -EPIPE && channel_is_open(&box->channel))) {
        free(seat);
        return error_system(error, -result, "cannot reach the sandbox");
    }
    seat->box = box;
    seat->id = request.seat;
    cgroup_name_for_seat(box->quota->uid, seat->id, seat->cgroup_name);
    seat->socket = fd_take(&ours);
    seat->kill_fd = -1;
    seat->kill_task.done = on_killed;
    seat->remove_task.done = on_removed;
    timer_init(&seat->timer, box->sandboxes->loop, on_timer);
    LIST_INSERT_HEAD(&box->seats, seat, link);
    *opened = seat;
    return 0;
}

int seat_open_alone(struct sandboxes *sandboxes, const struct box_order *order,
                    const struct limits *limits, struct seat **seat, struct error *error)
{
    struct box *box;

    int result = box_launch(sandboxes, order, &box, error);
    if (result < 0)
        return result;
    result = seat_open(box, limits, seat, error);
    box_retire(box);
    return result;
}

void seat_abandon(struct seat *seat)
{
    seat->abandoned = true;
    seat->box->quota->seat_remains += !seat->empty;
    fd_close(&seat->socket);
    seat_kill(seat);
    if (seat->box->retired)
        box_retire(seat->box);
    remove_if_done(seat);
}

void seat_drop_parked(struct seat **place)
{
    if (*place)
        seat_abandon(*place);
    *place = NULL;
}

/* A parked seat has nothing to report but its end. It is not replaced until a job asks again. */
static void on_parked_report(void *place, struct message *message)
{
    (void)message;
    seat_drop_parked(place);
}

void seat_park(struct seat *seat, struct seat **place)
{
    seat->report = on_parked_report;
    seat->owner = place;
    *place = seat;
}
