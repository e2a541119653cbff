/* The daemon's end of one init. A sandbox is freed once its init and all its stubs are gone. */
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/utsname.h>

#include "executor/sandbox/internal.h"

/* An init that has not ended this long after being told to is stuck, most likely on a mount. */
#define END_WAIT_MS 2000

static void kill_init(const struct sandbox *sandbox)
{
    if (sandbox->init.fd >= 0)
        pidfd_send_signal(sandbox->init.fd, SIGKILL, NULL, 0);
}

/* A shared sandbox's stubs outlive their init, and one that is parked would keep its channel open.
 */
static void on_init_gone(struct fd_watch *watch, unsigned revents)
{
    struct sandbox *sandbox = CONTAINER_OF(watch, struct sandbox, init);

    (void)revents;
    fd_watch_set(watch, 0);
    if (channel_is_open(&sandbox->channel))
        shutdown(sandbox->channel.watch.fd, SHUT_RD);
}

void sandbox_destroy(struct sandbox *sandbox)
{
    while (!LIST_EMPTY(&sandbox->stubs))
        stub_destroy(LIST_FIRST(&sandbox->stubs));
    if (channel_is_open(&sandbox->channel))
        kill_init(sandbox);
    channel_close(&sandbox->channel);
    timer_stop(&sandbox->kill_timer);
    timer_stop(&sandbox->park_timer);
    fd_watch_close(&sandbox->init);
    io_close_fds(&sandbox->gateway.fds);
    LIST_REMOVE(sandbox, link);
    free(sandbox->failure);
    free(sandbox);
}

/* Tells the init of a retired sandbox to end once it has no job, and frees what has ended. */
static void end_if_unused(struct sandbox *sandbox)
{
    struct sandboxes *sandboxes = sandbox->sandboxes;

    if (sandbox->retired && !sandbox->released && !sandbox_has_jobs(sandbox, NULL)) {
        sandbox->released = true;
        sandbox->quota->sandbox_remains += sandbox->shared;
        channel_finish(&sandbox->channel);
        timer_set(&sandbox->kill_timer, clock_now_ms() + END_WAIT_MS);
    }
    if (!sandbox->released || sandbox->closing || channel_is_open(&sandbox->channel) ||
        !LIST_EMPTY(&sandbox->stubs))
        return;
    sandbox->quota->sandbox_remains -= sandbox->shared;
    sandbox_destroy(sandbox);
    if (sandboxes->stopped && LIST_EMPTY(&sandboxes->all))
        timer_set(&sandboxes->stop_timer, 0);
}

static void on_park_timer(struct timer *timer)
{
    struct sandbox *sandbox = CONTAINER_OF(timer, struct sandbox, park_timer);
    struct error ignored; /* the next launch fails in the same way, and reports it */
    struct stub *stub;

    if (!sandbox->parked && !sandbox->retired &&
        stub_open(sandbox, &sandbox->parked_limits, &stub, &ignored) == 0)
        stub_park(stub, &sandbox->parked);
}

void sandbox_park_now(struct sandbox *sandbox)
{
    if (sandbox->park_timer.armed)
        timer_set(&sandbox->park_timer, 0);
}

struct stub *sandbox_take_parked(struct sandbox *sandbox, const struct limits *limits)
{
    if (memcmp(limits, &sandbox->parked_limits, sizeof(*limits)) != 0)
        stub_drop_parked(&sandbox->parked);
    struct stub *stub = sandbox->parked;

    sandbox->parked = NULL;
    sandbox->parked_limits = *limits;
    timer_set(&sandbox->park_timer, clock_now_ms() + BUILD_AHEAD_DELAY_MS);
    return stub;
}

static void take_gateway(struct sandbox *sandbox, struct message *message)
{
    if (message->fds.count != (size_t)__builtin_popcount(message->value)) {
        sandbox_refuse(sandbox,
                       "the daemon has run out of descriptors: raise its limit on open files");
    } else if (sandbox->events) {
        sandbox->events->gateway(sandbox, message);
    } else {
        io_close_fds(&sandbox->gateway.fds);
        sandbox->gateway = (struct message){.value = message->value, .fds = message->fds};
        message->fds.count = 0;
    }
}

static void on_message(struct channel *channel, struct message *message)
{
    struct sandbox *sandbox = CONTAINER_OF(channel, struct sandbox, channel);
    struct stub *stub;

    switch (message->type) {
    case MESSAGE_BORN:
        sandbox->born = true;
        /* The launcher's word on a template may come after the template's on its init. */
        if (message->fds.count == 1 && (sandbox->init.fd < 0 || message->value)) {
            fd_watch_close(&sandbox->init);
            sandbox->init.fd = fd_take(&message->fds.fds[0]);
            fd_watch_set(&sandbox->init, sandbox->shared ? POLLIN : 0);
        }
        break;
    case MESSAGE_READY:
        if (sandbox->events && !sandbox->failure)
            sandbox->events->ready(sandbox);
        break;
    case MESSAGE_GATEWAY:
        take_gateway(sandbox, message);
        break;
    case MESSAGE_LASTING:
        if (sandbox->events)
            sandbox->events->lasting(sandbox, message);
        break;
    case MESSAGE_BROKEN:
        sandbox->raced = message->value == FAILED_STALE;
        if (!sandbox->failure)
            sandbox->failure = xstrdup(message->body);
        break;
    default:
        LIST_FOREACH (stub, &sandbox->stubs, link) {
            if (stub->id == message->stub) {
                stub_deliver(stub, message);
                break;
            }
        }
    }
}

