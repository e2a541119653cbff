#include "executor/sandbox/launch_network.h"

#include <sys/stat.h>

/* How long the result waits for what a job sent last, if it succeeded and if not. */
#define LAST_BYTES_MS 30000
#define FAILED_LAST_BYTES_MS 100
#define SAVED_PORTS_RETRY_MS 500

static struct channel *find_init(struct gateway *gateway)
{
    const struct stub *stub = *CONTAINER_OF(gateway, struct launch_network, own_gateway)->stub;

    return stub ? &stub->sandbox->channel : NULL;
}

static void on_reported(struct gateway_user *user, const struct destination_report *report)
{
    const struct launch_network *network = CONTAINER_OF(user, struct launch_network, user);

    if (network->events->destination)
        network->events->destination(network->owner, report);
}

static void leave(struct launch_network *network)
{
    timer_stop(&network->ports_timer);
    publish_withdraw(&network->ports);
    gateway_leave(&network->user);
}

/* The ports first: the caller may ask for them again as soon as it has the result. */
static void on_settled(struct gateway_user *user)
{
    struct launch_network *network = CONTAINER_OF(user, struct launch_network, user);

    leave(network);
    network->events->emptied(network->owner);
}

/* Another job of the workspace may hold one of them, for only a moment. */
static void publish_saved(struct timer *timer)
{
    struct launch_network *network = CONTAINER_OF(timer, struct launch_network, ports_timer);

    if (publish_ports(network->gateway, network->spec, PUBLISH_SAVED, &network->ports, NULL) < 0)
        timer_set(timer, clock_now_ms() + SAVED_PORTS_RETRY_MS);
}

int launch_network_open(struct launch_network *network, struct sandboxes *sandboxes,
                        struct shared *shared, struct error *error)
{
    const struct job_spec *spec = network->spec;

    timer_init(&network->ports_timer, sandboxes->loop, publish_saved);
    gateway_init(&network->own_gateway, sandboxes, spec->user.uid, find_init);
    network->gateway = shared ? shared_gateway(shared) : &network->own_gateway;
    network->user = (struct gateway_user){
        .confinement = &spec->confinement, .reported = on_reported, .settled = on_settled};
    int result = publish_ports(network->gateway, spec, PUBLISH_ASKED, &network->ports, error);

    if (shared)
        shared_publish_saved(shared, spec);
    else
        publish_saved(&network->ports_timer);
    return result;
}

void launch_network_join(struct launch_network *network)
{
    const struct stub *stub = *network->stub;
    struct gateway *gateway = network->gateway;
    struct message *sockets = &stub->sandbox->gateway;
    struct stat cgroup = {0};

    if (network->spec->confinement.network == NETWORK_HOST)
        return;
    if (gateway == &network->own_gateway) {
        gateway_leave(&network->user);
        gateway_close(gateway); /* that of a sandbox which proved stale */
        gateway_take_sockets(gateway, sockets->value, &sockets->fds);
    } else if (gateway->sandboxes->tree.dir < 0) {
        cgroup.st_ino = stub->id | NO_CGROUP_BIT;
    } else {
        fstatat(gateway->sandboxes->tree.dir, stub->cgroup_name, &cgroup, 0);
    }
    gateway_join(gateway, &network->user, cgroup.st_ino);
}

void launch_network_settle(struct launch_network *network, bool succeeded)
{
    if (gateway_settle(&network->user, succeeded ? LAST_BYTES_MS : FAILED_LAST_BYTES_MS))
        network->events->keeping(network->owner);
    else
        on_settled(&network->user);
}

void launch_network_close(struct launch_network *network)
{
    leave(network);
    gateway_close(&network->own_gateway);
}
