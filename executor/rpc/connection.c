#include "executor/rpc/connection.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "executor/bounds.h"
#include "executor/rpc/outbox.h"

#define READ_BYTES (64 * (size_t)KIB)
/* With this much unsent, no request is read and no large message is made. */
#define BACKLOG_BYTES (4 * (size_t)MIB)
/* How much of a line that is too long is looked at, for its id. */
#define LINE_START_BYTES 1024
/* Messages handled for one client before the loop turns to others; fewer if they are slow. */
#define STEPS_PER_TURN 16
#define TURN_MS 4
/* io_uring reports a half-closed socket as ready whatever was asked, so one is polled by timer. */
#define HALF_CLOSED_PAUSE_MS 10

struct connection {
    LIST_ENTRY(connection) link;
    struct connections *all;
    struct caller caller;
    struct arena arena;
    size_t charged_bytes;
    int64_t charged_handovers;
    LIST_HEAD(, tie) ties;
    TAILQ_HEAD(, tie) writers;
    int64_t messages_owed;
    struct timer next_turn;

    struct fd_watch input;
    struct buffer inbox;
    size_t handled, searched; /* offsets into the inbox */
    bool skipping;            /* the rest of a line that was too long */
    bool input_ended;

    struct fd_watch output;
    struct outbox outbox;
    size_t message_start;
    bool is_socket, reports_hang_up;
    bool broken; /* nothing more can be sent */
};

static void recharge(struct connection *connection)
{
    account_charge(connection->caller.account, &connection->charged_bytes,
                   connection->inbox.capacity + connection->outbox.bytes.capacity);
    connection->caller.account->handovers +=
        connection->outbox.enclosure_count - connection->charged_handovers;
    connection->charged_handovers = connection->outbox.enclosure_count;
}

static void connection_close(struct connection *connection)
{
    struct tie *tie;

    connection->broken = true;
    while ((tie = LIST_FIRST(&connection->ties))) {
        connection_untie(tie);
        tie->cut(tie);
    }
    timer_stop(&connection->next_turn);
    fd_watch_set(&connection->output, 0);
    if (connection->output.fd != connection->input.fd)
        fd_watch_close(&connection->output);
    fd_watch_close(&connection->input);
    buffer_free(&connection->inbox);
    outbox_free(&connection->outbox);
    recharge(connection);
    connection->caller.account->connections--;
    connection->all->count--;
    LIST_REMOVE(connection, link);
    arena_free(&connection->arena);
    free(connection);
}

static bool is_writable(const struct connection *connection)
{
    size_t waiting = outbox_waiting(&connection->outbox);

    return account_is_full(connection->caller.account) ? waiting == 0 : waiting < BACKLOG_BYTES;
}

static bool is_too_long(const struct connection *connection, size_t length)
{
    return length > MAX_REQUEST_BYTES ||
           (length > READ_BYTES && account_is_full(connection->caller.account));
}

static void handle_line(struct connection *connection, const char *line, size_t length)
{
    if (is_too_long(connection, length))
        connection->all->on_line(connection, line, LINE_START_BYTES, false);
    else if (strspn(line, " \t\r") < length)
        connection->all->on_line(connection, line, length, true);
}

/* Handles one line, and returns false if there is none yet. */
static bool take_line(struct connection *connection)
{
    const char *data = buffer_string(&connection->inbox);
    size_t length = connection->inbox.length, start = connection->handled;
    const char *newline = memchr(data + connection->searched, '\n', length - connection->searched);
    size_t end = newline ? (size_t)(newline - data) : length;
    bool skipped = connection->skipping;

    connection->searched = newline ? end + 1 : end;
    if (start == length ||
        !(newline || skipped || connection->input_ended || is_too_long(connection, end - start)))
        return false;
    connection->handled = connection->searched;
    connection->skipping = !newline;
    if (!skipped)
        handle_line(connection, data + start, end - start);
    return true;
}

static void compact_inbox(struct connection *connection)
{
    buffer_drop_front(&connection->inbox, connection->handled);
    connection->searched -= connection->handled;
    connection->handled = 0;
    if (connection->inbox.length == 0)
        buffer_free(&connection->inbox);
}

static bool take_writer(struct connection *connection)
{
    struct tie *tie = TAILQ_FIRST(&connection->writers);

    if (!tie)
        return false;
    TAILQ_REMOVE(&connection->writers, tie, turn);
    tie->waiting = false;
    tie->write(tie);
    return true;
}

static void watch_output_side(struct connection *connection)
{
    unsigned events = outbox_waiting(&connection->outbox) ? POLLOUT : 0;

    if (!events && !connection->input.events && connection->reports_hang_up)
        events = POLLHUP;
    fd_watch_set(&connection->output, events);
}

/* Does a turn's worth of whatever can be done, then decides what to wait for. May close. */
static void advance(struct connection *connection)
{
    int64_t until_ms = clock_now_ms() + TURN_MS;
    bool more = true;

    for (int steps = 0;
         more && steps < STEPS_PER_TURN && !connection->broken && is_writable(connection);
         steps++) {
        more = take_writer(connection);
        more |= take_line(connection);
        if (more && clock_now_ms() >= until_ms)
            break;
    }
    if (!more)
        compact_inbox(connection);
    recharge(connection);
    if (connection->broken || (connection->input_ended && !more && !connection->messages_owed &&
                               !outbox_waiting(&connection->outbox))) {
        connection_close(connection);
        return;
    }
    if (more && is_writable(connection))
        timer_set(&connection->next_turn, 0);
    fd_watch_set(&connection->input, more || connection->input_ended ? 0 : POLLIN);
    watch_output_side(connection);
}

