/*
 * One client: lines in, messages out. Sending never calls back or closes at once, and a client
 * that does not read is not read from. When a client shuts only its sending side, it still gets
 * its answers before the connection closes.
 */
#pragma once

#include "executor/session/rpc/inbox.h"
#include "executor/session/session.h"
#include "lib/units.h"

/* While the caller is at its limit on memory, a longer line is refused. */
#define SHORT_LINE_BYTES (32 * KIB)

struct connection;

/* Takes over `fds`: a socket, or stdin and stdout. */
void connection_open(struct session *session, uint32_t number, struct passed_fds *fds,
                     void (*on_line)(struct connection *connection, const struct line *line));
/* True if no connection has anything left to send. */
bool connections_are_flushed(const struct session *session);

struct session *connection_session(const struct connection *connection);
uint32_t connection_number(const struct connection *connection);
bool connection_passes_fds(const struct connection *connection);

/* Append one message to the buffer, then end. `fds` may be NULL, and are taken over. */
struct buffer *connection_begin(struct connection *connection);
void connection_end(struct connection *connection, struct passed_fds *fds);

/* While it is held, on_line() is not called. */
void connection_hold_lines(struct connection *connection, bool held);

/* Something that lasts no longer than its connection: a request, a follower, a visit. */
struct attachment {
    struct connection *connection;                /* NULL once detached */
    void (*cut)(struct attachment *attachment);   /* the connection closed, and it is detached */
    void (*write)(struct attachment *attachment); /* see connection_when_writable() */
    bool owes_message;                            /* keeps a half-closed connection open */
    bool waiting;
    LIST_ENTRY(attachment) link;
    TAILQ_ENTRY(attachment) turn;
};

void connection_attach(struct connection *connection, struct attachment *attachment);
/* Harmless on one that is detached already. */
void connection_detach(struct attachment *attachment);

/* Calls write() once, when little is waiting to be sent, which may be now. */
void connection_when_writable(struct attachment *attachment);
/* The same, but always from the loop, and after those that asked before. */
void connection_queue_writer(struct attachment *attachment);
