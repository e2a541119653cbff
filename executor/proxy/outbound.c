/*
 * A job's connection: judged by where it was going, then resolved, dialled and relayed. The job's
 * connect() has succeeded before any of that, so a refusal or a failure reaches it as a reset.
 */
#include <stdio.h>
#include <string.h>

#include "executor/bounds.h"
#include "executor/proxy/etc.h"
#include "executor/proxy/gateway.h"
#include "executor/proxy/kernel.h"
#include "executor/proxy/relay.h"
#include "lib/alloc.h"

/* After this long, a diagnosis should say that the server has not accepted. */
#define SLOW_ANSWER_MS 500
/* With autotuning, a job could park megabytes in each connection, outside its cgroup. */
#define RECEIVE_BYTES (1024 * 1024)

enum target {
    TARGET_NAME,
    TARGET_ADDRESS,
    TARGET_HOST_PORT
};

struct outbound {
    LIST_ENTRY(outbound) link;
    struct gateway *gateway;
    struct job *job;
    enum target target;
    struct destination_report destination;
    bool reported, slow, explained;
    struct timer slow_timer;
    struct name_waiter waiter;
    struct dial dial;
    const struct upstream *upstream;
    struct fd_watch tunnel; /* while the upstream proxy has not answered CONNECT */
    struct buffer origin;
    struct inspection inspection;
    struct inspector inspector;
    struct relay relay;
};

static void report(const struct outbound *outbound, enum destination_event event, int64_t number)
{
    struct destination_report report = outbound->destination;

    report.event = event;
    report.number = number;
    gateway_report(outbound->gateway, &report);
}

static void report_dialled(struct outbound *outbound)
{
    if (!outbound->reported)
        report(outbound, DESTINATION_DIALLED, 0);
    outbound->reported = true;
}

static void destroy(struct outbound *outbound)
{
    name_cancel(&outbound->waiter);
    timer_stop(&outbound->slow_timer);
    dial_stop(&outbound->dial);
    fd_watch_close(&outbound->tunnel);
    relay_close(&outbound->relay);
    inspector_free(&outbound->inspector);
    buffer_free(&outbound->origin);
    job_release(outbound->job);
    LIST_REMOVE(outbound, link);
    outbound->gateway->proxy->outbound_count--;
    gateway_end_if_unused(outbound->gateway);
    free(outbound);
}

static void end_with(struct outbound *outbound, enum destination_event event, int64_t number)
{
    report(outbound, event, number);
    destroy(outbound);
}

static void report_unsent(const struct outbound *outbound)
{
    if (relay_holds_output(&outbound->relay))
        report(outbound, DESTINATION_UNSENT, 0);
}

static void fail(struct outbound *outbound, int code)
{
    struct pollfd job = {.fd = outbound->relay.job.watch.fd, .events = POLLRDHUP};

    report_dialled(outbound);
    /* A job that has closed its socket will not see the reset. */
    if (poll(&job, 1, 0) > 0)
        report_unsent(outbound);
    if (outbound->upstream)
        end_with(outbound, DESTINATION_UPSTREAM, -code);
    else
        end_with(outbound, DESTINATION_FAILED, code);
}

/* On a connection to an allowed address any name will do, unless it is denied. */
static bool accepts_name(struct inspection *inspection, const char *host, size_t length)
{
    struct outbound *outbound = CONTAINER_OF(inspection, struct outbound, inspection);
    struct destination_report other = outbound->destination;
    bool by_name = outbound->target == TARGET_NAME;

    if (host_name_normalize(host, length, other.host))
        return !by_name;
    bool denied = rules_judge_name(&outbound->job->rules, other.host, other.port) == REFUSED_DENIED;

    if (by_name ? strcmp(other.host, outbound->destination.host) == 0 : !denied)
        return true;
    other.event = denied ? REFUSED_DENIED : REFUSED_OTHER_NAME;
    gateway_report(outbound->gateway, &other);
    outbound->explained = true;
    return false;
}

static void on_delivered(struct relay *relay, int64_t bytes)
{
    report(CONTAINER_OF(relay, struct outbound, relay), DESTINATION_DELIVERED, bytes);
}

static void on_ended(struct relay *relay, bool refused)
{
    struct outbound *outbound = CONTAINER_OF(relay, struct outbound, relay);

    if (refused && !outbound->explained)
        report(outbound, REFUSED_MALFORMED, 0);
    destroy(outbound);
}

static void start_relay(struct outbound *outbound, int socket)
{
    timer_stop(&outbound->slow_timer);
    if (outbound->slow)
        report(outbound, DESTINATION_ANSWERED, 0);
    outbound->relay.far.watch.fd = socket;
    if (outbound->target != TARGET_HOST_PORT) {
        outbound->inspection.accepts = accepts_name;
        outbound->inspection.port = outbound->destination.port;
        inspector_init(&outbound->inspector, &outbound->inspection);
        outbound->relay.inspector = &outbound->inspector;
    }
    relay_start(&outbound->relay);
}

