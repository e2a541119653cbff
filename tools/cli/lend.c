#include "tools/cli/lend.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "lib/util.h"

/* Each loan costs a round trip to the job, which bulk input should not pay for long. */
#define LENT_MAX_BYTES (64 * KIB)
#define LOAN_BYTES PIPE_BUF

/* Copies the front of `from` into the empty `job_pipe`. Returns its length, or -1 with errno. */
static ssize_t offer(int from, mode_t type, int job_pipe)
{
    char block[LOAN_BYTES];

    if (S_ISFIFO(type))
        return tee(from, job_pipe, sizeof(block), SPLICE_F_NONBLOCK);

    ssize_t length = S_ISSOCK(type) ? recv(from, block, sizeof(block), MSG_PEEK | MSG_DONTWAIT)
                                    : pread(from, block, sizeof(block), lseek(from, 0, SEEK_CUR));
    return length > 0 ? write(job_pipe, block, length) : length;
}

/*
 * Waits until the job's pipe has room, or the job will never read it. Returns how much it leaves
 * unread for good. Room in a pipe that the job has enlarged proves nothing, so that counts as read.
 */
static int wait_for_reader(int job_pipe, const atomic_bool *stopping)
{
    struct pollfd watched = {.fd = job_pipe, .events = POLLOUT};
    int unread = 0;

    while (!*stopping && poll(&watched, 1, -1) < 0 && errno == EINTR)
        continue;
    if (watched.revents == POLLOUT)
        return 0;
    return ioctl(job_pipe, FIONREAD, &unread) < 0 ? -errno : unread;
}

/* Another reader of our stdin may have taken these bytes meanwhile, so this does not wait. */
static int discard(int from, size_t length)
{
    char block[LOAN_BYTES];

    if (length == 0 || poll(&(struct pollfd){.fd = from, .events = POLLIN}, 1, 0) == 0)
        return 0;
    return read(from, block, length) < 0 && errno != EAGAIN ? -errno : 0;
}

static int lend_blocks(int from, mode_t type, int job_pipe, const atomic_bool *stopping)
{
    for (ssize_t lent = 0; lent < LENT_MAX_BYTES;) {
        if (*stopping)
            return 0;
        if (poll(&(struct pollfd){.fd = from, .events = POLLIN}, 1, -1) < 0 && errno == EINTR)
            continue;

        ssize_t length = offer(from, type, job_pipe);
        if (length < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        if (length <= 0)
            return length == 0 ? 0 : errno == EPIPE ? -EPIPE : 1;

        int unread = wait_for_reader(job_pipe, stopping);
        int status = unread < 0 ? unread : discard(from, length - MIN(unread, length));
        if (status < 0 || unread > 0)
            return status;
        lent += length;
    }
    return 1;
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
    int size = fcntl(job_pipe, F_GETPIPE_SZ);
    struct stat about;

    if (fstat(from, &about) < 0 || !can_be_lent(from, about.st_mode))
        return 1;
    /* A pipe of one page has room only when it is empty, so poll() tells when a loan is read. */
    if (size < 0 || fcntl(job_pipe, F_SETPIPE_SZ, LOAN_BYTES) < 0)
        return 1;

    int status = lend_blocks(from, about.st_mode, job_pipe, stopping);
    if (fcntl(job_pipe, F_GETPIPE_SZ) < size)
        fcntl(job_pipe, F_SETPIPE_SZ, size);
    return status;
}