static void flush(struct connection *connection)
{
    if (!connection->broken)
        connection->broken =
            outbox_flush(&connection->outbox, connection->output.fd, connection->is_socket) < 0;
    if (connection->broken)
        outbox_free(&connection->outbox);
    connection->message_start = connection->outbox.bytes.length;
}

static void input_ready(struct fd_watch *watch, unsigned revents)
{
    static char chunk[READ_BYTES];
    struct connection *connection = CONTAINER_OF(watch, struct connection, input);
    ssize_t got = read(watch->fd, chunk, sizeof(chunk));

    if (got > 0)
        buffer_append(&connection->inbox, chunk, (size_t)got);
    else if (got == 0 || errno != EAGAIN)
        connection->input_ended = true;
    if (connection->inbox.failed || (got <= 0 && connection->is_socket && (revents & POLLHUP)))
        connection->broken = true;
    advance(connection);
}

static void output_ready(struct fd_watch *watch, unsigned revents)
{
    struct connection *connection = CONTAINER_OF(watch, struct connection, output);

    if (revents & (POLLHUP | POLLERR)) {
        connection_close(connection);
    } else if (revents & POLLOUT) {
        flush(connection);
        advance(connection);
    } else {
        fd_watch_set(watch, 0);
        timer_set(&connection->next_turn, clock_now_ms() + HALF_CLOSED_PAUSE_MS);
    }
}

static void turn_came(struct timer *timer)
{
    advance(CONTAINER_OF(timer, struct connection, next_turn));
}

int connection_open(struct connections *all, int input, int output, const struct caller *caller,
                    struct arena *arena)
{
    struct connection *connection = calloc(1, sizeof(*connection));
    struct loop *loop = all->host->loop;
    struct stat kind = {0};

    if (!connection)
        return -ENOMEM;
    fstat(output, &kind);
    connection->is_socket = S_ISSOCK(kind.st_mode);
    connection->reports_hang_up = connection->is_socket || S_ISFIFO(kind.st_mode);
    connection->all = all;
    connection->caller = *caller;
    connection->arena = *arena;
    *arena = (struct arena){0};
    TAILQ_INIT(&connection->writers);
    outbox_init(&connection->outbox);
    timer_init(&connection->next_turn, loop, turn_came);
    fd_watch_init(&connection->input, loop, input, input_ready);
    fd_watch_init(&connection->output, loop, output, output_ready);
    fd_watch_set(&connection->input, POLLIN);
    LIST_INSERT_HEAD(&all->open, connection, link);
    all->count++;
    caller->account->connections++;
    return 0;
}

bool connections_flushed(const struct connections *all)
{
    struct connection *connection;

    LIST_FOREACH (connection, &all->open, link)
        if (outbox_waiting(&connection->outbox) || !TAILQ_EMPTY(&connection->writers))
            return false;
    return true;
}

void connections_close_all(struct connections *all)
{
    struct connection *connection = LIST_FIRST(&all->open);

    while (connection) {
        struct connection *next = LIST_NEXT(connection, link);

        connection_close(connection);
        connection = next;
    }
}

struct host *connection_host(const struct connection *connection)
{
    return connection->all->host;
}

const struct caller *connection_caller(const struct connection *connection)
{
    return &connection->caller;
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
    flush(connection);
    recharge(connection);
    watch_output_side(connection);
    /* The flush may have made the room that advance() stopped for. */
    if (connection->broken || !connection->input.events || !TAILQ_EMPTY(&connection->writers))
        timer_set(&connection->next_turn, 0);
}

void connection_tie(struct connection *connection, struct tie *tie)
{
    tie->connection = connection;
    LIST_INSERT_HEAD(&connection->ties, tie, link);
    connection->messages_owed += tie->owes_message;
    connection->caller.account->open_requests++;
}

void connection_untie(struct tie *tie)
{
    struct connection *connection = tie->connection;

    if (!connection)
        return;
    if (tie->waiting)
        TAILQ_REMOVE(&connection->writers, tie, turn);
    tie->waiting = false;
    tie->connection = NULL;
    LIST_REMOVE(tie, link);
    connection->messages_owed -= tie->owes_message;
    connection->caller.account->open_requests--;
    if (connection->input_ended)
        timer_set(&connection->next_turn, 0);
}

void connection_queue_writer(struct tie *tie)
{
    struct connection *connection = tie->connection;

    if (tie->waiting)
        return;
    tie->waiting = true;
    TAILQ_INSERT_TAIL(&connection->writers, tie, turn);
    if (is_writable(connection) && !connection->next_turn.armed)
        timer_set(&connection->next_turn, 0);
}

void connection_when_writable(struct tie *tie)
{
    struct connection *connection = tie->connection;

    if (TAILQ_EMPTY(&connection->writers) && is_writable(connection))
        tie->write(tie);
    else
        connection_queue_writer(tie);
}
