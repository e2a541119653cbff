/*
 * Answers a sandbox's DNS queries. An allowed name that exists gets a stand-in address, by which
 * its connections are later known. Any other gets NXDOMAIN, which no client retries.
 */
#include <search.h>
#include <stdio.h>
#include <string.h>

#include "executor/bounds.h"
#include "executor/proxy/dns.h"
#include "executor/proxy/gateway.h"
#include "executor/proxy/kernel.h"
#include "lib/alloc.h"

#define QUERIES_PER_TURN 32
#define HTTPS_PORT 443

struct stand_in {
    struct name name;
    struct in_addr address;
    char text[];
};

/* A query that waits for its name to be looked up. */
struct question {
    struct name_waiter waiter;
    struct gateway *gateway;
    union socket_address client;
    uint64_t cgroup_id;
    struct dns_query query;
};

static void answer(const struct question *question, ns_rcode code, const struct in_addr *address)
{
    unsigned char packet[DNS_ANSWER_BYTES];
    size_t length = dns_write_answer(&question->query, code, address, packet);

    sendto(question->gateway->stub.fd, packet, length, 0, &question->client.any,
           sizeof(question->client.v4));
}

static void report(const struct question *question, enum destination_event event)
{
    struct destination_report report = {.cgroup_id = question->cgroup_id, .event = event};

    snprintf(report.host, sizeof(report.host), "%s", question->query.name);
    gateway_report(question->gateway, &report);
}

/* One lookup is a query for A and another for AAAA. */
static void refuse(const struct question *question, enum destination_event event)
{
    struct gateway *gateway = question->gateway;
    const struct dns_query *query = &question->query;

    if (strcmp(query->name, gateway->last_refused) == 0 &&
        query->type != gateway->last_refused_type) {
        gateway->last_refused[0] = '\0';
    } else {
        snprintf(gateway->last_refused, sizeof(gateway->last_refused), "%s", query->name);
        gateway->last_refused_type = query->type;
        report(question, event);
    }
    answer(question, ns_r_nxdomain, NULL);
}

