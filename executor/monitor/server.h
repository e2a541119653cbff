/*
 * Where clients come from: a listening unix socket, or the daemon's own stdin and stdout. Each is
 * passed on to its caller's session unread.
 */
#pragma once

#include "executor/monitor/executor.h"

#define USUAL_UMASK 022

struct server;

struct server_options {
    bool stdio;
    bool private;      /* root started it for itself, so it does not serve whoever ran sudo */
    bool background;   /* a client started it, for its own user */
    int64_t idle_ms;   /* it exits after so long with nothing to do; 0 for never */
    mode_t umask;      /* the one that the daemon was started with */
    const char *path;  /* used unless systemd passes a socket in */
    const char *group; /* NULL for `sandglass`, if there is such a group */
    int mode;          /* -1 for 0660 with a group, and 0600 without */
};

int server_open(struct executor *executor, const struct server_options *options,
                struct server **out, struct error *error);
/* True once the client on stdio has gone, or the next client is left for another daemon. */
bool server_is_finished(const struct server *server);
void server_stop_listening(struct server *server);
void server_free(struct server *server);