static void on_tunnel(struct fd_watch *watch, unsigned revents)
{
    struct outbound *outbound = CONTAINER_OF(watch, struct outbound, tunnel);
    struct buffer *answer = &outbound->relay.job.pending;
    ssize_t got = recv(watch->fd, buffer_reserve(answer, 4 * KIB), 4 * KIB, 0);
    size_t used;

    (void)revents;
    if (got <= 0) {
        if (got == 0 || errno != EAGAIN)
            fail(outbound, got ? errno : ECONNRESET);
        return;
    }
    buffer_commit(answer, (size_t)got);
    int status = upstream_read_answer(answer->data, answer->length, &used);
    if (status / 100 == 2) {
        buffer_drop_front(answer, used);
        fd_watch_set(watch, 0);
        start_relay(outbound, fd_take(&watch->fd));
    } else if (status) {
        end_with(outbound, DESTINATION_UPSTREAM, status);
    }
}

static void open_tunnel(struct outbound *outbound, int socket)
{
    CLEANUP_BUFFER struct buffer request = {0};

    outbound->tunnel.fd = socket;
    upstream_put_connect(&request, outbound->upstream, outbound->destination.host,
                         outbound->destination.port);
    if (send(socket, request.data, request.length, MSG_NOSIGNAL) == (ssize_t)request.length)
        fd_watch_set(&outbound->tunnel, POLLIN);
    else
        fail(outbound, ECONNRESET);
}

static void on_dialled(struct dial *dial, int socket)
{
    struct outbound *outbound = CONTAINER_OF(dial, struct outbound, dial);
    const struct destination_report *destination = &outbound->destination;

    if (socket < 0) {
        fail(outbound, -socket);
        return;
    }
    if (outbound->upstream && destination->port != HTTP_PORT) {
        open_tunnel(outbound, socket);
        return;
    }
    /* Most proxies refuse CONNECT to port 80, and take such requests with a whole URL instead. */
    if (outbound->upstream) {
        buffer_append_string(&outbound->origin, "http://");
        upstream_put_authority(&outbound->origin, destination->host, destination->port);
        outbound->inspection.origin = outbound->origin.data;
        outbound->inspection.headers = buffer_string(&outbound->upstream->headers);
    }
    start_relay(outbound, socket);
}

static void dial(struct outbound *outbound, const struct addresses *addresses)
{
    dial_start(&outbound->dial, outbound->gateway->proxy->loop, addresses,
               outbound->upstream ? outbound->upstream->port : outbound->destination.port, NULL,
               on_dialled);
    report_dialled(outbound);
}

static enum destination_event judge_answer(const struct outbound *outbound,
                                           const struct in6_addr *address)
{
    const struct gateway *gateway = outbound->gateway;
    uint16_t port = outbound->destination.port;
    enum destination_event verdict =
        rules_judge_answer(&outbound->job->rules, address, port, false);
    struct in6_addr inner = address_unwrap(address);

    if (verdict != ALLOWED || (!kernel_is_own_address(gateway->proxy->route, address) &&
                               (IN6_ARE_ADDR_EQUAL(&inner, address) ||
                                !kernel_is_own_address(gateway->proxy->route, &inner))))
        return verdict;
    return rules_judge_answer(&outbound->job->rules, address, port, true);
}

/* The addresses that are dialled are the very ones that were judged. */
static void on_resolved(struct name_waiter *waiter, const struct name *name)
{
    struct outbound *outbound = CONTAINER_OF(waiter, struct outbound, waiter);
    const struct addresses *found = &name->addresses;
    struct addresses allowed = {0};

    if (name->completed && !outbound->upstream &&
        rules_judge_name(&outbound->job->rules, name->completed, outbound->destination.port) ==
            REFUSED_DENIED) {
        end_with(outbound, REFUSED_DENIED, 0);
        return;
    }
    for (size_t i = 0; i < found->count; i++)
        if (outbound->upstream || judge_answer(outbound, &found->items[i]) == ALLOWED)
            addresses_add(&allowed, &found->items[i]);
    if (allowed.count) {
        dial(outbound, &allowed);
    } else if (found->count) {
        outbound->destination.address = found->items[0];
        end_with(outbound, judge_answer(outbound, &found->items[0]), 0);
    } else {
        fail(outbound, name->failure);
    }
}

static void on_slow(struct timer *timer)
{
    struct outbound *outbound = CONTAINER_OF(timer, struct outbound, slow_timer);

    outbound->slow = true;
    report_dialled(outbound);
    report(outbound, DESTINATION_FAILED, EINPROGRESS);
}

static void connect_onward(struct outbound *outbound, struct name *name)
{
    struct proxy *proxy = outbound->gateway->proxy;
    const struct destination_report *destination = &outbound->destination;

    timer_set(&outbound->slow_timer, clock_now_ms() + SLOW_ANSWER_MS);
    if (outbound->target != TARGET_HOST_PORT)
        outbound->upstream =
            upstreams_choose(&proxy->upstreams, destination->host, destination->port);
    if (outbound->upstream && !outbound->upstream->is_usable) {
        fail(outbound, 0);
        return;
    }
    if (outbound->upstream)
        name = &proxy->upstream_names[outbound->upstream == &proxy->upstreams.other];
    if (name) {
        name_resolve(name, &outbound->waiter, on_resolved);
        return;
    }
    struct addresses addresses = outbound->target == TARGET_HOST_PORT
                                     ? dial_loopback()
                                     : (struct addresses){{destination->address}, 1};
    dial(outbound, &addresses);
}

