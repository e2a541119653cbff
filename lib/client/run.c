/* Running one job to its end, and the exit status that its result stands for. */
#include <signal.h>
#include <string.h>

#include "lib/client/argument.h"
#include "lib/client/client.h"
#include "lib/jsonwrite.h"
#include "lib/signals.h"

/* Runs `argv`, or `line` if that is NULL. */
static int run(struct sandglass *client, const char *const argv[], const char *line,
               const char *params, struct sandglass_message **result)
{
    CLEANUP_BUFFER struct buffer all = {0};
    int status = client_begin(client);

    if (result)
        *result = NULL;
    if (status == 0)
        status = client_append_params(client, &all, params);
    if (status < 0)
        return status;
    if (!argv && !line)
        return error_set(&client->error, EINVAL, "there is nothing to run");
    if (all.failed)
        return error_set(&client->error, ENOMEM, "out of memory");

    buffer_truncate(&all, all.length - strlen("}"));
    if (argv) {
        json_put_array(&all, "argv");
        for (size_t i = 0; argv[i]; i++)
            argument_put(&all, NULL, argv[i]);
        json_end_array(&all);
    } else {
        argument_put(&all, "command", line);
    }
    json_end_object(&all);
    if (all.failed)
        return error_set(&client->error, ENOMEM, "out of memory");
    return sandglass_call(client, "job.run", all.data, result);
}

int sandglass_run(struct sandglass *client, const char *const argv[], const char *params,
                  struct sandglass_message **result)
{
    return run(client, argv, NULL, params, result);
}

int sandglass_run_shell(struct sandglass *client, const char *line, const char *params,
                        struct sandglass_message **result)
{
    return run(client, NULL, line, params, result);
}

/* A job that was cancelled before it ran has no signal. */
static int signal_number(const char *name)
{
    int number = name ? signal_parse(name) : -EINVAL;

    return number > 0 ? number : SIGTERM;
}

int sandglass_exit_status(struct sandglass_message *message)
{
    static const struct {
        const char *reason;
        int status;
    } statuses[] = {
        {"stalled", EXIT_STALLED},         {"timed_out", EXIT_OUT_OF_TIME},
        {"sandbox_cap", EXIT_OUT_OF_TIME}, {"cpu_limit", EXIT_OUT_OF_TIME},
        {"signaled", EXIT_SIGNAL_BASE},    {"oom_killed", EXIT_SIGNAL_BASE},
        {"cancelled", EXIT_SIGNAL_BASE},
    };
    const char *reason = sandglass_get_string(message, "reason");
    size_t length;

    if (!reason)
        return -EINVAL;

    /* Only a result has "exit_code"; a status holds it further in. */
    bool is_result = sandglass_get_json(message, "exit_code", &length) != NULL;
    const char *code_path = is_result ? "exit_code" : "result.exit_code";
    if (strcmp(reason, "exited") == 0 || strcmp(reason, "failed_to_start") == 0)
        return (int)sandglass_get_int(message, code_path, EXIT_ERROR);
    for (size_t i = 0; i < ARRAY_LENGTH(statuses); i++) {
        if (strcmp(reason, statuses[i].reason) != 0)
            continue;
        if (statuses[i].status != EXIT_SIGNAL_BASE)
            return statuses[i].status;
        return EXIT_SIGNAL_BASE +
               signal_number(sandglass_get_string(message, is_result ? "signal" : "result.signal"));
    }
    return EXIT_ERROR;
}
