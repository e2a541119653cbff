#include "tools/bench/contender.h"

#include <err.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "include/sandglass.h"

#define WARM_FD 3

static pid_t spawn(char **argv, const posix_spawn_file_actions_t *actions)
{
    pid_t pid;
    int code = posix_spawn(&pid, argv[0], actions, NULL, argv, environ);

    if (code)
        errx(1, "%s: %s", argv[0], strerror(code));
    return pid;
}

static void await_success(pid_t pid, const char *name)
{
    int status;

    if (waitpid(pid, &status, 0) < 0 || status != 0)
        errx(1, "%s failed", name);
}

static void start_warm(struct contender *contender)
{
    posix_spawn_file_actions_t actions;
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0 ||
        posix_spawn_file_actions_init(&actions) != 0 ||
        posix_spawn_file_actions_adddup2(&actions, pair[1], WARM_FD) != 0)
        errx(1, "cannot make a socket for %s", contender->words[0]);
    contender->warm_pid = spawn(contender->words, &actions);
    contender->warm_socket = pair[0];
    posix_spawn_file_actions_destroy(&actions);
    close(pair[1]);
}

void contender_open(struct contender *contender, char ***words)
{
    char **first = *words;
    size_t count = 0;

    while (first[count] && strcmp(first[count], ";") != 0)
        count++;
    if (!first[count] || count < 2)
        errx(2, "a contender is 'rpc SOCKET PARAMS ;' or 'spawn|warm PATH [ARG...] ;'");
    first[count] = NULL;
    *words = first + count + 1;
    *contender = (struct contender){.words = first + 1};

    if (strcmp(first[0], "spawn") == 0)
        return;
    if (strcmp(first[0], "warm") == 0) {
        start_warm(contender);
        return;
    }
    if (strcmp(first[0], "rpc") != 0 || count != 3)
        errx(2, "bad contender '%s'", first[0]);
    contender->client = sandglass_new();
    if (!contender->client)
        errx(1, "out of memory");
    if (sandglass_connect(contender->client, first[1], 0) < 0)
        errx(1, "%s", sandglass_error(contender->client));
}

static void run_by_rpc(struct sandglass *client, const char *params)
{
    struct sandglass_message *result;

    if (sandglass_call(client, "job.run", params, &result) < 0)
        errx(1, "job.run: %s", sandglass_error(client));
    if (sandglass_get_int(result, "exit_code", -1) != 0) {
        size_t length = 0;
        const char *text = sandglass_get_json(result, "", &length);

        errx(1, "the job failed: %.*s", (int)length, text);
    }
    sandglass_message_free(result);
}

static void run_warm(const struct contender *contender)
{
    char byte = 0;

    if (send(contender->warm_socket, &byte, 1, MSG_NOSIGNAL) != 1 ||
        recv(contender->warm_socket, &byte, 1, 0) != 1)
        errx(1, "%s failed", contender->words[0]);
}

void contender_run(const struct contender *contender)
{
    if (contender->client)
        run_by_rpc(contender->client, contender->words[1]);
    else if (contender->warm_pid)
        run_warm(contender);
    else
        await_success(spawn(contender->words, NULL), contender->words[0]);
}

void contender_close(struct contender *contender)
{
    sandglass_free(contender->client);
    if (contender->warm_pid) {
        close(contender->warm_socket);
        await_success(contender->warm_pid, contender->words[0]);
    }
}
