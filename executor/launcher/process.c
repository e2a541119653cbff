#include "executor/launcher/process.h"

#include <limits.h>
#include <linux/keyctl.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>

pid_t process_clone(struct clone_args *arguments)
{
    arguments->exit_signal = arguments->flags & CLONE_PARENT ? 0 : SIGCHLD; /* 0: as ours */
    return checked((int)syscall(SYS_clone3, arguments, sizeof(*arguments)));
}

void process_keep_fds(const int *kept, size_t count)
{
    for (int first = STDERR_FILENO + 1;;) {
        int next = INT_MAX;

        for (size_t i = 0; i < count; i++)
            if (kept[i] >= first)
                next = MIN(next, kept[i]);
        if (next > first && close_range(first, next - 1, 0) < 0)
            _exit(EXIT_FAILURE);
        if (next == INT_MAX)
            return;
        first = next + 1;
    }
}

int64_t process_cpu_ms(const struct rusage *usage)
{
    return (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000 +
           (usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) / 1000;
}

int process_leave_keyring(struct error *error)
{
    /* Where keyctl is missing or forbidden, no job can use a keyring either. */
    if (syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL) < 0 && errno != ENOSYS &&
        errno != EPERM)
        return error_system(error, errno, "cannot leave the daemon's keyring");
    return 0;
}

void process_report(int channel, enum message_type type, uint64_t stub, int value,
                    const struct error *error)
{
    const struct message message = {
        .type = type,
        .value = value,
        .stub = stub,
        .body = error->message,
        .length = strlen(error->message),
    };

    wire_send(channel, &message, 0);
}