static size_t stand_in_count(const struct gateway *gateway)
{
    return gateway->stand_ins.length / sizeof(struct stand_in *);
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* A stand-in is never taken back, so NULL once there are too many. */
static struct stand_in *stand_in_for(struct gateway *gateway, const char *text)
{
    char **found = tfind(text, &gateway->stand_in_tree, compare_texts);

    if (found)
        return CONTAINER_OF(*found, struct stand_in, text);
    if (stand_in_count(gateway) >= MAX_SANDBOX_NAMES ||
        gateway->proxy->name_count >= MAX_USER_NAMES)
        return NULL;
    struct stand_in *made = xcalloc(1, sizeof(*made) + strlen(text) + 1);

    made->name.text = memcpy(made->text, text, strlen(text) + 1);
    made->address.s_addr = htonl(gateway->first_stand_in + (uint32_t)stand_in_count(gateway));
    buffer_append(&gateway->stand_ins, &made, sizeof(struct stand_in *));
    while (!tsearch(made->text, &gateway->stand_in_tree, compare_texts))
        alloc_failed();
    gateway->proxy->name_count++;
    return made;
}

_Static_assert(MAX_SANDBOX_NAMES <= STAND_IN_BLOCK_SIZE - STAND_IN_RESERVED,
               "one block holds them");

struct name *stub_find(const struct gateway *gateway, const struct in6_addr *address)
{
    uint32_t index = ntohl(address_to_v4(address).s_addr) - gateway->first_stand_in;

    return is_stand_in(address) && index < stand_in_count(gateway)
               ? &((struct stand_in **)gateway->stand_ins.data)[index]->name
               : NULL;
}

static void on_resolved(struct name_waiter *waiter, const struct name *name)
{
    struct question *question = CONTAINER_OF(waiter, struct question, waiter);

    if (name->addresses.count)
        answer(question, ns_r_noerror, &CONTAINER_OF(name, struct stand_in, name)->address);
    else
        answer(question, name->failure == ENOENT ? ns_r_nxdomain : ns_r_servfail, NULL);
    question->gateway->proxy->question_count--;
    free(question);
}

static void look_up(const struct question *asked)
{
    struct proxy *proxy = asked->gateway->proxy;
    const char *text = asked->query.name;
    struct stand_in *stand_in =
        proxy->question_count < MAX_USER_LOOKUPS ? stand_in_for(asked->gateway, text) : NULL;

    if (!stand_in) {
        refuse(asked, REFUSED_NAMES);
        return;
    }
    if (asked->query.type == ns_t_a || clock_now_ms() >= stand_in->name.expires_ms)
        report(asked, DESTINATION_LOOKED_UP);
    /* Behind an upstream proxy, the host may have no DNS for outside names. */
    if (upstreams_choose(&proxy->upstreams, text, HTTPS_PORT) ||
        upstreams_choose(&proxy->upstreams, text, HTTP_PORT)) {
        answer(asked, ns_r_noerror, &stand_in->address);
        return;
    }
    struct question *question = xcalloc(1, sizeof(*question));

    *question = *asked;
    proxy->question_count++;
    name_resolve(&stand_in->name, &question->waiter, on_resolved);
}

static bool is_within(const char *name, const char *domain)
{
    const char *dot = strrchr(name, '.');

    return strcmp(dot ? dot + 1 : name, domain) == 0;
}

static const struct job *find_asker(const struct question *question)
{
    const struct gateway *gateway = question->gateway;
    const union socket_address stub = {
        .v4 = {AF_INET, htons(STUB_PORT), {htonl(INADDR_LOOPBACK)}, {0}}};

    const struct job *asker = gateway_find_job(
        gateway, kernel_socket_owner(gateway->owners, IPPROTO_UDP, &question->client, &stub));

    for (const struct job *job = asker; job && (job->cgroup_id & NO_CGROUP_BIT);
         job = LIST_NEXT(job, link))
        if (rules_judge_name(&job->rules, question->query.name, 0) == ALLOWED)
            return job;
    return asker;
}

static void serve(struct question *question)
{
    const struct dns_query *query = &question->query;
    const struct job *job = find_asker(question);

    /* A reverse lookup names no destination. */
    if (!job || !query->name[0] || is_within(query->name, "arpa")) {
        answer(question, ns_r_nxdomain, NULL);
        return;
    }
    enum destination_event verdict = rules_judge_name(&job->rules, query->name, 0);

    /* Many programs look their own machine up, and mean no more than loopback by it. */
    if (is_within(query->name, "localhost") ||
        (verdict != ALLOWED && strcmp(query->name, question->gateway->proxy->own_name) == 0)) {
        answer(question, ns_r_noerror, &(struct in_addr){htonl(INADDR_LOOPBACK)});
        return;
    }
    question->cgroup_id = job->cgroup_id;
    if (verdict != ALLOWED)
        refuse(question, verdict);
    else if (query->type != ns_t_a && query->type != ns_t_aaaa)
        answer(question, ns_r_noerror, NULL);
    else
        look_up(question);
}

static void serve_some(struct gateway *gateway, int limit)
{
    for (int i = 0; i < limit; i++) {
        struct question question = {.gateway = gateway};
        unsigned char packet[4 * KIB];
        ssize_t got = recvfrom(gateway->stub.fd, packet, sizeof(packet), 0, &question.client.any,
                               &(socklen_t){sizeof(question.client)});

        if (got < 0)
            return;
        if (dns_read_query(packet, (size_t)got, &question.query))
            serve(&question);
    }
}

static void on_query(struct fd_watch *watch, unsigned revents)
{
    (void)revents;
    serve_some(CONTAINER_OF(watch, struct gateway, stub), QUERIES_PER_TURN);
}

void stub_open(struct gateway *gateway, int fd)
{
    fd_watch_init(&gateway->stub, gateway->proxy->loop, fd, on_query);
    if (fd >= 0)
        fd_watch_set(&gateway->stub, POLLIN);
}

void stub_drain(struct gateway *gateway)
{
    serve_some(gateway, MAX_USER_LOOKUPS);
}

static void free_stand_in(void *text)
{
    struct stand_in *stand_in = CONTAINER_OF(text, struct stand_in, text);

    name_abandon(&stand_in->name);
    free(stand_in);
}

void stub_free(struct gateway *gateway)
{
    gateway->proxy->name_count -= stand_in_count(gateway);
    tdestroy(gateway->stand_in_tree, free_stand_in);
    buffer_free(&gateway->stand_ins);
    fd_watch_close(&gateway->stub);
}
