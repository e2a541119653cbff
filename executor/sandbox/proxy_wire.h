/*
 * What the monitor, an init and the proxy agree on.
 *
 * A gateway is the few sockets in a sandbox's network namespace through which its jobs reach the
 * proxy. Each message is a struct message, whose `stub` is a gateway's number. The proxy reads what
 * jobs and servers send, so the monitor checks every field that comes from it.
 */
#pragma once

#include "executor/sandbox/wire.h"
#include "policy/hosts.h"

/*
 * In the id of a job that has no cgroup. Its sockets cannot be told from those of the sandbox's
 * other jobs, so each counts as the newest job's that may reach its destination.
 */
#define NO_CGROUP_BIT (UINT64_C(1) << 63)

/* Where the C library looks even with no resolv.conf. */
#define STUB_ADDRESS "127.0.0.1"
#define STUB_PORT 53

/* Under an allow-list: the sandbox's own addresses, and those of its listeners. */
#define SANDBOX_V4 "198.18.0.1"
#define SANDBOX_V6 "fd73:616e:6467::1"
#define LISTENER_V4 "198.18.0.2"
#define LISTENER_V6 "fd73:616e:6467::2"
#define LISTENER_PORT 1

/* On each packet that goes to a listener. bpf/sampler.h has it as RELAYED_MARK. */
#define GATEWAY_MARK 0x53470001

/*
 * Names get stand-in addresses from 198.18.0.0/15. A job may remember one for longer than a proxy
 * lives, so each proxy that serves a gateway uses a block of its own.
 */
#define STAND_IN_BASE 0xc6120000U
#define STAND_IN_BLOCKS 8
#define STAND_IN_BLOCK_SIZE 16384
#define STAND_IN_RESERVED 16 /* at the start of a block */

static inline bool is_stand_in(const struct in6_addr *address)
{
    return address_is_v4(address) && ntohl(address_to_v4(address).s_addr) - STAND_IN_BASE <
                                         STAND_IN_BLOCKS * STAND_IN_BLOCK_SIZE;
}

enum gateway_socket {
    GATEWAY_STUB,
    GATEWAY_LISTENER_V4,
    GATEWAY_LISTENER_V6,
    GATEWAY_OWNERS, /* NETLINK_SOCK_DIAG, where several jobs share the namespace */
    GATEWAY_SOCKETS
};

enum {
    /* To the proxy. */
    PROXY_SETUP =
        64,     /* value: its uid; body: http_proxy, https_proxy and no_proxy, each with a NUL */
    PROXY_OPEN, /* value: the block of stand-ins */
    PROXY_JOIN, /* body: a job's cgroup id, then entries that start with a RULE_ byte and end in NUL
                 */
    PROXY_LEAVE,   /* body: its cgroup id */
    PROXY_SOCKET,  /* value: enum gateway_socket; fd */
    PROXY_PUBLISH, /* value: the job's port; fd: a listener, until the monitor shuts it down */
    PROXY_CLOSE,
    /* To the proxy, which sends it back once it has reported all that jobs have done so far. */
    PROXY_SETTLE, /* value: a ticket; body: struct settle_request */
    /* From the proxy, to ask; the monitor sends it back with the descriptors. */
    PROXY_MAKER, /* fd: a socket on which the init answers each byte with new TCP sockets */
    PROXY_FILES, /* fds: /etc/resolv.conf, /etc/hosts */
    /* From the proxy. */
    PROXY_REPORT, /* body: struct destination_report */
};

struct settle_request {
    uint64_t cgroup_id;
    int64_t wait_ms; /* for what the job sent last */
};

#define RULE_ALLOW '+'
#define RULE_DENY '-'
#define RULE_HOST_PORT ':'

enum destination_event {
    DESTINATION_LOOKED_UP,
    DESTINATION_DIALLED,
    DESTINATION_DELIVERED, /* number: bytes of the job's that the server has acknowledged */
    DESTINATION_FAILED,    /* number: an errno; EINPROGRESS while it may yet answer */
    DESTINATION_ANSWERED,  /* after EINPROGRESS */
    DESTINATION_UPSTREAM,  /* number: the upstream proxy's status, an errno below 0, or 0 */
    DESTINATION_UNSENT,    /* the job has closed it, and not all of its bytes have left */
    /* The rest are refusals. */
    REFUSED_UNLISTED,
    REFUSED_DENIED,
    REFUSED_SPECIAL,    /* address: what the name leads to */
    REFUSED_OTHER_NAME, /* host: what TLS or HTTP named on a connection to another */
    REFUSED_MALFORMED,
    REFUSED_CONNECTIONS,
    REFUSED_NAMES,
    DESTINATION_EVENTS
};

struct destination_report {
    uint64_t cgroup_id; /* as in PROXY_JOIN */
    int64_t number;
    struct in6_addr address; /* that the job connected to */
    uint32_t event;
    uint16_t port;              /* 0 for a lookup */
    char host[HOST_NAME_BYTES]; /* a name or an address; "localhost" for the host's loopback */
};
