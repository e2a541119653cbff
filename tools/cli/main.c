/* sandglass: the command line of the Sandglass daemon. */
#include <fcntl.h>

#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"
#include "tools/cli/view.h"

static int run_without_command(struct invocation *call)
{
    CLEANUP_BUFFER struct buffer line = {0};

    if (!command_has(call, "version"))
        return command_misuse(call, "a command is missing");
    buffer_printf(&line, "sandglass %s\n", sandglass_version());
    return view_print(&line);
}

static const struct command_option version_options[] = {
    {"version", OPTION_SWITCH, .help = "show the version"},
    {0},
};

static const struct command *const commands[] = {
    &run_command,   &ps_command,      &top_command,      &logs_command,    &why_command,
    &diff_command,  &undo_command,    &wait_command,     &kill_command,    &extend_command,
    &allow_command, &approve_command, &reject_command,   &sandbox_command, &cp_command,
    &cache_command, &policy_command,  &settings_command, &status_command,  &doctor_command,
    &setup_command, &hook_command,    &mcp_command,      &rpc_command,     NULL,
};

static const struct command root_command = {
    .name = "sandglass",
    .usage = "COMMAND [OPTIONS] [ARG...]",
    .summary = "run tools in sandboxes, for as long as they make progress",
    .details = "A job that hangs is ended whole, and Sandglass says what it was waiting for.\n"
               "Each command has its own --help.\n",
    .examples = "sandglass run -- make test\n"
                "sandglass run --stall 30s --json -c 'npm install && npm test'\n"
                "sandglass doctor\n",
    .options = {socket_options, policy_options, version_options},
    .run = run_without_command,
    .subcommands = commands,
};

/* If one were closed, our socket would take its number and receive the job's output. */
static bool open_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return false;
    }
    return true;
}

int main(int argc, char **argv)
{
    if (!open_standard_descriptors())
        return command_fail("a standard descriptor is closed, and /dev/null cannot be opened");

    int status = command_main(&root_command, argc, argv);
    terminal_pass_on_ctrl_c();
    return status;
}
