#include "tools/cli/hook/keeper.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "tools/cli/remote.h"

/* Opening it again restarts its idle time, so a pause in the session costs it nothing. */
static void keep(struct sandglass *client, int host, const char *params, int period_ms)
{
    struct pollfd ends[] = {{host, POLLIN, 0}, {sandglass_fd(client), POLLRDHUP, 0}};

    for (int ready; (ready = poll(ends, ARRAY_LENGTH(ends), period_ms)) <= 0;) {
        if (ready == 0)
            sandglass_call(client, "sandbox.open", params, NULL);
    }
}

/* The host waits for the end of the command's output, and kills its process group and children. */
static bool leave_command(int first_kept, int second_kept)
{
    unsigned low = MIN(first_kept, second_kept), high = MAX(first_kept, second_kept);
    int null = open("/dev/null", O_RDWR);

    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (dup2(null, fd) < 0)
            return false;
    }
    close_range(STDERR_FILENO + 1, low - 1, 0);
    close_range(low + 1, high - 1, 0);
    close_range(high + 1, UINT_MAX, 0);
    prctl(PR_SET_NAME, "sandglass-keep");
    return setsid() >= 0 && chdir("/") == 0;
}

static bool start_keeper(struct sandglass *client, int host, const char *params, int period_ms)
{
    pid_t child = fork();
    int status = 0;

    if (child == 0) {
        pid_t keeper = leave_command(host, sandglass_fd(client)) ? fork() : -1;

        if (keeper == 0)
            keep(client, host, params, period_ms);
        _exit(keeper < 0);
    }
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

int keeper_open(struct invocation *call, pid_t host, const char *params)
{
    CLEANUP_MESSAGE struct sandglass_message *sandbox = NULL;
    CLEANUP_CLOSE int host_fd = pidfd_open(host, 0);

    if (host_fd < 0)
        return command_fail("cannot follow the host's process %d: %s", host, strerror(errno));

    int code = sandglass_call(call->client, "sandbox.open", params, &sandbox);
    if (code < 0)
        return remote_fail(call, code);

    int64_t idle_ms = sandglass_get_int(sandbox, "idle_timeout_ms", 0);
    int period_ms = idle_ms > 1 ? (int)MIN(idle_ms / 2, INT_MAX) : -1;
    if (!start_keeper(call->client, host_fd, params, period_ms))
        return command_fail("cannot start the process that keeps the session's sandbox open");
    sandglass_free(call->client);
    call->client = NULL;
    return remote_connect(call, REMOTE_START);
}
