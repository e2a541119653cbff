/* sandglass run */
#include <string.h>

#include "lib/jsonwrite.h"
#include "tools/cli/commands.h"
#include "tools/cli/foreground.h"
#include "tools/cli/news.h"
#include "tools/cli/params.h"
#include "tools/cli/remote.h"
#include "tools/cli/streams.h"
#include "tools/cli/view.h"

static const struct command_option run_options[] = {
    {"in", OPTION_TEXT, "NAME", .help = "run it in a named sandbox, opened on first use"},
    {"no-stdin", OPTION_SWITCH, .help = "do not forward stdin", .letter = 'n'},
    {"json", OPTION_SWITCH, .help = "capture the output, and print the result as one line"},
    {0},
};

static int check_usage(const struct invocation *call)
{
    bool has_line = command_has(call, "command");

    if (has_line && call->operand_count > 0)
        return command_misuse(call,
                              "unexpected argument \"%s\": -c takes the whole line, in quotes",
                              call->operands[0]);
    if (!has_line && call->operand_count == 0 && !command_has(call, "tool"))
        return command_misuse(call, "nothing to run: give a program, -c LINE or --tool NAME");
    return 0;
}

/* The workspace of our sandbox called `name`; NULL if it is not open. */
static const char *find_workspace(struct invocation *call, const char *name)
{
    CLEANUP_MESSAGE struct sandglass_message *answer = NULL;

    if (sandglass_call(call->client, "sandbox.list", NULL, &answer) < 0)
        return NULL;

    json_auto_t *sandboxes = answer_parse(answer, "sandboxes");
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        const json_t *sandbox = json_array_get(sandboxes, i);

        if (strcmp(member_string(sandbox, "name"), name) == 0 &&
            member_int(sandbox, "uid") == geteuid())
            return arena_string(&call->arena, member_string(sandbox, "workspace"));
    }
    return NULL;
}

static bool is_denied_without_sandbox(struct invocation *call)
{
    CLEANUP_BUFFER struct buffer params = {0};
    CLEANUP_MESSAGE struct sandglass_message *answer = NULL;

    json_put_object(&params, NULL);
    if (params_put_job(call, NULL, &params) != 0)
        return false;
    json_end_object(&params);
    return sandglass_call(call->client, "policy.explain", params.data, &answer) < 0 &&
           sandglass_error_code(call->client) == RPC_FORBIDDEN;
}

/*
 * Opens the sandbox unless it is open, and finds its workspace. That stays NULL if there is no
 * sandbox, and the job is to be submitted only for the daemon to deny it.
 */
static int open_sandbox(struct invocation *call, const char *name, const char **workspace)
{
    CLEANUP_BUFFER struct buffer params = {0};
    CLEANUP_MESSAGE struct sandglass_message *sandbox = NULL;

    json_put_object(&params, NULL);
    json_put_string(&params, "name", name);
    json_put_bool(&params, "reuse", true);
    if (params_put_lasting_confinement(call, &params) != 0)
        return EXIT_ERROR;
    json_end_object(&params);

    int code = sandglass_call(call->client, "sandbox.open", params.data, &sandbox);
    if (code < 0) {
        const char *refusal = arena_string(&call->arena, sandglass_error(call->client));

        /* A denied job has a result to print, whether or not the sandbox is open already. */
        if (command_has(call, "json") && sandglass_error_code(call->client) == RPC_FORBIDDEN &&
            ((*workspace = find_workspace(call, name)) || is_denied_without_sandbox(call)))
            return 0;
        return command_fail("%s", refusal);
    }
    *workspace = arena_string(&call->arena, sandglass_get_string(sandbox, "workspace"));
    return *workspace ? 0 : command_fail("the daemon named no workspace for sandbox %s", name);
}

static int run_detached(struct invocation *call, struct buffer *params)
{
    CLEANUP_MESSAGE struct sandglass_message *status = NULL;
    CLEANUP_BUFFER struct buffer line = {0};

    if (remote_call(call, "job.start", params, &status) != 0)
        return EXIT_ERROR;

    /* One that policy refused is over already. */
    int ending = sandglass_exit_status(status);
    /* Stdin stays unread: it may never end, or belong to a `while read` loop around us. */
    if (ending <= 0 && !command_has(call, "no-stdin") && stdin_has_more())
        log_line(
            "a detached job gets no stdin: feed it a file with -c 'PROGRAM <FILE', or pass -n");
    if (command_has(call, "json"))
        return view_print_json(status, "") != 0 ? EXIT_ERROR : MAX(ending, 0);
    news_tell_clamps(status);
    if (ending > 0) {
        news_tell_ending(status);
        return ending;
    }

    const char *id = sandglass_get_string(status, "id");
    if (!id)
        return command_fail("the daemon gave the job no id");
    news_tell_approval(status);
    if (command_has(call, "publish"))
        news_tell_published(status);
    view_append(&line, STYLE_PLAIN, id);
    buffer_append_byte(&line, '\n');
    return view_print(&line);
}

static int run(struct invocation *call)
{
    CLEANUP_BUFFER struct buffer params = {0};
    const char *sandbox = command_value(call, "in");
    const char *sandbox_workspace = NULL;
    bool detach = command_has(call, "detach");

    if (check_usage(call) != 0 ||
        remote_connect(call, detach || sandbox ? REMOTE_START : REMOTE_ANY) != 0 ||
        (sandbox && open_sandbox(call, sandbox, &sandbox_workspace) != 0))
        return EXIT_ERROR;
    json_put_object(&params, NULL);
    if (params_put_job(call, sandbox_workspace, &params) != 0)
        return EXIT_ERROR;
    if (sandbox_workspace)
        json_put_string(&params, "sandbox", sandbox);
    return detach ? run_detached(call, &params) : foreground_call(call, "job.run", &params);
}

const struct command run_command = {
    .name = "run",
    .usage = "[OPTIONS] [--] PROGRAM [ARG...]\n"
             "[OPTIONS] -c 'SHELL LINE'\n"
             "--tool NAME [OPTIONS] [--] [ARG...]",
    .summary = "run a program in a sandbox, and end it if it hangs",
    .details = "Output streams through, a piped stdin is forwarded, and Ctrl-C cancels.\n"
               "A TIME is like 90, 1.5s or 1h30m; a SIZE is like 4096, 64M or 2GiB.\n"
               "The exit status is the program's own, or 128 + its signal, or: 123 stalled,\n"
               "124 out of time, 125 refused or misused, 126 not executable, 127 not found.\n",
    .examples = "sandglass run -- make -j4\n"
                "sandglass run --stall 30s --memory 2G -c 'npm ci && npm test'\n"
                "sandglass run --profile online --tool http_request https://example.com/\n"
                "sandglass run --pty python3\n"
                "sandglass run --in dev --detach -- python3 -m http.server 8000\n",
    .options = {run_options, job_options, confinement_options, socket_options, policy_options},
    .max_operands = OPERANDS_ANY,
    .wraps_program = true,
    .run = run,
};
