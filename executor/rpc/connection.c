#include "executor/rpc/connection.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "executor/bounds.h"
#include "executor/loop/socket.h"

#define READ_BYTES (64 * (size_t)KIB)
/* With this much unsent, no request is read and no large message is made. */
#define BACKLOG_BYTES (4 * (size_t)MIB)
/* Messages handled for one connection before the caller's others get their go. */
#define STEPS_PER_GO 16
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
    struct claim claim;
    struct timer pause;

    struct fd_watch input;
    unsigned input_ready; /* what poll() said, until that has been acted on */
    struct inbox inbox;
    bool lines_held;

    struct fd_watch output;
    struct outbox outbox;
    size_t message_start;
    bool is_socket, reports_hang_up;
    bool behind; /* the last flush left something unsent */
    bool broken; /* nothing more can be sent */
};

static struct account *account_of(const struct connection *connection)
{
    return connection->caller.account;
}

static void recharge(struct connection *connection)
{
    const struct outbox *outbox = &connection->outbox;

    account_charge(account_of(connection), &connection->charged_bytes,
                   connection->inbox.bytes.capacity + outbox->bytes.capacity +
                       outbox->piece.capacity);
    account_of(connection)->handovers += outbox->handovers - connection->charged_handovers;
    connection->charged_handovers = outbox->handovers;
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
        socket_close(&account_of(connection)->io_lane, connection->input.fd);
    } else {
        close(connection->input.fd);
        close(connection->output.fd);
    }
}

static void connection_close(struct connection *connection)
{
    struct tie *tie;

    connection->broken = true;
    while ((tie = LIST_FIRST(&connection->ties))) {
        connection_untie(tie);
        tie->cut(tie);
    }
    share_withdraw(&account_of(connection)->share, &connection->claim);
    timer_stop(&connection->pause);
    close_descriptors(connection);
    buffer_free(&connection->inbox.bytes);
    outbox_free(&connection->outbox);
    recharge(connection);
    account_of(connection)->connections--;
    connection->all->count--;
    LIST_REMOVE(connection, link);
    arena_free(&connection->arena);
    free(connection);
}

static bool is_writable(const struct connection *connection)
{
    size_t waiting = outbox_waiting(&connection->outbox);

    return account_is_full(account_of(connection)) ? waiting == 0 : waiting < BACKLOG_BYTES;
}

