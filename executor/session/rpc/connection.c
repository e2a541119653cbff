#include "executor/session/rpc/connection.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "executor/bounds.h"
#include "executor/loop/socket.h"
#include "lib/alloc.h"

#define READ_BYTES (64 * (size_t)KIB)
/* With this much unsent, no request is read and no large message is made. */
#define BACKLOG_BYTES (4 * (size_t)MIB)
/* After this long on one connection, the caller's others and its jobs' output get their go. */
#define GO_US 1000
/* io_uring reports a half-closed socket as ready whatever was asked, so one is polled by timer. */
#define HALF_CLOSED_PAUSE_MS 10
/* While the caller has too much unsent, a client that takes nothing for this long is cut off. */
#define DEAF_MS (5 * SECOND_MS)
#define CROWDED_PAUSE_MS 100

struct connection {
    LIST_ENTRY(connection) link;
    struct session *session;
    uint32_t number;
    void (*on_line)(struct connection *connection, const struct line *line);
    int64_t counted_bytes, counted_handovers; /* in the session's totals */
    LIST_HEAD(, attachment) attachments;
    TAILQ_HEAD(, attachment) writers;
    int64_t messages_owed;
    struct timer next_go;

    struct fd_watch input;
    unsigned input_ready; /* what poll() said, until that has been acted on */
    struct inbox inbox;
    bool lines_held;

    struct fd_watch output;
    struct outbox outbox;
    size_t message_start;
    bool is_socket, reports_hang_up;
    bool behind;     /* the last flush left something unsent */
    int64_t took_ms; /* when the client last took some, or had nothing to take */
    bool broken;     /* nothing more can be sent */
};

static void recount(struct connection *connection)
{
    struct session *session = connection->session;
    int64_t bytes = (int64_t)outbox_waiting(&connection->outbox);

    session->unsent_bytes += bytes - connection->counted_bytes;
    session->unsent_handovers += connection->outbox.enclosure_count - connection->counted_handovers;
    connection->counted_bytes = bytes;
    connection->counted_handovers = connection->outbox.enclosure_count;
}

static void resume(struct connection *connection)
{
    timer_set(&connection->next_go, 0);
}

/* Else it is the daemon's own stdin and stdout. */
static bool was_accepted(const struct connection *connection)
{
    return connection->input.fd == connection->output.fd;
}

static void close_descriptors(struct connection *connection)
{
    fd_watch_set(&connection->input, 0);
    fd_watch_set(&connection->output, 0);
    if (was_accepted(connection)) {
        socket_close(connection->outbox.lane, connection->input.fd);
    } else {
        close(connection->input.fd);
        close(connection->output.fd);
    }
}

static void connection_close(struct connection *connection)
{
    struct attachment *attachment;

    connection->broken = true;
    while ((attachment = LIST_FIRST(&connection->attachments))) {
        connection_detach(attachment);
        attachment->cut(attachment);
    }
    timer_stop(&connection->next_go);
    close_descriptors(connection);
    buffer_free(&connection->inbox.bytes);
    outbox_free(&connection->outbox);
    recount(connection);
    if (connection->number != NO_CONNECTION)
        session_send(connection->session, NOTICE_CLOSED, connection->number, &(struct params){0},
                     NULL);
    LIST_REMOVE(connection, link);
    free(connection);
}

static bool is_crowded(const struct connection *connection)
{
    return connection->session->unsent_bytes >= MAX_UNSENT_ANSWER_BYTES;
}

static bool is_writable(const struct connection *connection)
{
    return outbox_waiting(&connection->outbox) < BACKLOG_BYTES && !is_crowded(connection);
}

/* Handles one line, and returns false if there is none yet. */
static bool take_line(struct connection *connection)
{
    bool lacks_room = connection->inbox.bytes.length > SHORT_LINE_BYTES &&
                      session_is_full(connection->session, false);
    struct line line;

    if (connection->lines_held ||
        !inbox_take(&connection->inbox, lacks_room ? SHORT_LINE_BYTES : MAX_REQUEST_BYTES, &line))
        return false;
    if (line.length)
        connection->on_line(connection, &line);
    return true;
}

static bool take_writer(struct connection *connection)
{
    struct attachment *attachment = TAILQ_FIRST(&connection->writers);

    if (!attachment)
        return false;
    TAILQ_REMOVE(&connection->writers, attachment, turn);
    attachment->waiting = false;
    attachment->write(attachment);
    return true;
}

