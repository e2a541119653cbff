/*
 * Runs one program in a sandbox, and prints what a model would be shown.
 *
 *     cc -o run run.c $(pkg-config --cflags --libs sandglass)
 *     ./run make test
 */
#include <sandglass.h>
#include <stdio.h>

int main(int argc, const char *argv[])
{
    if (argc < 2) {
        fprintf(stderr, "usage: run PROGRAM [ARG...]\n");
        return 125;
    }

    struct sandglass *client = sandglass_new();
    struct sandglass_message *result;
    if (!client || sandglass_connect(client, NULL, SANDGLASS_ALLOW_PRIVATE) < 0 ||
        sandglass_run(client, argv + 1, "{\"stall\": \"30s\"}", &result) < 0) {
        fprintf(stderr, "%s\n", sandglass_error(client));
        sandglass_free(client);
        return 125;
    }

    const char *text = sandglass_get_string(result, "text");
    const char *reason = sandglass_get_string(result, "reason");
    const char *message = sandglass_get_string(result, "error.message");
    int status = sandglass_exit_status(result);

    fputs(text ? text : "", stdout);
    if (reason && message)
        fprintf(stderr, "%s: %s\n", reason, message);
    sandglass_message_free(result);
    sandglass_free(client);
    return status;
}
