#include "executor/launcher/streams.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>

/* Made here, by the caller's uid, or the job could not reopen them as /dev/stdout. */
static int open_pipes(const struct command *command, struct passed_fds *far_ends)
{
    static const int streams[] = {STDOUT_FILENO, STDERR_FILENO, STDIN_FILENO};

    for (size_t i = 0; i < (command->stdin_open ? 3U : 2U); i++) {
        int near = streams[i] == STDIN_FILENO ? 0 : 1;
        int ends[2];

        if (pipe2(ends, O_CLOEXEC) < 0 || dup2(ends[near], streams[i]) < 0)
            return -errno;
        far_ends->fds[far_ends->count++] = ends[1 - near];
    }
    return command->merge_output && dup2(STDOUT_FILENO, STDERR_FILENO) < 0 ? -errno : 0;
}

static int open_terminal(struct passed_fds *far_ends)
{
    const struct winsize size = {.ws_row = DEFAULT_ROWS, .ws_col = DEFAULT_COLUMNS};
    int master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct termios modes;

    if (master < 0 || unlockpt(master) < 0 || ioctl(master, TIOCSWINSZ, &size) < 0)
        return -errno;
    far_ends->fds[far_ends->count++] = master;
    int terminal = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (terminal < 0 || ioctl(terminal, TIOCSCTTY, 0) < 0 || tcgetattr(terminal, &modes) < 0)
        return -errno;
    modes.c_iflag |= IUTF8;
    if (tcsetattr(terminal, TCSANOW, &modes) < 0)
        return -errno;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (dup2(terminal, fd) < 0)
            return -errno;
    return 0;
}

int streams_open(const struct command *command, struct passed_fds *far_ends)
{
    return command->pty ? open_terminal(far_ends) : open_pipes(command, far_ends);
}
