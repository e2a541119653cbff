#include "tools/cli/lend.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "lib/buffer.h"

/* A job that has read this much wants bulk, and gets larger loans. */
#define SMALL_LOANS_BYTES (64 * KIB)
#define SMALL_LOAN_BYTES PIPE_BUF
#define LARGE_LOAN_BYTES MIB
#define FIRST_PAUSE_NS 10000
#define LONGEST_PAUSE_NS 20000000

struct loan {
    int from, job_pipe;
    mode_t type;
    const atomic_bool *stopping;
    char *block;
    size_t most; /* bytes at a time, which the job's pipe can hold */
};

/* Copies the front of `from` into the empty `job_pipe`. Returns its length, or -1 with errno. */
static ssize_t offer(const struct loan *loan)
{
    if (S_ISFIFO(loan->type))
        return tee(loan->from, loan->job_pipe, loan->most, SPLICE_F_NONBLOCK);

    ssize_t length =
        S_ISSOCK(loan->type)
            ? recv(loan->from, loan->block, loan->most, MSG_PEEK | MSG_DONTWAIT)
            : pread(loan->from, loan->block, loan->most, lseek(loan->from, 0, SEEK_CUR));
    return length > 0 ? write(loan->job_pipe, loan->block, length) : length;
}

/*
 * Waits until the job has read its loan, or never will. Returns how much it leaves unread for good.
 * poll() tells when a pipe of one page is empty; a larger one has to be looked at again and again.
 */
static int wait_for_reader(const struct loan *loan)
{
    struct pollfd watched = {.fd = loan->job_pipe, .events = POLLOUT};
    struct timespec pause = {.tv_nsec = FIRST_PAUSE_NS};
    int unread;

    while (!*loan->stopping && poll(&watched, 1, -1) < 0 && errno == EINTR)
        continue;
    for (watched.events = 0;; pause.tv_nsec = MIN(2 * pause.tv_nsec, LONGEST_PAUSE_NS)) {
        bool over = *loan->stopping || (watched.revents & ~POLLOUT);

        if (ioctl(loan->job_pipe, FIONREAD, &unread) < 0)
            return -errno;
        if (unread == 0 || over)
            return unread;
        ppoll(&watched, 1, &pause, NULL);
    }
}

/* Another reader of our stdin may have taken these bytes meanwhile, so this does not wait. */
static int discard(const struct loan *loan, size_t length)
{
    if (S_ISREG(loan->type))
        return lseek(loan->from, (off_t)length, SEEK_CUR) < 0 ? -errno : 0;
    while (length > 0 && poll(&(struct pollfd){.fd = loan->from, .events = POLLIN}, 1, 0) != 0) {
        ssize_t taken = read(loan->from, loan->block, length);

        if (taken == 0 || (taken < 0 && errno != EINTR))
            return taken == 0 || errno == EAGAIN ? 0 : -errno;
        length -= (size_t)MAX(taken, 0);
    }
    return 0;
}

/* If the user's quota refuses larger pipes, it is just slower. */
static void enlarge(struct loan *loan)
{
    if (fcntl(loan->job_pipe, F_SETPIPE_SZ, (int)LARGE_LOAN_BYTES) < 0)
        return;
    loan->most = LARGE_LOAN_BYTES;
    if (S_ISFIFO(loan->type) && fcntl(loan->from, F_GETPIPE_SZ) < LARGE_LOAN_BYTES)
        fcntl(loan->from, F_SETPIPE_SZ, (int)LARGE_LOAN_BYTES);
}

static int lend_blocks(struct loan *loan)
{
    for (int64_t lent = 0; !*loan->stopping;) {
        if (poll(&(struct pollfd){.fd = loan->from, .events = POLLIN}, 1, -1) < 0 && errno == EINTR)
            continue;

        ssize_t length = offer(loan);
        if (length < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        if (length <= 0)
            return length == 0 ? 0 : errno == EPIPE ? -EPIPE : 1;

        int unread = wait_for_reader(loan);
        int status = unread < 0 ? unread : discard(loan, length - MIN(unread, length));
        if (status < 0 || unread > 0)
            return status;
        if (lent < SMALL_LOANS_BYTES && lent + length >= SMALL_LOANS_BYTES)
            enlarge(loan);
        lent += length;
    }
    return 0;
}

/* A short read of a datagram would drop the rest of it. */
static bool can_be_lent(int from, mode_t type)
{
    int kind = 0;

    if (S_ISSOCK(type))
        getsockopt(from, SOL_SOCKET, SO_TYPE, &kind, &(socklen_t){sizeof(kind)});
    return S_ISFIFO(type) || S_ISREG(type) || kind == SOCK_STREAM;
}

int lend_input(int from, int job_pipe, const atomic_bool *stopping)
{
    CLEANUP_BUFFER struct buffer space = {0};
    char *block = buffer_reserve(&space, LARGE_LOAN_BYTES);
    struct stat about;

    if (fstat(from, &about) < 0 || !can_be_lent(from, about.st_mode))
        return 1;
    if (!block)
        return -ENOMEM;
    fcntl(job_pipe, F_SETPIPE_SZ, SMALL_LOAN_BYTES);
    return lend_blocks(
        &(struct loan){from, job_pipe, about.st_mode, stopping, block, SMALL_LOAN_BYTES});
}
