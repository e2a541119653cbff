#include "tools/bench/contender.h"

#include <err.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "include/sandglass.h"

void contender_open(struct contender *contender, char ***words)
{
    char **first = *words;
    size_t count = 0;

    while (first[count] && strcmp(first[count], ";") != 0)
        count++;
    if (!first[count] || count < 2)
        errx(2, "a contender is 'rpc SOCKET PARAMS ;' or 'spawn PATH [ARG...] ;'");
    first[count] = NULL;
    *words = first + count + 1;
    *contender = (struct contender){.words = first + 1};

    if (strcmp(first[0], "spawn") == 0)
        return;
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

static void run_by_spawn(char **argv)
{
    pid_t pid;
    int status;
    int code = posix_spawn(&pid, argv[0], NULL, NULL, argv, environ);

    if (code)
        errx(1, "%s: %s", argv[0], strerror(code));
    if (waitpid(pid, &status, 0) < 0 || status != 0)
        errx(1, "%s failed", argv[0]);
}

void contender_run(const struct contender *contender)
{
    if (contender->client)
        run_by_rpc(contender->client, contender->words[1]);
    else
        run_by_spawn(contender->words);
}

void contender_close(struct contender *contender)
{
    sandglass_free(contender->client);
}
