/* Who is calling, as the kernel tells it. These fill a zeroed caller, whose arena is then to free.
 */
#pragma once

#include "executor/monitor/account.h"
#include "executor/monitor/server.h"

/* Refuses a process inside a job. */
int peer_of_socket(int socket, struct caller *caller, struct error *error);

/* Whoever started the daemon: the user behind sudo, doas or pkexec, or else root. */
int peer_of_stdio(const struct server_options *options, struct caller *caller, struct error *error);
