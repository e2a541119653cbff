/* Who is calling, as the kernel tells it. The caller's strings go into `arena`. */
#pragma once

#include "executor/job/account.h"
#include "executor/rpc/server.h"

/* Refuses a process inside a job, and a uid at its limit on connections. */
int peer_of_socket(struct host *host, int socket, struct arena *arena, struct caller *caller,
                   struct error *error);

/* Whoever started the daemon: the user behind sudo, doas or pkexec, or else root. */
int peer_of_stdio(struct host *host, const struct server_options *options, struct arena *arena,
                  struct caller *caller, struct error *error);
