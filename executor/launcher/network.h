/* An init's part in its sandbox's network. proxy_wire.h says what a gateway is. */
#pragma once

#include "executor/launcher/layout.h"

/* Moves into a new network namespace, with loopback up. */
int network_make(struct error *error);
/* True if network_open_gateway() will add routes and rules to the namespace. */
bool network_is_redirected(const struct confinement *confinement);
/*
 * In the sandbox's network namespace, with CAP_NET_ADMIN: sends the daemon those of the gateway's
 * sockets that the plan needs and that no sandbox which this one `replaces` has made.
 */
int network_open_gateway(const struct plan *plan, bool replaces, int channel, struct error *error);

/*
 * Appends all that shows whether a job has used our network namespace: its sockets, counters and
 * flow labels. The text is only for comparing.
 */
int network_describe_use(struct buffer *text);

/* Points /etc/resolv.conf at the gateway. */
void network_survey(struct layout *layout);
/* The text for /etc/hosts. Under an allow-list, only loopback names may bypass the gateway. */
const char *network_hosts_file(struct layout *layout, const char *text);

/*
 * Answers the proxy, which cannot enter the namespace, with an IPv4 and an IPv6 socket for a client
 * of a published port. Closes `maker` once the proxy has.
 */
void network_make_sockets(int *maker);
