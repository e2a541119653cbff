/* sandglass logs */
#include <inttypes.h>
#include <string.h>

#include "lib/io.h"
#include "lib/jsonwrite.h"
#include "lib/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/news.h"
#include "tools/cli/remote.h"
#include "tools/cli/view.h"

static const struct command_option logs_options[] = {
    {"follow", OPTION_SWITCH, .help = "keep printing until the job ends", .letter = 'f'},
    {"json", OPTION_SWITCH, .help = "print each chunk as a line of JSON"},
    {0},
};

/* A terminal gets the cleaned text, and anything else the exact bytes. */
static int print_chunk(const struct invocation *call, struct sandglass_message *chunk)
{
    CLEANUP_BUFFER struct buffer cleaned = {0};
    const char *stream = sandglass_get_string(chunk, "stream");
    int64_t dropped = sandglass_get_int(chunk, "dropped", 0);
    int fd = stream && strcmp(stream, "stderr") == 0 ? STDERR_FILENO : STDOUT_FILENO;
    const char *data;
    size_t length;

    if (command_has(call, "json"))
        return view_print_json(chunk, "");
    if (!stream)
        return command_fail("cannot read the job's output");
    if (dropped > 0)
        log_line("%" PRId64 " bytes of %s were not kept", dropped, stream);
    if (isatty(fd)) {
        const char *text = sandglass_get_string(chunk, "text");

        text_append_lines(&cleaned, text ? text : "", text ? strlen(text) : 0);
        data = text ? buffer_string(&cleaned) : NULL;
        length = cleaned.length;
    } else {
        data = sandglass_get_bytes(chunk, "", &length);
    }
    return data ? view_write(fd, data, length) : command_fail("cannot read the job's output");
}

/* Prints up to the sizes in `status`, so that a job which keeps writing does not keep us. */
static int print_output(struct invocation *call, const struct sandglass_message *status)
{
    const int64_t ends[] = {sandglass_get_int(status, "output.stdout", 0),
                            sandglass_get_int(status, "output.stderr", 0)};

    for (int64_t offsets[] = {0, 0}; offsets[0] < ends[0] || offsets[1] < ends[1];) {
        CLEANUP_BUFFER struct buffer params = {0};
        CLEANUP_MESSAGE struct sandglass_message *chunk = NULL;

        remote_begin_job(&params, call->operands[0]);
        json_put_int(&params, "stdout_offset", offsets[0]);
        json_put_int(&params, "stderr_offset", offsets[1]);
        json_end_object(&params);
        if (remote_call(call, "job.read", &params, &chunk) != 0)
            return EXIT_ERROR;

        int64_t *offset =
            &offsets[strcmp(sandglass_get_string(chunk, "stream") ?: "", "stderr") == 0];
        int64_t next = sandglass_get_int(chunk, "next_offset", *offset);
        if (next <= *offset)
            break;
        if (print_chunk(call, chunk) != 0)
            return EXIT_ERROR;
        *offset = next;
    }
    return 0;
}

static int follow(struct invocation *call)
{
    for (;;) {
        CLEANUP_MESSAGE struct sandglass_message *message = NULL;
        int code = sandglass_receive(call->client, -1, &message);

        if (code < 0 && code != -EINTR)
            return remote_fail(call, code);

        const char *method = message ? sandglass_message_method(message) : NULL;
        if (!method)
            continue;
        if (strcmp(method, "job.output") == 0 && print_chunk(call, message) != 0)
            return EXIT_ERROR;

        const char *state = sandglass_get_string(message, "state");
        if (state && strcmp(state, "done") == 0) {
            if (!command_has(call, "json"))
                news_tell_ending(message);
            return 0;
        }
    }
}

static int logs(struct invocation *call)
{
    CLEANUP_BUFFER struct buffer params = {0};
    CLEANUP_MESSAGE struct sandglass_message *status = NULL;
    bool following = command_has(call, "follow");

    remote_begin_job(&params, call->operands[0]);
    json_end_object(&params);
    if (remote_call(call, following ? "job.attach" : "job.status", &params, &status) != 0)
        return EXIT_ERROR;
    return following ? follow(call) : print_output(call, status);
}

const struct command logs_command = {
    .name = "logs",
    .usage = "[OPTIONS] ID",
    .summary = "print a job's output",
    .details = "Each stream goes to the one of the same name: byte for byte, except that a\n"
               "terminal gets it without escape sequences.\n",
    .examples = "sandglass logs 7k2m9q\n"
                "sandglass logs -f 7k2m9q 2>&1 | grep -i error\n",
    .options = {logs_options, socket_options},
    .min_operands = 1,
    .max_operands = 1,
    .run = logs,
};