static void flush(struct connection *connection)
{
    size_t before = outbox_waiting(&connection->outbox);

    if (!connection->broken)
        connection->broken =
            outbox_flush(&connection->outbox, connection->output.fd, connection->is_socket) < 0;
    if (connection->broken)
        outbox_free(&connection->outbox);
    if (!connection->behind || outbox_waiting(&connection->outbox) < before)
        connection->took_ms = clock_now_ms();
    connection->behind = outbox_waiting(&connection->outbox) > 0;
    connection->message_start = connection->outbox.bytes.length;
}

static ssize_t read_input(const struct connection *connection, char *data, size_t capacity)
{
    ssize_t got;

    if (was_accepted(connection))
        return socket_receive(connection->input.fd, data, capacity);
    got = read(connection->input.fd, data, capacity);
    return got < 0 ? -errno : got;
}

static void receive(struct connection *connection)
{
    static char chunk[READ_BYTES];
    ssize_t got = read_input(connection, chunk, sizeof(chunk));

    if (got > 0)
        buffer_append(&connection->inbox.bytes, chunk, (size_t)got);
    else if (got != -EAGAIN)
        connection->inbox.ended = true;
    if (got == -EPERM) {
        refusal_append(
            connection_begin(connection), "null", RPC_INVALID_REQUEST,
            "descriptors cannot be sent to the daemon; it reads no more of this connection");
        connection_end(connection, NULL);
    }
    if (got <= 0 && connection->is_socket && (connection->input_ready & POLLHUP))
        connection->broken = true;
    connection->input_ready = 0;
}

/* A request that has arrived is started even if its client has hung up since. */
static void watch_output_side(struct connection *connection)
{
    bool will_act = connection->next_go.armed || connection->lines_held;
    unsigned events = 0;

    if (connection->behind)
        events = POLLOUT;
    else if (!connection->input.events && !will_act && connection->reports_hang_up)
        events = POLLHUP;
    fd_watch_set(&connection->output, events);
}

/* Returns false once there is nothing more to do. */
static bool take_steps(struct connection *connection)
{
    int64_t until_us = clock_now_us() + GO_US;

    while (!connection->broken && is_writable(connection)) {
        bool wrote = take_writer(connection);

        if (!take_line(connection) && !wrote)
            return false;
        if (clock_now_us() >= until_us)
            break;
    }
    return true;
}

static void cut_off_the_deaf(struct session *session)
{
    struct connection *connection;

    LIST_FOREACH (connection, &session->connections, link) {
        if (session->unsent_bytes < MAX_UNSENT_ANSWER_BYTES)
            break;
        if (!connection->behind || clock_now_ms() - connection->took_ms < DEAF_MS)
            continue;
        connection->broken = true;
        flush(connection);
        recount(connection);
        resume(connection);
    }
}

/* Has one go at whatever can be done, then decides what to wait for. May close. */
static void serve(struct timer *timer)
{
    struct connection *connection = CONTAINER_OF(timer, struct connection, next_go);
    bool more;

    timer_stop(timer);
    if (connection->behind)
        flush(connection);
    if (connection->input_ready)
        receive(connection);
    more = take_steps(connection);
    recount(connection);
    if (connection->broken ||
        (connection->inbox.ended && !more && !connection->messages_owed && !connection->behind)) {
        connection_close(connection);
        return;
    }
    if (more && is_writable(connection)) {
        resume(connection);
    } else if (more && is_crowded(connection)) {
        timer_set(timer, clock_now_ms() + CROWDED_PAUSE_MS);
        cut_off_the_deaf(connection->session);
    }
    fd_watch_set(&connection->input,
                 more || connection->inbox.ended || connection->lines_held ? 0 : POLLIN);
    watch_output_side(connection);
}

static void input_ready(struct fd_watch *watch, unsigned revents)
{
    struct connection *connection = CONTAINER_OF(watch, struct connection, input);

    connection->input_ready = revents;
    serve(&connection->next_go);
}

static void output_ready(struct fd_watch *watch, unsigned revents)
{
    struct connection *connection = CONTAINER_OF(watch, struct connection, output);

    if (revents & (POLLHUP | POLLERR | POLLOUT)) {
        connection->broken |= (revents & (POLLHUP | POLLERR)) != 0;
        serve(&connection->next_go);
    } else {
        fd_watch_set(watch, 0);
        timer_set(&connection->next_go, clock_now_ms() + HALF_CLOSED_PAUSE_MS);
    }
}