static enum destination_event judge(const struct outbound *outbound, const struct job *job)
{
    const struct destination_report *destination = &outbound->destination;
    const struct rules *rules = &job->rules;

    if (outbound->target == TARGET_NAME)
        return rules_judge_name(rules, destination->host, destination->port);
    return outbound->target == TARGET_ADDRESS
               ? rules_judge_address(rules, &destination->address, destination->port)
               : rules_judge_host_port(rules, destination->port);
}

/* See NO_CGROUP_BIT. */
static struct job *find_allowed(const struct outbound *outbound, struct job *job)
{
    for (; job && (job->cgroup_id & NO_CGROUP_BIT); job = LIST_NEXT(job, link))
        if (judge(outbound, job) == ALLOWED)
            return job;
    return NULL;
}

/* With TPROXY, the socket's own address is the one that the job asked for. */
static bool identify(struct outbound *outbound, const union socket_address *client,
                     struct name **name)
{
    struct destination_report *destination = &outbound->destination;
    const struct addresses loopback = dial_loopback();
    union socket_address server = {0};

    if (getsockname(outbound->relay.job.watch.fd, &server.any, &(socklen_t){sizeof(server)}) < 0)
        return false;
    destination->address = address_from_socket(&server, &destination->port);
    destination->cgroup_id =
        kernel_socket_owner(outbound->gateway->owners, IPPROTO_TCP, client, &server);
    struct job *job = gateway_find_job(outbound->gateway, destination->cgroup_id);
    if (!job)
        return false;
    *name = stub_find(outbound->gateway, &destination->address);
    if (*name) {
        outbound->target = TARGET_NAME;
        snprintf(destination->host, sizeof(destination->host), "%s", (*name)->text);
    } else if (IN6_ARE_ADDR_EQUAL(&destination->address, &loopback.items[0]) ||
               IN6_ARE_ADDR_EQUAL(&destination->address, &loopback.items[1])) {
        outbound->target = TARGET_HOST_PORT;
        snprintf(destination->host, sizeof(destination->host), "localhost");
    } else {
        outbound->target = TARGET_ADDRESS;
        address_format(&destination->address, destination->host);
    }
    outbound->job = find_allowed(outbound, job) ?: job;
    outbound->job->references++;
    destination->cgroup_id = outbound->job->cgroup_id;
    return true;
}

void outbound_accept(struct listener *listener, int socket, const union socket_address *client)
{
    static const struct relay_events events = {on_delivered, on_ended};
    struct gateway *gateway = listener->gateway;
    struct proxy *proxy = gateway->proxy;
    struct outbound *outbound = xcalloc(1, sizeof(*outbound));
    struct name *name = NULL;

    outbound->gateway = gateway;
    relay_init(&outbound->relay, proxy->loop, socket, -1, &events);
    fd_watch_init(&outbound->tunnel, proxy->loop, -1, on_tunnel);
    timer_init(&outbound->slow_timer, proxy->loop, on_slow);
    LIST_INSERT_HEAD(&gateway->outbound, outbound, link);
    proxy->outbound_count++;
    if (!identify(outbound, client, &name)) {
        destroy(outbound);
        return;
    }
    enum destination_event verdict = judge(outbound, outbound->job);
    if (verdict == ALLOWED && proxy->outbound_count > MAX_USER_CONNECTIONS)
        verdict = REFUSED_CONNECTIONS;
    if (verdict != ALLOWED) {
        end_with(outbound, verdict, 0);
        return;
    }
    setsockopt(socket, SOL_SOCKET, SO_RCVBUF, &(int){RECEIVE_BYTES}, sizeof(int));
    connect_onward(outbound, name);
}

void outbound_report_all(struct gateway *gateway, uint64_t cgroup_id)
{
    struct outbound *outbound;

    LIST_FOREACH (outbound, &gateway->outbound, link) {
        if (outbound->job->cgroup_id == cgroup_id) {
            report_dialled(outbound);
            report_unsent(outbound);
        }
    }
}

bool outbound_has_more(const struct gateway *gateway, uint64_t cgroup_id, bool dialling)
{
    const struct outbound *outbound;

    LIST_FOREACH (outbound, &gateway->outbound, link) {
        const struct relay *relay = &outbound->relay;

        if (outbound->job->cgroup_id != cgroup_id || relay->far.shut || relay->job.broken ||
            relay->far.broken)
            continue;
        if (dialling || (relay->far.watch.fd >= 0 && relay_holds_output(relay)))
            return true;
    }
    return false;
}

void outbound_free_all(struct gateway *gateway)
{
    for (struct outbound *outbound = LIST_FIRST(&gateway->outbound), *next; outbound;
         outbound = next) {
        next = LIST_NEXT(outbound, link);
        destroy(outbound);
    }
}
