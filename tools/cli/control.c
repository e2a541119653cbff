/* The commands that act on a job: wait, kill, extend, approve and reject. */
#include <string.h>

#include "lib/jsonwrite.h"
#include "tools/cli/commands.h"
#include "tools/cli/news.h"
#include "tools/cli/params.h"
#include "tools/cli/remote.h"
#include "tools/cli/view.h"

static const struct command_option wait_options[] = {
    {"timeout", OPTION_DURATION, "TIME", "timeout", .help = "give up after this long, with 124"},
    {0},
};
static const struct command_option kill_options[] = {
    {"signal", OPTION_TEXT, "SIGNAL", "signal", "only send this to each of its processes", 's'},
    {0},
};
static const struct command_option reject_options[] = {
    {"message", OPTION_TEXT, "TEXT", "message", "tell the job's caller why", 'm'},
    {0},
};

/* Calls `method` for a job, with the options in `table` if it is not NULL. */
static int call_on_job(struct invocation *call, const char *method, const char *id,
                       const struct command_option *table, struct sandglass_message **status)
{
    CLEANUP_BUFFER struct buffer params = {0};

    remote_begin_job(&params, id);
    if (table && params_put_options(call, table, &params) != 0)
        return EXIT_ERROR;
    if (strcmp(method, "job.wait") == 0)
        json_put_strings(&params, "until", NULL, 0);
    return remote_call(call, method, &params, status);
}

static int wait_for_job(struct invocation *call)
{
    CLEANUP_MESSAGE struct sandglass_message *status = NULL;
    const char *id = call->operands[0];

    if (call_on_job(call, "job.wait", id, wait_options, &status) != 0)
        return EXIT_ERROR;

    int ending = sandglass_exit_status(status);
    if (ending < 0) {
        log_line("job %s has not ended after %s", id,
                 units_duration(command_number(call, "timeout", 0)).text);
        return EXIT_OUT_OF_TIME;
    }
    if (command_has(call, "json"))
        return view_print_json(status, "result") != 0 ? EXIT_ERROR : ending;
    news_tell_ending(status);
    return ending;
}

/* Calls `method` for each operand. One that fails does not hold back the rest. */
static int call_on_each(struct invocation *call, const char *method,
                        const struct command_option *table, struct strings *accepted)
{
    int outcome = 0;

    if (remote_connect(call, REMOTE_LASTING) != 0)
        return EXIT_ERROR;
    for (size_t i = 0; i < call->operand_count; i++) {
        CLEANUP_MESSAGE struct sandglass_message *status = NULL;
        int failed = call_on_job(call, method, call->operands[i], table, &status);

        if (!failed && accepted)
            strings_add(&call->arena, accepted, call->operands[i]);
        else if (!failed && command_has(call, "json"))
            failed = view_print_json(status, "");
        outcome = failed ? failed : outcome;
    }
    return outcome;
}

static int kill_jobs(struct invocation *call)
{
    struct strings cancelled = {0};

    if (command_has(call, "signal"))
        return call_on_each(call, "job.signal", kill_options, NULL);

    /* All are cancelled before any is waited for, so that their grace periods overlap. */
    int outcome = call_on_each(call, "job.cancel", NULL, &cancelled);
    for (size_t i = 0; i < cancelled.count; i++) {
        CLEANUP_MESSAGE struct sandglass_message *status = NULL;

        if (call_on_job(call, "job.wait", cancelled.items[i], NULL, &status) != 0 ||
            (command_has(call, "json") && view_print_json(status, "") != 0))
            outcome = EXIT_ERROR;
    }
    return outcome;
}

static int extend_job(struct invocation *call)
{
    CLEANUP_BUFFER struct buffer params = {0};
    CLEANUP_BUFFER struct buffer line = {0};
    CLEANUP_MESSAGE struct sandglass_message *status = NULL;
    struct error error;
    int64_t by_ms;

    if (units_parse_duration(call->operands[1], &by_ms, &error) < 0)
        return command_fail("%s", error.message);
    remote_begin_job(&params, call->operands[0]);
    json_put_string(&params, "by", call->operands[1]);
    if (remote_call(call, "job.extend", &params, &status) != 0)
        return EXIT_ERROR;
    if (command_has(call, "json"))
        return view_print_json(status, "");

    int64_t timeout_ms = sandglass_get_int(status, "limits.timeout_ms", 0);
    news_tell_clamps(status);
    if (timeout_ms > 0)
        buffer_printf(&line, "the timeout is now %s\n", units_duration(timeout_ms).text);
    else
        buffer_append_string(&line, "the job has no timeout\n");
    return view_print(&line);
}

static int approve_jobs(struct invocation *call)
{
    return call_on_each(call, "job.approve", NULL, NULL);
}

static int reject_jobs(struct invocation *call)
{
    return call_on_each(call, "job.reject", reject_options, NULL);
}

const struct command wait_command = {
    .name = "wait",
    .usage = "[OPTIONS] ID",
    .summary = "wait for a job to end, and exit with its status",
    .details = "The statuses are those of `sandglass run`, and --json prints the same result.\n",
    .examples = "id=$(sandglass run --detach -- make) && sandglass wait \"$id\"\n",
    .options = {wait_options, json_options, socket_options},
    .min_operands = 1,
    .max_operands = 1,
    .run = wait_for_job,
};

const struct command kill_command = {
    .name = "kill",
    .usage = "[OPTIONS] ID...",
    .summary = "end jobs whole, and wait until they are gone",
    .details = "Every process gets SIGTERM, and SIGKILL after the policy's grace.\n",
    .examples = "sandglass kill 7k2m9q\n"
                "sandglass kill --signal HUP 7k2m9q\n",
    .options = {kill_options, json_options, socket_options},
    .min_operands = 1,
    .max_operands = OPERANDS_ANY,
    .run = kill_jobs,
};

const struct command extend_command = {
    .name = "extend",
    .usage = "[OPTIONS] ID TIME",
    .summary = "move a job's timeout later",
    .details = "The tool's bound and the 24-hour cap still hold.\n",
    .examples = "sandglass extend 7k2m9q 10m\n",
    .options = {json_options, socket_options},
    .min_operands = 2,
    .max_operands = 2,
    .run = extend_job,
};

const struct command approve_command = {
    .name = "approve",
    .usage = "[OPTIONS] ID...",
    .summary = "let jobs that wait for approval run",
    .details = "For root and the policy's approvers. `sandglass why ID` shows the first 4 KiB of\n"
               "the command, but not its variables or its input.\n",
    .examples = "sandglass approve 7k2m9q\n",
    .options = {json_options, socket_options},
    .min_operands = 1,
    .max_operands = OPERANDS_ANY,
    .run = approve_jobs,
};

const struct command reject_command = {
    .name = "reject",
    .usage = "[OPTIONS] ID...",
    .summary = "refuse jobs that wait for approval",
    .examples = "sandglass reject --message 'not during the release' 7k2m9q\n",
    .options = {reject_options, json_options, socket_options},
    .min_operands = 1,
    .max_operands = OPERANDS_ANY,
    .run = reject_jobs,
};