void connection_open(struct session *session, uint32_t number, struct passed_fds *fds,
                     void (*on_line)(struct connection *connection, const struct line *line))
{
    struct connection *connection = xcalloc(1, sizeof(*connection));
    int input = fds->count ? fds->fds[0] : -1, output = fds->count ? fds->fds[fds->count - 1] : -1;
    struct stat kind = {0};

    fds->count = 0;
    fstat(output, &kind);
    *connection = (struct connection){
        .session = session,
        .number = number,
        .on_line = on_line,
        .is_socket = S_ISSOCK(kind.st_mode),
        .reports_hang_up = S_ISSOCK(kind.st_mode) || S_ISFIFO(kind.st_mode),
        .broken = input < 0, /* there was no room for its descriptor */
        .input_ready = input == output ? POLLIN : 0,
    };
    TAILQ_INIT(&connection->writers);
    outbox_init(&connection->outbox, loop_stray_lane(session->loop));
    timer_init(&connection->next_go, session->loop, serve);
    fd_watch_init(&connection->input, session->loop, input, input_ready);
    fd_watch_init(&connection->output, session->loop, output, output_ready);
    LIST_INSERT_HEAD(&session->connections, connection, link);
    serve(&connection->next_go);
}

bool connections_are_flushed(const struct session *session)
{
    struct connection *connection;

    LIST_FOREACH (connection, &session->connections, link)
        if (connection->behind || !TAILQ_EMPTY(&connection->writers) || connection->lines_held)
            return false;
    return true;
}

struct session *connection_session(const struct connection *connection)
{
    return connection->session;
}

uint32_t connection_number(const struct connection *connection)
{
    return connection->number;
}

bool connection_passes_fds(const struct connection *connection)
{
    int domain = AF_UNSPEC;
    socklen_t length = sizeof(domain);

    getsockopt(connection->output.fd, SOL_SOCKET, SO_DOMAIN, &domain, &length);
    return domain == AF_UNIX;
}

struct buffer *connection_begin(struct connection *connection)
{
    return &connection->outbox.bytes;
}

void connection_end(struct connection *connection, struct passed_fds *fds)
{
    buffer_append_byte(&connection->outbox.bytes, '\n');
    if (fds && fds->count)
        outbox_enclose(&connection->outbox, connection->message_start, fds);
    /* Behind a backlog it goes out when the client has room. */
    if (!connection->behind)
        flush(connection);
    connection->message_start = connection->outbox.bytes.length;
    recount(connection);
    watch_output_side(connection);
    /* The flush may have made the room that serve() stopped for. */
    if (connection->broken || !connection->input.events || !TAILQ_EMPTY(&connection->writers))
        resume(connection);
}

void connection_hold_lines(struct connection *connection, bool held)
{
    connection->lines_held = held;
    if (!held)
        resume(connection);
}

void connection_attach(struct connection *connection, struct attachment *attachment)
{
    attachment->connection = connection;
    LIST_INSERT_HEAD(&connection->attachments, attachment, link);
    connection->messages_owed += attachment->owes_message;
    connection->session->open_requests++;
}

void connection_detach(struct attachment *attachment)
{
    struct connection *connection = attachment->connection;

    if (!connection)
        return;
    if (attachment->waiting)
        TAILQ_REMOVE(&connection->writers, attachment, turn);
    attachment->waiting = false;
    attachment->connection = NULL;
    LIST_REMOVE(attachment, link);
    connection->messages_owed -= attachment->owes_message;
    connection->session->open_requests--;
    if (connection->inbox.ended)
        resume(connection);
}

void connection_queue_writer(struct attachment *attachment)
{
    struct connection *connection = attachment->connection;

    if (attachment->waiting)
        return;
    attachment->waiting = true;
    TAILQ_INSERT_TAIL(&connection->writers, attachment, turn);
    if (outbox_waiting(&connection->outbox) < BACKLOG_BYTES)
        resume(connection);
}

void connection_when_writable(struct attachment *attachment)
{
    struct connection *connection = attachment->connection;

    if (TAILQ_EMPTY(&connection->writers) && is_writable(connection))
        attachment->write(attachment);
    else
        connection_queue_writer(attachment);
}
