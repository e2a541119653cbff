/*
 * Runs three jobs at once from a poll() loop, and prints their output as it comes.
 *
 *     cc -o event_loop event_loop.c $(pkg-config --cflags --libs sandglass)
 */
#include <errno.h>
#include <poll.h>
#include <sandglass.h>
#include <stdio.h>
#include <string.h>

#define JOB_COUNT 3

static const char *const jobs[JOB_COUNT] = {
    "{\"command\": \"echo first; sleep 0.2; echo second\", \"stream\": true}",
    "{\"command\": \"echo failing >&2; exit 3\", \"stream\": true}",
    "{\"command\": \"echo hanging; sleep 1000\", \"stream\": true, \"stall\": 1}",
};

static const char *field(struct sandglass_message *message, const char *path)
{
    const char *value = sandglass_get_string(message, path);

    return value ? value : "";
}

/* Prints a message. Returns 1 if it was the answer that ends a job. */
static int show(struct sandglass_message *message)
{
    const char *method = sandglass_message_method(message);

    if (method) {
        if (strcmp(method, "job.output") == 0 && *field(message, "text"))
            printf("%s | %s", field(message, "id"), field(message, "text"));
        return 0;
    }
    if (sandglass_message_error(message))
        printf("refused: %s\n", field(message, "message"));
    else
        printf("%s %s, status %d\n", field(message, "id"), field(message, "reason"),
               sandglass_exit_status(message));
    return 1;
}

static int run_all(struct sandglass *client)
{
    for (int i = 0; i < JOB_COUNT; i++) {
        if (sandglass_send(client, "job.run", jobs[i]) < 0)
            return -1;
    }
    for (int running = JOB_COUNT; running > 0;) {
        struct sandglass_message *message;
        int received = sandglass_receive(client, 0, &message);

        if (received < 0)
            return -1;
        if (received > 0) {
            running -= show(message);
            sandglass_message_free(message);
            continue;
        }
        /* A host would watch its other descriptors here too. */
        struct pollfd watched = {sandglass_fd(client), sandglass_events(client), 0};
        if (poll(&watched, 1, -1) < 0 && errno != EINTR)
            return -1;
    }
    return 0;
}

int main(void)
{
    struct sandglass *client = sandglass_new();
    int failed = !client || sandglass_connect(client, NULL, SANDGLASS_ALLOW_PRIVATE) < 0 ||
                 run_all(client) < 0;

    if (failed)
        fprintf(stderr, "%s\n", sandglass_error(client));
    sandglass_free(client);
    return failed;
}
