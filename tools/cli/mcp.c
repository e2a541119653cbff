/* sandglass mcp: the options of the server in tools/mcp. */
#include "lib/jsonread.h"
#include "lib/jsonwrite.h"
#include "lib/units.h"
#include "tools/cli/commands.h"
#include "tools/cli/params.h"
#include "tools/cli/remote.h"
#include "tools/mcp/server.h"

/* Well inside the 60 s after which most clients give up on a call. */
#define DEFAULT_WAIT_MS (30 * SECOND_MS)

static const struct command_option server_options[] = {
    {"wait", OPTION_DURATION, "TIME",
     .help = "return a job id from a call that lasts longer (30s)"},
    {"publish-servers", OPTION_SWITCH, .help = "let the model publish its servers, on free ports"},
    {"stall", OPTION_DURATION, "TIME", "stall",
     .help = "the stall window, unless a call gives its own"},
    {"memory", OPTION_SIZE, "SIZE", "memory", .help = "limit each job's memory"},
    {"pids", OPTION_COUNT, "N", "pids", .help = "limit each job's processes and threads"},
    {"cpus", OPTION_CPUS, "N", "cpus", .help = "limit each job's share of the CPUs"},
    {0},
};

/* Closes the object in `text` and parses it. */
static json_t *object_finish(struct buffer *text)
{
    json_end_object(text);
    return json_read_string(buffer_string(text));
}

static int serve(const struct mcp_options *options)
{
    struct mcp_session session;
    struct error error;
    int result = mcp_session_open(&session, options, &error);
    /* As in remote_fail(): a private daemon that could not start has printed the cause itself. */
    bool explained = result == -ECONNREFUSED && session.client;

    if (result == 0)
        result = mcp_serve(&session, &error);
    mcp_session_close(&session);
    if (explained)
        return EXIT_ERROR;
    return result < 0 ? command_fail("%s", error.message) : 0;
}

int mcp_run(struct invocation *call, bool as_hook)
{
    /* Set-up has raised the host's timeout. Gemini CLI takes five equal calls for a loop. */
    int64_t wait_ms = as_hook ? HOUR_MS : command_number(call, "wait", DEFAULT_WAIT_MS);
    CLEANUP_BUFFER struct buffer sandbox_text = {0}, job_text = {0};
    json_auto_t *sandbox_pins = NULL, *job_pins = NULL;

    if (remote_check_choice(call) != 0)
        return EXIT_ERROR;
    if (wait_ms > HOUR_MS)
        return command_misuse(call, "--wait may be at most 1h");
    json_put_object(&sandbox_text, NULL);
    if (params_put_confinement(call, &sandbox_text) != 0)
        return EXIT_ERROR;
    buffer_append(&job_text, sandbox_text.data, sandbox_text.length);
    if (params_put_options(call, server_options, &job_text) != 0)
        return EXIT_ERROR;
    sandbox_pins = object_finish(&sandbox_text);
    job_pins = object_finish(&job_text);
    json_object_del(job_pins, "publish"); /* the sandbox holds those ports */
    return serve(&(struct mcp_options){.socket = command_value(call, "socket"),
                                       .policy = command_value(call, "policy"),
                                       .sandbox_pins = sandbox_pins,
                                       .job_pins = job_pins,
                                       .wait_ms = wait_ms,
                                       .lasting = as_hook,
                                       .publishes_servers = command_has(call, "publish-servers")});
}

static int run(struct invocation *call)
{
    return mcp_run(call, false);
}

const struct command mcp_command = {
    .name = "mcp",
    .usage = "[OPTIONS]",
    .summary = "serve a model over MCP, on stdin and stdout",
    .details =
        "The model's jobs share one sandbox, which ends with the server. It can ask you for\n"
        "more access, but cannot loosen the sandbox or approve a job itself.\n",
    .examples = "sandglass mcp --workspace ~/src/app\n"
                "sandglass mcp --profile online --stall 2m --memory 4G\n",
    .options = {server_options, confinement_options, socket_options, policy_options},
    .run = run,
};
