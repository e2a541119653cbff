/* sandglass hook: what agent hosts run, once `sandglass setup` has told them to. */
#include <limits.h>
#include <string.h>

#include "tools/cli/commands.h"
#include "tools/cli/hook/claude.h"
#include "tools/cli/hook/shell_job.h"
#include "tools/cli/hook/wiring.h"
#include "tools/cli/params.h"

/* OpenCode's `shell` setting also starts the terminal in which the user types. */
static int run_users_terminal(struct invocation *call)
{
    const char *shell = getenv("SHELL") ?: "/bin/sh";

    if (!isatty(STDIN_FILENO))
        return command_misuse(call, "OpenCode gives its shell -c and a command");
    execl(shell, shell, "-l", NULL);
    return command_fail("cannot start %s: %s", shell, strerror(errno));
}

static int run_opencode(struct invocation *call)
{
    static const char *const files[] = {"sandglass-bash", "plugins/sandglass.js", "config.json",
                                        "opencode.json",  "opencode.jsonc",       NULL};
    char cwd[PATH_MAX];
    struct shell_job job = {
        .host_name = "opencode",
        .host = getppid(),
        .cwd = cwd,
        .idle_advice = "end it with `>LOG 2>&1 &`",
    };

    if (call->operand_count == 0)
        return run_users_terminal(call);
    if (strcmp(call->operands[0], "-c") != 0 || call->operand_count < 2)
        return command_misuse(call, "OpenCode gives its shell -c and a command");
    if (!getcwd(cwd, sizeof(cwd)))
        return command_fail("cannot find the current folder: %s", strerror(errno));

    /* Our own folder is the model's choice. The plugin names the project, if it was loaded. */
    const char *project =
        getenv("SANDGLASS_PROJECT") ?: arena_printf(&call->arena, "/proc/%d/cwd", job.host);
    const char *settings = wiring_folder(call, "XDG_CONFIG_HOME", "opencode", ".config/opencode");
    if (!wiring_enter(call, project, settings, files))
        return EXIT_ERROR;
    strings_add(&call->arena, &job.argv, "bash");
    for (size_t i = 0; i < call->operand_count; i++)
        strings_add(&call->arena, &job.argv, call->operands[i]);
    return shell_job_run(call, &job);
}

/* These two hosts start a server in the project folder. */
static int serve(struct invocation *call, const char *settings, const char *file)
{
    if (!wiring_enter(call, ".", settings, (const char *const[]){file, NULL}))
        return EXIT_ERROR;
    return mcp_run(call, true);
}

static int run_codex(struct invocation *call)
{
    return serve(call, wiring_folder(call, "CODEX_HOME", "", ".codex"), "config.toml");
}

static int run_gemini(struct invocation *call)
{
    return serve(call, wiring_folder(call, "GEMINI_CLI_HOME", ".gemini", ".gemini"),
                 "settings.json");
}

static const struct {
    const char *name;
    int (*run)(struct invocation *call);
    size_t max_arguments;
} hosts[] = {
    {"claude", claude_run, 1},
    {"codex", run_codex, 0},
    {"gemini", run_gemini, 0},
    {"opencode", run_opencode, OPERANDS_ANY},
};

/* Each host's function finds that host's own arguments as the operands. */
static int run(struct invocation *call)
{
    const char *name = *call->operands++;

    call->operand_count--;
    for (size_t i = 0; i < ARRAY_LENGTH(hosts); i++) {
        if (strcmp(name, hosts[i].name) != 0)
            continue;
        if (call->operand_count > hosts[i].max_arguments)
            return command_misuse(call, "unexpected argument \"%s\"",
                                  call->operands[hosts[i].max_arguments]);
        return hosts[i].run(call);
    }
    return command_misuse(call, "unknown host \"%s\"", name);
}

const struct command hook_command = {
    .name = "hook",
    .usage = "claude|codex|gemini|opencode [OPTIONS] [-- ARG...]",
    .summary = "run an agent host's commands; `setup` has the host call this",
    .details = "It is Claude Code's shell prefix, OpenCode's shell, and the others' MCP server.\n"
               "A session's commands share one sandbox on the project folder, with undo.\n",
    .examples = "sandglass hook opencode --stall 2m -- -c 'make test'\n",
    .options = {hook_options, confinement_options, socket_options},
    .min_operands = 1,
    .max_operands = OPERANDS_ANY,
    .run = run,
};
