/*
 * One client: lines in, messages out. Sending never calls back or closes at once, and a client
 * that does not read is not read from. When a client shuts only its sending side, it still gets
 * its answers before the connection closes. All connections of one uid draw on one share of the
 * loop.
 */
#pragma once

#include <sys/queue.h>

#include "executor/job/account.h"
#include "executor/rpc/inbox.h"
#include "executor/rpc/outbox.h"

struct connection;

struct connections {
    struct host *host;
    LIST_HEAD(, connection) open;
    int64_t count;
    void (*on_line)(struct connection *connection, const struct line *line);
    /* The client attached descriptors, so its input has ended there. */
    void (*on_descriptors)(struct connection *connection);
};

/* Takes over the descriptors, which may be one and the same, and the arena behind `caller`. */
int connection_open(struct connections *all, int input, int output, const struct caller *caller,
                    struct arena *arena);
/* True if no connection has anything left to send. */
bool connections_flushed(const struct connections *all);
void connections_close_all(struct connections *all);

struct host *connection_host(const struct connection *connection);
const struct caller *connection_caller(const struct connection *connection);
bool connection_passes_fds(const struct connection *connection);

/* Append one message to the buffer, then end. `fds` may be NULL, and are taken over. */
struct buffer *connection_begin(struct connection *connection);
void connection_end(struct connection *connection, struct passed_fds *fds);
/* Goes on with the message that has been begun, and takes over the insert. */
void connection_insert(struct connection *connection, struct insert *insert);
/* An insert that had no piece ready now has one. */
void connection_resume(struct connection *connection);

/* While it is held, on_line() is not called. */
void connection_hold_lines(struct connection *connection, bool held);

/* Something that lasts no longer than its connection: a request, a follower, a claim on a job. */
struct tie {
    struct connection *connection;  /* NULL once untied */
    void (*cut)(struct tie *tie);   /* the connection closed; the tie is already untied */
    void (*write)(struct tie *tie); /* see connection_when_writable() */
    bool owes_message;              /* keeps a half-closed connection open */
    bool urgent;                    /* is written even if the caller has had its share */
    bool waiting;
    LIST_ENTRY(tie) link;
    TAILQ_ENTRY(tie) turn;
};

void connection_tie(struct connection *connection, struct tie *tie);
/* Harmless on a tie that is untied already. */
void connection_untie(struct tie *tie);

/*
 * Calls tie->write() once, when little is waiting to be sent and the caller's share has time, which
 * may be now. So a client cannot make messages pile up, or have thousands made in one turn.
 */
void connection_when_writable(struct tie *tie);
/* The same, but always from the loop, and after those that asked before. */
void connection_queue_writer(struct tie *tie);
