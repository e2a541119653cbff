#include "executor/session/typing.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "lib/io.h"

#define PIECE_BYTES 4000
/* A program that has just started or prompted may be about to set its own mode, and must win. */
#define SETTLE_MS 50

/*
 * Leaving canonical mode and entering it again makes an unfinished line readable. VEOF would too,
 * but a program that leaves canonical mode before it reads would find a NUL in its place.
 */
static int release_piece(int master, struct termios *modes)
{
    modes->c_lflag &= ~(tcflag_t)ICANON;
    if (tcsetattr(master, TCSANOW, modes) < 0)
        return -errno;
    modes->c_lflag |= ICANON;
    return tcsetattr(master, TCSANOW, modes) < 0 ? -errno : 0;
}

/*
 * Waits until the reader has taken all that it can: a change of mode would join unread lines, and
 * unread bytes may yet meet canonical mode. poll() first has the kernel process what was written.
 */
static int end_piece(struct typing *typing, int master)
{
    CLEANUP_CLOSE int peer =
        ioctl(master, TIOCGPTPEER, O_RDONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    struct termios modes;

    if (peer < 0)
        return -errno;
    typing->full_ms = typing->full_ms ?: clock_now_ms();
    if (poll(&(struct pollfd){.fd = peer, .events = POLLIN}, 1, 0) != 0)
        return -EINPROGRESS;
    if (tcgetattr(master, &modes) < 0)
        return -errno;
    if (!(modes.c_lflag & ICANON))
        return 0;
    return clock_now_ms() - typing->full_ms < SETTLE_MS ? -EINPROGRESS
                                                        : release_piece(master, &modes);
}

/* Moves over up to `length` bytes, as far as they fit their pieces. Returns how many did. */
static size_t advance(struct typing *typing, const struct termios *modes, const char *data,
                      size_t length)
{
    bool return_ends_line = (modes->c_iflag & (ICRNL | IGNCR)) == ICRNL;
    size_t at = 0;

    for (; at < length; at++) {
        if ((data[at] == '\n' && !(modes->c_iflag & INLCR)) ||
            (data[at] == '\r' && return_ends_line) ||
            (data[at] && (cc_t)data[at] == modes->c_cc[VEOF]))
            *typing = (struct typing){0};
        else if (typing->piece_bytes == PIECE_BYTES)
            break;
        else
            typing->piece_bytes++;
    }
    return at;
}

int typing_write(struct typing *typing, int master, const char *data, size_t length)
{
    struct typing trial = *typing;
    struct termios modes;
    size_t fitting;
    ssize_t sent;

    if (tcgetattr(master, &modes) < 0)
        return -errno;
    fitting = advance(&trial, &modes, data, length);
    if (fitting == 0) {
        int result = end_piece(typing, master);

        typing->piece_bytes = result < 0 ? PIECE_BYTES : 0;
        return result < 0 ? result : -EAGAIN;
    }
    sent = write(master, data, fitting);
    if (sent < 0)
        return -errno;
    advance(typing, &modes, data, (size_t)sent);
    return (int)sent;
}
