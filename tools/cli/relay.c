#include "tools/cli/relay.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <time.h>

#include "lib/alloc.h"
#include "tools/cli/lend.h"

#define SPLICE_BYTES MIB
#define FLOOD_BYTES (16 * MIB)
#define COPY_BYTES (256 * KIB)
#define STACK_BYTES (256 * KIB)
#define INTERRUPT_SIGNAL SIGURG
#define INTERRUPT_PAUSE_NS 100000

bool fd_has_room(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, 0) != 0;
}

/*
 * Only these can be spliced without waiting. With others, splice() sleeps while it holds a pipe's
 * lock, which the daemon or our reader needs, and races with other writers for a file's offset.
 */
static bool suits_splice(const struct relay *relay)
{
    struct stat from;
    struct stat to;

    return fstat(relay->to, &to) == 0 && S_ISFIFO(to.st_mode) && fstat(relay->from, &from) == 0 &&
           (S_ISFIFO(from.st_mode) || S_ISSOCK(from.st_mode));
}

/* After a failed call: 0 to try again, or the negative errno that ends the relay. */
static int recover(int fd, short events)
{
    if (errno == EAGAIN)
        poll(&(struct pollfd){.fd = fd, .events = events}, 1, -1);
    else if (errno != EINTR)
        return -errno;
    return 0;
}

/* A larger pipe moves a flood in fewer wake-ups. If the quota refuses one, it is just slower. */
static void count_spliced(struct relay *relay, size_t bytes)
{
    bool was_flood = relay->moved_bytes > FLOOD_BYTES;

    relay->moved_bytes += bytes;
    if (!was_flood && relay->moved_bytes > FLOOD_BYTES &&
        fcntl(relay->to, F_GETPIPE_SZ) < SPLICE_BYTES)
        fcntl(relay->to, F_SETPIPE_SZ, (int)SPLICE_BYTES);
}

static int copy_by_splice(struct relay *relay)
{
    int status = 0;

    while (status == 0 && !relay->stopping) {
        ssize_t moved = splice(relay->from, NULL, relay->to, NULL, SPLICE_BYTES, SPLICE_F_NONBLOCK);

        if (moved == 0)
            break;
        if (moved > 0)
            count_spliced(relay, moved);
        else if (errno != EAGAIN || fd_has_room(relay->to))
            status = recover(relay->from, POLLIN);
        else
            status = recover(relay->to, POLLOUT);
    }
    return status;
}

static int write_block(struct relay *relay, const char *data, size_t length)
{
    int status = 0;

    while (length > 0 && status == 0 && !relay->stopping) {
        ssize_t written = write(relay->to, data, length);

        if (written < 0) {
            status = recover(relay->to, POLLOUT);
            continue;
        }
        relay->moved_bytes += written;
        data += written;
        length -= written;
    }
    return status;
}

static int copy_by_blocks(struct relay *relay)
{
    CLEANUP_FREE char *block = xreallocarray(NULL, COPY_BYTES, 1);
    int status = 0;

    while (status == 0 && !relay->stopping) {
        ssize_t length = read(relay->from, block, COPY_BYTES);

        if (length == 0)
            break;
        status = length < 0 ? recover(relay->from, POLLIN) : write_block(relay, block, length);
    }
    return status;
}

static int copy_all(struct relay *relay)
{
    int status = relay->from == STDIN_FILENO
                     ? lend_input(relay->from, relay->to, &relay->stopping, &relay->contested)
                     : 1;

    if (status <= 0)
        return status;
    /* splice() refuses some sockets outright. */
    status = suits_splice(relay) ? copy_by_splice(relay) : -EINVAL;
    return status == -EINVAL ? copy_by_blocks(relay) : status;
}

static void *copy(void *argument)
{
    struct relay *relay = argument;
    sigset_t interrupt;

    sigemptyset(&interrupt);
    sigaddset(&interrupt, INTERRUPT_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &interrupt, NULL);

    relay->error = copy_all(relay);

    /* This is the job's end of input, or its SIGPIPE. */
    fd_close(&relay->job_pipe);
    relay->copying = false;
    eventfd_write(relay->finish_event, 1);
    return NULL;
}

void relay_init(struct relay *relay, int standard_fd, int job_pipe, int finish_event)
{
    relay->from = standard_fd == STDIN_FILENO ? standard_fd : job_pipe;
    relay->to = standard_fd == STDIN_FILENO ? job_pipe : standard_fd;
    relay->job_pipe = job_pipe;
    relay->finish_event = finish_event;
    relay->waiting = true;
}

int relay_watched_fd(const struct relay *relay)
{
    return relay->waiting ? relay->from : -1;
}

static int start_thread(struct relay *relay)
{
    pthread_attr_t attributes;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int code = pthread_create(&relay->thread, &attributes, copy, relay);
    pthread_attr_destroy(&attributes);
    return -code;
}

/* A stream that ended empty needs no thread, but poll() sets POLLIN for an ended socket too. */
static bool has_data(int fd, short events)
{
    int bytes = 0;

    return (events & POLLIN) && (!(events & POLLHUP) || ioctl(fd, FIONREAD, &bytes) < 0 || bytes);
}

void relay_wake(struct relay *relay, short events)
{
    if (!relay->waiting || !events)
        return;
    relay->waiting = false;
    if (has_data(relay->from, events)) {
        relay->copying = true;

        int status = start_thread(relay);
        relay->has_thread = status == 0;
        if (relay->has_thread)
            return;
        relay->copying = false;
        relay->error = status;
    }
    fd_close(&relay->job_pipe);
}

bool relay_is_finished(const struct relay *relay)
{
    return !relay->waiting && !relay->copying;
}

bool relay_is_stuck(struct relay *relay)
{
    uint64_t before = relay->moved_when_checked;

    relay->moved_when_checked = relay->moved_bytes;
    return relay->copying && relay->moved_when_checked == before && !fd_has_room(relay->to);
}

static void do_nothing(int signal_number)
{
    (void)signal_number;
}

void relay_stop(struct relay *relay)
{
    if (relay->waiting)
        fd_close(&relay->job_pipe);
    relay->waiting = false;
    if (!relay->has_thread)
        return;

    /* A signal that lands just before the thread blocks is wasted, so it is repeated. */
    relay->stopping = true;
    while (relay->copying) {
        sigaction(INTERRUPT_SIGNAL, &(struct sigaction){.sa_handler = do_nothing}, NULL);
        pthread_kill(relay->thread, INTERRUPT_SIGNAL);
        nanosleep(&(struct timespec){.tv_nsec = INTERRUPT_PAUSE_NS}, NULL);
    }
    pthread_join(relay->thread, NULL);
    relay->has_thread = false;
}
