#include "tools/cli/lend.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "lib/alloc.h"

/* A loan is a block copied to the job but still in stdin. Past this total, loans are large. */
#define SMALL_LOANS_BYTES (64 * KIB)
#define SMALL_LOAN_BYTES PIPE_BUF
#define LARGE_LOAN_BYTES MIB
#define FIRST_PAUSE_NS 10000
#define LONGEST_PAUSE_NS 20000000

struct loan {
    int from, job_pipe;
    mode_t type;
    const atomic_bool *stopping;
    bool *contested;
    int window[2]; /* tee() copies a piped stdin here without consuming it */
    char *lent, *taken;
    off_t offset; /* of `lent`, in a file */
    size_t most;  /* bytes at a time, which the job's pipe can hold */
};

/* Copies the front of `from`. Returns its length, or -1 with errno. */
static ssize_t peek(struct loan *loan, char *to, size_t most)
{
    if (S_ISSOCK(loan->type))
        return recv(loan->from, to, most, MSG_PEEK | MSG_DONTWAIT);
    if (S_ISREG(loan->type)) {
        loan->offset = lseek(loan->from, 0, SEEK_CUR);
        return pread(loan->from, to, most, loan->offset);
    }
    ssize_t length = tee(loan->from, loan->window[1], most, SPLICE_F_NONBLOCK);

    for (ssize_t at = 0, got; at < length; at += got) /* one packet at a time, if it has them */
        if ((got = read(loan->window[0], to + at, length - at)) < 0)
            return -1;
    return length;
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

/* Seeks past what the job has read, unless another process has moved the file offset. */
static int skip(const struct loan *loan, size_t length)
{
    off_t end = lseek(loan->from, (off_t)length, SEEK_CUR);

    if (end >= 0 && end != loan->offset + (off_t)length) {
        *loan->contested = true;
        end = lseek(loan->from, -(off_t)length, SEEK_CUR);
    }
    return end < 0 ? -errno : 0;
}

/* Consumes from a pipe or socket what the job has read, unless another process already has. */
static int take(struct loan *loan, size_t length)
{
    size_t front = MIN(length, SMALL_LOAN_BYTES), count = 0;
    bool is_there = peek(loan, loan->taken, front) == (ssize_t)front &&
                    memcmp(loan->taken, loan->lent, front) == 0;

    while (is_there && count < length &&
           poll(&(struct pollfd){.fd = loan->from, .events = POLLIN}, 1, 0) != 0) {
        ssize_t got = read(loan->from, loan->taken + count, length - count);

        if (got < 0 && errno != EINTR && errno != EAGAIN)
            return -errno;
        if (got == 0 || (got < 0 && (errno == EAGAIN || *loan->stopping)))
            break;
        count += (size_t)MAX(got, 0);
    }
    *loan->contested |= count < length || memcmp(loan->taken, loan->lent, length) != 0;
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
    if (S_ISFIFO(loan->type))
        fcntl(loan->window[1], F_SETPIPE_SZ, (int)LARGE_LOAN_BYTES);
}

static int lend_blocks(struct loan *loan)
{
    for (int64_t lent = 0; !*loan->stopping;) {
        if (poll(&(struct pollfd){.fd = loan->from, .events = POLLIN}, 1, -1) < 0 && errno == EINTR)
            continue;

        ssize_t length = peek(loan, loan->lent, loan->most);
        if (length > 0)
            length = write(loan->job_pipe, loan->lent, length);
        if (length < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        if (length <= 0)
            return length == 0 ? 0 : errno == EPIPE ? -EPIPE : 1;

        int unread = wait_for_reader(loan);
        if (unread < 0 || unread >= length)
            return MIN(unread, 0);
        int status =
            S_ISREG(loan->type) ? skip(loan, length - unread) : take(loan, length - unread);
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

int lend_input(int from, int job_pipe, const atomic_bool *stopping, bool *contested)
{
    struct loan loan = {.from = from,
                        .job_pipe = job_pipe,
                        .stopping = stopping,
                        .contested = contested,
                        .most = SMALL_LOAN_BYTES};
    struct stat about;

    if (fstat(from, &about) < 0 || !can_be_lent(from, about.st_mode))
        return 1;
    if (pipe2(loan.window, O_CLOEXEC | O_NONBLOCK) < 0)
        return -errno;
    loan.type = about.st_mode;
    loan.lent = xreallocarray(NULL, LARGE_LOAN_BYTES, 1);
    loan.taken = xreallocarray(NULL, LARGE_LOAN_BYTES, 1);
    fcntl(job_pipe, F_SETPIPE_SZ, SMALL_LOAN_BYTES);
    int status = lend_blocks(&loan);

    free(loan.lent);
    free(loan.taken);
    close(loan.window[0]);
    close(loan.window[1]);
    return status;
}
