#include "tools/cli/relay.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <time.h>

#include "lib/util.h"

#define SPLICE_BYTES MIB
#define COPY_BYTES (256 * KIB)
#define STACK_BYTES (256 * KIB)
#define INTERRUPT_SIGNAL SIGURG
#define INTERRUPT_PAUSE_NS 100000
#define DEV_NULL makedev(1, 3)

bool fd_has_room(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, 0) != 0;
}

bool fd_is_dev_null(int fd)
{
    struct stat about;

    return fstat(fd, &about) == 0 && S_ISCHR(about.st_mode) && about.st_rdev == DEV_NULL;
}

/*
 * With any other kind of file, splice() sleeps while it holds the lock of the job's pipe, which the
 * daemon needs too. It also races with other writers for a file's offset, and loses their data.
 */
static bool suits_splice(int fd)
{
    struct stat about;

    return (fstat(fd, &about) == 0 && S_ISFIFO(about.st_mode)) || fd_is_dev_null(fd);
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

static int copy_by_splice(struct relay *relay)
{
    int status = 0;

    while (status == 0 && !relay->stopping) {
        ssize_t moved = splice(relay->from, NULL, relay->to, NULL, SPLICE_BYTES, 0);

        if (moved == 0)
            break;
        if (moved > 0)
            relay->moved_bytes += moved;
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
    char *block = malloc(COPY_BYTES);
    int status = block ? 0 : -ENOMEM;

    while (status == 0 && !relay->stopping) {
        ssize_t length = read(relay->from, block, COPY_BYTES);

        if (length == 0)
            break;
        status = length < 0 ? recover(relay->from, POLLIN) : write_block(relay, block, length);
    }
    free(block);
    return status;
}

static void *copy(void *argument)
{
    struct relay *relay = argument;
    sigset_t interrupt;

    sigemptyset(&interrupt);
    sigaddset(&interrupt, INTERRUPT_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &interrupt, NULL);

    /* splice() refuses some files outright, such as one opened for appending. */
    relay->error = -EINVAL;
    if (suits_splice(relay->from) && suits_splice(relay->to))
        relay->error = copy_by_splice(relay);
    if (relay->error == -EINVAL)
        relay->error = copy_by_blocks(relay);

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
    int code = pthread_attr_init(&attributes);

    if (code)
        return -code;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    code = pthread_create(&relay->thread, &attributes, copy, relay);
    pthread_attr_destroy(&attributes);
    return -code;
}

void relay_wake(struct relay *relay, short events)
{
    if (!relay->waiting || !events)
        return;
    relay->waiting = false;
    if (events & POLLIN) {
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