static void on_closed(struct channel *channel)
{
    struct sandbox *sandbox = CONTAINER_OF(channel, struct sandbox, channel);
    const char *why = sandbox->failure ? sandbox->failure
                      : sandbox->born  ? "the sandbox's init was killed"
                                       : "the launcher died before it had made the sandbox";
    struct message broken = {.type = MESSAGE_BROKEN, .body = why, .length = strlen(why)};
    struct stub *stub;

    timer_stop(&sandbox->park_timer);
    sandbox->closing = true;
    /* Before the stubs are told, so that no launch retries in this sandbox. */
    if (sandbox->events)
        sandbox->events->closing(sandbox);
    LIST_FOREACH (stub, &sandbox->stubs, link)
        stub_deliver(stub, &broken);
    if (sandbox->events)
        sandbox->events->closed(sandbox, why);
    sandbox->closing = false;
    end_if_unused(sandbox);
}

static void on_kill_timer(struct timer *timer)
{
    struct sandbox *sandbox = CONTAINER_OF(timer, struct sandbox, kill_timer);

    if (!sandbox->born && channel_is_open(&sandbox->channel))
        timer_set(timer, clock_now_ms() + END_WAIT_MS);
    kill_init(sandbox);
}

struct sandbox_order sandbox_order_for(const struct job_spec *spec, enum sandbox_use use)
{
    struct sandbox_order order = {
        .uid = spec->user.uid,
        .pid_namespace = spec->confinement.mode != MODE_NONE && use != SANDBOX_SHARED,
        .shared = use == SANDBOX_SHARED,
    };
    struct utsname system = {0};
    struct plan plan = {spec->user, spec->confinement, use, spec->trace, system.nodename};

    uname(&system);
    /* Only the proxy reads these, so a change to them needs no other sandbox. */
    plan.confinement.allowed_hosts = plan.confinement.denied_hosts = (struct strings){0};
    plan_encode(&order.plan, &plan);
    return order;
}

int sandbox_start(struct sandboxes *sandboxes, const struct sandbox_order *order,
                  struct sandbox **started, struct error *error)
{
    const struct message message = {
        .type = MESSAGE_PLAN,
        .value = (int)order->lasting.count,
        .stub = order->beside_jobs,
        .fds = order->lasting,
        .body = order->plan.data,
        .length = order->plan.length,
    };
    struct quota *quota;

    int result = quotas_find(sandboxes, order->uid, &quota, error);
    if (result < 0)
        return result;
    if (order->shared && quota->sandbox_remains >= MAX_REMAINS)
        return error_set(error, ENOBUFS,
                         "uid %u has %d named sandboxes that were closed and have not ended yet, "
                         "which is the limit; a file system that they need may be hanging",
                         order->uid, MAX_REMAINS);
    int channel = order->templates && templates_have_room(order->templates)
                      ? templates_start_init(order->templates, &message, error)
                      : launcher_start_init(sandboxes, &message, order->pid_namespace, error);
    if (channel < 0)
        return channel;

    struct sandbox *sandbox = xcalloc(1, sizeof(*sandbox));
    sandbox->sandboxes = sandboxes;
    sandbox->quota = quota;
    sandbox->stub_left = end_if_unused;
    fd_watch_init(&sandbox->init, sandboxes->loop, -1, on_init_gone);
    sandbox->shared = order->shared;
    sandbox->started_us = clock_now_us();
    sandbox->channel.received = on_message;
    sandbox->channel.closed = on_closed;
    channel_open(&sandbox->channel, sandboxes->loop, channel);
    timer_init(&sandbox->kill_timer, sandboxes->loop, on_kill_timer);
    timer_init(&sandbox->park_timer, sandboxes->loop, on_park_timer);
    LIST_INSERT_HEAD(&sandboxes->all, sandbox, link);
    *started = sandbox;
    return 0;
}

bool sandbox_has_jobs(const struct sandbox *sandbox, const struct stub *except)
{
    const struct stub *stub;

    LIST_FOREACH (stub, &sandbox->stubs, link)
        if (stub != except && stub != sandbox->parked && !stub->abandoned)
            return true;
    return false;
}

void sandbox_refuse(struct sandbox *sandbox, const char *why)
{
    if (!sandbox->failure)
        sandbox->failure = xstrdup(why);
    channel_finish(&sandbox->channel);
}

void sandbox_retire(struct sandbox *sandbox)
{
    sandbox->retired = true;
    timer_stop(&sandbox->park_timer);
    stub_drop_parked(&sandbox->parked);
    end_if_unused(sandbox);
}

int sandbox_start_with_stub(struct sandboxes *sandboxes, const struct sandbox_order *order,
                            const struct limits *limits, struct stub **stub, struct error *error)
{
    struct sandbox *sandbox = NULL;
    int result = sandbox_start(sandboxes, order, &sandbox, error);

    if (!sandbox)
        return result;
    result = stub_open(sandbox, limits, stub, error);
    sandbox_retire(sandbox);
    return result;
}