/* Handles one line, and returns false if there is none yet. */
static bool take_line(struct connection *connection)
{
    size_t max_bytes = account_is_full(account_of(connection)) ? READ_BYTES : MAX_REQUEST_BYTES;
    struct line line;

    if (connection->lines_held || !inbox_take(&connection->inbox, max_bytes, &line))
        return false;
    if (line.length)
        connection->all->on_line(connection, &line);
    return true;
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

static void flush(struct connection *connection)
{
    if (!connection->broken)
        connection->broken =
            outbox_flush(&connection->outbox, connection->output.fd, connection->is_socket) < 0;
    if (connection->broken)
        outbox_free(&connection->outbox);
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
    if (got == -EPERM)
        connection->all->on_descriptors(connection);
    if (connection->inbox.bytes.failed ||
        (got <= 0 && connection->is_socket && (connection->input_ready & POLLHUP)))
        connection->broken = true;
    connection->input_ready = 0;
}

/* A request that has arrived is started even if its client has hung up since. */
static void watch_output_side(struct connection *connection)
{
    bool will_act = connection->claim.waiting || connection->lines_held;
    unsigned events = 0;

    if (connection->behind && !connection->outbox.stalled)
        events = connection->claim.waiting ? 0 : POLLOUT;
    else if (!connection->input.events && !will_act && connection->reports_hang_up)
        events = POLLHUP;
    fd_watch_set(&connection->output, events);
}

/* Returns false once there is nothing more to do. */
static bool take_steps(struct connection *connection)
{
    for (int steps = 0; steps < STEPS_PER_GO && !connection->broken && is_writable(connection);
         steps++) {
        bool wrote = take_writer(connection);

        if (!take_line(connection) && !wrote)
            return false;
        if (!share_has_time(&account_of(connection)->share))
            break;
    }
    return true;
}

/* Has one go at whatever can be done, then decides what to wait for. May close. */
static void serve(struct claim *claim)
{
    struct connection *connection = CONTAINER_OF(claim, struct connection, claim);
    bool more;

    if (connection->behind)
        flush(connection);
    if (connection->input_ready)
        receive(connection);
    more = take_steps(connection);
    recharge(connection);
    if (connection->broken ||
        (connection->inbox.ended && !more && !connection->messages_owed && !connection->behind)) {
        connection_close(connection);
        return;
    }
    if (more && is_writable(connection))
        connection_resume(connection);
    fd_watch_set(&connection->input,
                 more || connection->inbox.ended || connection->lines_held ? 0 : POLLIN);
    watch_output_side(connection);
}

/* The watch is stopped, as it would fire in every turn that the connection waits in line. */
static void wake(struct connection *connection, struct fd_watch *watch)
{
    fd_watch_set(watch, 0);
    share_run(&account_of(connection)->share, &connection->claim);
}

static void input_ready(struct fd_watch *watch, unsigned revents)
{
    struct connection *connection = CONTAINER_OF(watch, struct connection, input);

    connection->input_ready = revents;
    wake(connection, watch);
}

static void output_ready(struct fd_watch *watch, unsigned revents)
{
    struct connection *connection = CONTAINER_OF(watch, struct connection, output);

    if (revents & (POLLHUP | POLLERR | POLLOUT)) {
        connection->broken |= (revents & (POLLHUP | POLLERR)) != 0;
        wake(connection, watch);
    } else {
        fd_watch_set(watch, 0);
        timer_set(&connection->pause, clock_now_ms() + HALF_CLOSED_PAUSE_MS);
    }
}

static void pause_over(struct timer *timer)
{
    connection_resume(CONTAINER_OF(timer, struct connection, pause));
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
    outbox_init(&connection->outbox, &caller->account->io_lane);
    connection->claim.run = serve;
    timer_init(&connection->pause, loop, pause_over);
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
        if (connection->behind || !TAILQ_EMPTY(&connection->writers))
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
    /* Behind a backlog it goes out when the client has room, and at the cost of its share. */
    if (!connection->behind)
        flush(connection);
    connection->message_start = connection->outbox.bytes.length;
    recharge(connection);
    watch_output_side(connection);
    /* The flush may have made the room that serve() stopped for. */
    if (connection->broken || !connection->input.events || !TAILQ_EMPTY(&connection->writers))
        connection_resume(connection);
}

void connection_insert(struct connection *connection, struct insert *insert)
{
    outbox_insert(&connection->outbox, insert);
}

void connection_resume(struct connection *connection)
{
    share_queue(&account_of(connection)->share, &connection->claim);
}

void connection_hold_lines(struct connection *connection, bool held)
{
    connection->lines_held = held;
}

void connection_tie(struct connection *connection, struct tie *tie)
{
    tie->connection = connection;
    LIST_INSERT_HEAD(&connection->ties, tie, link);
    connection->messages_owed += tie->owes_message;
    account_of(connection)->open_requests++;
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
    account_of(connection)->open_requests--;
    if (connection->inbox.ended)
        connection_resume(connection);
}

void connection_queue_writer(struct tie *tie)
{
    struct connection *connection = tie->connection;

    if (tie->waiting)
        return;
    tie->waiting = true;
    TAILQ_INSERT_TAIL(&connection->writers, tie, turn);
    if (is_writable(connection))
        connection_resume(connection);
}

void connection_when_writable(struct tie *tie)
{
    struct connection *connection = tie->connection;
    struct share *share = &account_of(connection)->share;

    if (!TAILQ_EMPTY(&connection->writers) || !is_writable(connection) ||
        !(tie->urgent || share_has_time(share))) {
        connection_queue_writer(tie);
        return;
    }
    share_enter(share);
    tie->write(tie);
    share_leave(share);
}
