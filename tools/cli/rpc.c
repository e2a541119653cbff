/* sandglass rpc: the daemon's JSON-RPC on stdin and stdout, for clients behind ssh or the like. */
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "lib/io.h"
#include "tools/cli/commands.h"
#include "tools/cli/remote.h"

#define CHUNK_BYTES (256 * KIB)

static const struct command_option rpc_options[] = {
    {"lasting", OPTION_SWITCH, .help = "if there is no daemon, start one that outlasts this"},
    {0},
};

/* Returns 0 at the end of `from`, and -EPIPE as soon as the reader of `to` has gone. */
static int copy(int from, int to)
{
    static char chunk[CHUNK_BYTES];

    for (;;) {
        struct pollfd ends[] = {{from, POLLIN, 0}, {.fd = to}};

        if (TEMP_FAILURE_RETRY(poll(ends, ARRAY_LENGTH(ends), -1)) < 0)
            return -errno;
        if (ends[1].revents)
            return -EPIPE;
        ssize_t length = read(from, chunk, sizeof(chunk));
        if (length < 0 && errno == EAGAIN)
            continue;
        int result = length <= 0 ? checked((int)length) : io_write_all(to, chunk, length);
        if (length == 0 || result < 0)
            return result;
    }
}

/* A process for each direction, so that neither waits for the other. */
static int run_rpc(struct invocation *call)
{
    if (remote_connect(call, command_has(call, "lasting") ? REMOTE_START : REMOTE_ANY) != 0)
        return EXIT_ERROR;

    int socket = sandglass_fd(call->client);
    pid_t self = getpid();

    signal(SIGPIPE, SIG_IGN);
    pid_t sender = fork();
    if (sender < 0)
        return command_fail("cannot fork: %s", strerror(errno));
    if (sender == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == self)
            copy(STDIN_FILENO, socket);
        shutdown(socket, SHUT_WR);
        _exit(EXIT_SUCCESS);
    }
    int result = copy(socket, STDOUT_FILENO);

    kill(sender, SIGKILL);
    waitpid(sender, NULL, 0);
    if (result < 0 && result != -EPIPE)
        return command_fail("the connection broke: %s", strerror(-result));
    return 0;
}

const struct command rpc_command = {
    .name = "rpc",
    .usage = "[OPTIONS]",
    .summary = "speak the daemon's JSON-RPC on stdin and stdout",
    .details =
        "It finds or starts a daemon as `run` does. At the end of stdin, calls that are under\n"
        "way are still answered.\n",
    .examples = "ssh builder sandglass rpc\n"
                "kubectl exec -i sandglass-0 -- sandglass rpc\n",
    .options = {socket_options, policy_options, rpc_options},
    .run = run_rpc,
};
