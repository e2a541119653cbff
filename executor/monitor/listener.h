/* The listening socket: one that systemd passes in, or a file that the daemon makes and removes. */
#pragma once

#include "executor/loop/lane.h"
#include "executor/monitor/server.h"

struct listener {
    int socket;       /* starts as -1 */
    const char *path; /* set if the file is ours to remove; NULL if systemd holds the socket */
    bool leaves_file; /* so that the next client knows to start a daemon again */
};

bool listener_is_served(const char *path);

/* Replaces a socket that a dead daemon left, and refuses to displace a live one. */
int listener_open(struct listener *listener, const struct server_options *options,
                  struct error *error);
/* On `lane`, since connections that were never accepted may hold descriptors. */
void listener_close(struct listener *listener, struct lane *lane);
