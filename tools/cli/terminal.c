#include "tools/cli/terminal.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>

#include "lib/alloc.h"

/* Signal handlers need these, and a process has one terminal and one mask. */
static struct termios saved_mode;
static struct termios entered_mode;
static volatile sig_atomic_t mode_is_changed;
static sigset_t saved_mask;
static bool ctrl_c_was_typed;
static bool (*saved_alloc_failed)(void);

void terminal_restore(void)
{
    if (mode_is_changed)
        tcsetattr(STDIN_FILENO, TCSANOW, &saved_mode);
    mode_is_changed = false;
}

/* SA_RESETHAND has put back the default action, which the signal meets once this returns. */
static void restore_and_die(int signal_number)
{
    terminal_restore();
    raise(signal_number);
}

static bool restore_and_fail(void)
{
    terminal_restore();
    return saved_alloc_failed();
}

/* A shell sets its own mode while we are stopped. */
static void enter_again(int signal_number)
{
    int saved = errno;

    (void)signal_number;
    if (mode_is_changed)
        tcsetattr(STDIN_FILENO, TCSANOW, &entered_mode);
    errno = saved;
}

static void guard_mode(void)
{
    static const int fatal[] = {SIGQUIT, SIGILL,  SIGABRT, SIGBUS,  SIGFPE,  SIGSEGV,
                                SIGPIPE, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};
    struct sigaction dying = {.sa_handler = restore_and_die, .sa_flags = SA_RESETHAND};
    struct sigaction continuing = {.sa_handler = enter_again, .sa_flags = SA_RESTART};

    for (size_t i = 0; i < ARRAY_LENGTH(fatal); i++) {
        struct sigaction now;

        if (sigaction(fatal[i], NULL, &now) == 0 && now.sa_handler == SIG_DFL)
            sigaction(fatal[i], &dying, NULL);
    }
    sigaction(SIGCONT, &continuing, NULL);
    saved_alloc_failed = saved_alloc_failed ?: alloc_failed;
    alloc_failed = restore_and_fail;
}

void terminal_enter(enum terminal_mode mode)
{
    if (mode_is_changed || tcgetattr(STDIN_FILENO, &saved_mode) < 0)
        return;
    entered_mode = saved_mode;
    if (mode == TERMINAL_RAW)
        cfmakeraw(&entered_mode);
    entered_mode.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    entered_mode.c_cc[VMIN] = 1;
    entered_mode.c_cc[VTIME] = 0;
    entered_mode.c_cc[VSUSP] = _POSIX_VDISABLE;
    guard_mode();
    mode_is_changed = true;
    tcsetattr(STDIN_FILENO, TCSANOW, &entered_mode);
}

bool terminal_size(int fd, unsigned *rows, unsigned *columns)
{
    struct winsize size;

    if (ioctl(fd, TIOCGWINSZ, &size) < 0 || size.ws_row == 0 || size.ws_col == 0)
        return false;
    *rows = size.ws_row;
    *columns = size.ws_col;
    return true;
}

int terminal_catch_signals(void)
{
    struct sigaction hangup;
    sigset_t caught;

    sigemptyset(&caught);
    sigaddset(&caught, SIGINT);
    sigaddset(&caught, SIGTERM);
    sigaddset(&caught, SIGWINCH);
    /* A blocked signal is queued even if it is ignored, which would defeat nohup. */
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaddset(&caught, SIGHUP);

    int fd = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
    if (fd < 0)
        return -errno;
    sigprocmask(SIG_BLOCK, &caught, &saved_mask);
    return fd;
}

int terminal_next_signal(int fd)
{
    struct signalfd_siginfo info;

    if (read(fd, &info, sizeof(info)) != sizeof(info))
        return 0;
    ctrl_c_was_typed |= info.ssi_signo == SIGINT && info.ssi_code == SI_KERNEL;
    return (int)info.ssi_signo;
}

void terminal_pass_on_ctrl_c(void)
{
    /* A session's leader has no shell above it on that terminal. */
    if (ctrl_c_was_typed && getsid(0) != getpid())
        raise(SIGINT);
}

void terminal_release_signals(int fd)
{
    /* Discard pending signals, which would kill us as soon as they are unblocked. */
    while (terminal_next_signal(fd) != 0)
        continue;
    close(fd);
    sigprocmask(SIG_SETMASK, &saved_mask, NULL);
}
