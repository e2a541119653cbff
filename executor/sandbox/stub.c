/* One cgroup and the process that starts in it, from asking for them to removing the cgroup. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#include "executor/sandbox/cgroup_limits.h"
#include "executor/sandbox/internal.h"

#define RETRY_MAX_MS 5000
/* An init that is stopped or stuck reads nothing, and must not make us keep signals without end. */
#define MAX_QUEUED_SIGNALS 64

static const struct cgroup_tree *tree_of(const struct stub *stub)
{
    return &stub->sandbox->sandboxes->tree;
}

static void retry_later(struct stub *stub)
{
    stub->retry_ms = MIN(stub->retry_ms * 2 + 1, RETRY_MAX_MS);
    timer_set(&stub->timer, clock_now_ms() + stub->retry_ms);
}

void stub_destroy(struct stub *stub)
{
    timer_stop(&stub->timer);
    fd_close(&stub->socket);
    fd_close(&stub->kill_fd);
    LIST_REMOVE(stub, link);
    free(stub);
}

static void remove_if_done(struct stub *stub)
{
    if (!stub->abandoned || !stub->empty || stub->removing || stub->kill_fd >= 0)
        return;
    stub->removing = true;
    timer_stop(&stub->timer);
    loop_rmdir(stub->sandbox->sandboxes->loop, &stub->remove_task, tree_of(stub)->dir,
               stub->cgroup_name);
}

static void on_removed(struct task *task, int result)
{
    struct stub *stub = CONTAINER_OF(task, struct stub, remove_task);
    struct sandbox *sandbox = stub->sandbox;

    stub->removing = false;
    /* The kernel can count a process for a moment after it has been reaped. */
    if (result == -EBUSY && stub->retry_ms < RETRY_MAX_MS) {
        retry_later(stub);
        return;
    }
    stub_destroy(stub);
    sandbox->stub_left(sandbox);
}

static void on_killed(struct task *task, int result)
{
    struct stub *stub = CONTAINER_OF(task, struct stub, kill_task);

    (void)result;
    fd_close(&stub->kill_fd);
    remove_if_done(stub);
}

void stub_signal(struct stub *stub, int signal)
{
    const struct message message = {.type = MESSAGE_SIGNAL, .value = signal, .stub = stub->id};
    struct channel *channel = &stub->sandbox->channel;

    if (!channel_is_behind(channel))
        stub->signals_queued = 0;
    if (stub->empty || stub->signals_queued == MAX_QUEUED_SIGNALS)
        return;
    stub->signals_queued++;
    channel_send(channel, &message);
}

/* Both asks the init and writes cgroup.kill: we may have no descriptor, or it may be stopped. With
 * no cgroup, only the init can. */
void stub_kill(struct stub *stub)
{
    char path[LAUNCH_CGROUP_NAME_BYTES + sizeof("/cgroup.kill")];

    if (stub->empty || stub->kill_fd >= 0)
        return;
    stub_signal(stub, SIGKILL);
    if (tree_of(stub)->dir < 0) {
        pidfd_send_signal(stub->sandbox->init.fd, SIGCONT, NULL, 0);
        return;
    }
    snprintf(path, sizeof(path), "%s/cgroup.kill", stub->cgroup_name);
    stub->kill_fd = openat(tree_of(stub)->dir, path, O_WRONLY | O_CLOEXEC);
    if (stub->kill_fd >= 0)
        loop_write(stub->sandbox->sandboxes->loop, &stub->kill_task, stub->kill_fd, "1", 1);
}

static void on_timer(struct timer *timer)
{
    struct stub *stub = CONTAINER_OF(timer, struct stub, timer);

    if (stub->empty) {
        remove_if_done(stub);
    } else if (cgroup_populated(tree_of(stub)->dir, stub->cgroup_name)) {
        stub_kill(stub);
        retry_later(stub);
    } else {
        stub_deliver(stub, &(struct message){.type = MESSAGE_EMPTY});
    }
}

void stub_deliver(struct stub *stub, struct message *message)
{
    const struct exit_report *report = message->body;

    if (stub->empty)
        return;
    if (message->type == MESSAGE_EXITED &&
        (message->length < offsetof(struct exit_report, leftovers) ||
         report->leftover_count > LAUNCH_MAX_LEFTOVERS))
        return;
    stub->empty =
        message->type == MESSAGE_EMPTY || (message->type == MESSAGE_EXITED && report->empty);
    if (stub->empty) {
        stub->retry_ms = 0;
        stub->sandbox->quota->stub_remains -= stub->abandoned;
    }
    /* With no init to send MESSAGE_EMPTY, the timer polls cgroup.events. */
    if (message->type == MESSAGE_BROKEN)
        timer_set(&stub->timer, 0);
    if (!stub->abandoned)
        stub->report(stub->owner, message);
    /* Second, so that the owner hears of the exit first, and may abandon the stub instead. */
    if (!stub->abandoned && stub->empty && message->type == MESSAGE_EXITED)
        stub->report(stub->owner, &(struct message){.type = MESSAGE_EMPTY});
    remove_if_done(stub);
}

int stub_open(struct sandbox *sandbox, const struct limits *limits, struct stub **opened,
              struct error *error)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_system(error, errno, "cannot make a job's channel");
    CLEANUP_CLOSE int ours = pair[0];
    CLEANUP_CLOSE int theirs = pair[1];
    const struct message request = {
        .type = MESSAGE_STUB,
        .stub = ++sandbox->sandboxes->last_stub,
        .body = limits,
        .length = sizeof(*limits),
        .fds = {{theirs}, 1},
    };
    int result = channel_send(&sandbox->channel, &request);
    /* An init that has already given up has left its reason in the channel, for the stub. */
    if (result < 0 && !(result == -EPIPE && channel_is_open(&sandbox->channel)))
        return error_system(error, -result, "cannot reach the sandbox");
    struct stub *stub = xcalloc(1, sizeof(*stub));
    stub->sandbox = sandbox;
    stub->id = request.stub;
    cgroup_name_for_stub(sandbox->quota->uid, stub->id, stub->cgroup_name);
    stub->socket = fd_take(&ours);
    stub->kill_fd = -1;
    stub->kill_task.done = on_killed;
    stub->remove_task.done = on_removed;
    timer_init(&stub->timer, sandbox->sandboxes->loop, on_timer);
    LIST_INSERT_HEAD(&sandbox->stubs, stub, link);
    *opened = stub;
    return 0;
}

void stub_abandon(struct stub *stub)
{
    stub->abandoned = true;
    stub->sandbox->quota->stub_remains += !stub->empty;
    fd_close(&stub->socket);
    stub_kill(stub);
    stub->sandbox->stub_left(stub->sandbox);
    remove_if_done(stub);
}

void stub_drop_parked(struct stub **place)
{
    if (*place)
        stub_abandon(*place);
    *place = NULL;
}

/* A parked stub has nothing to report but its end. It is not replaced until a job asks again. */
static void on_parked_report(void *place, struct message *message)
{
    (void)message;
    stub_drop_parked(place);
}

void stub_park(struct stub *stub, struct stub **place)
{
    stub->built_ahead = true;
    stub->report = on_parked_report;
    stub->owner = place;
    *place = stub;
}
