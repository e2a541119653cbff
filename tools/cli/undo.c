/* sandglass diff, sandglass undo */
#include <limits.h>
#include <stdio.h>

#include "lib/changes.h"
#include "lib/client/argument.h"
#include "lib/jsonwrite.h"
#include "lib/path.h"
#include "tools/cli/account.h"
#include "tools/cli/commands.h"
#include "tools/cli/foreground.h"
#include "tools/cli/params.h"
#include "tools/cli/remote.h"

static const struct command_option diff_options[] = {
    {"list", OPTION_SWITCH, NULL, "list", .help = "list the paths, and show no contents"},
    {0},
};

static const struct command_option undo_options[] = {
    {"force", OPTION_SWITCH, NULL, "force", .help = "overwrite what has been changed since"},
    {0},
};

static const char *find_store(struct invocation *call)
{
    const char *user = command_value(call, "user") ?: geteuid() == 0 ? getenv("SUDO_UID") : NULL;

    if (!user || !*user)
        user = arena_printf(&call->arena, "%u", geteuid());
    return account_store(&call->arena, user);
}

/* So that the command works in any folder. NULL if the store is elsewhere, as it is over ssh. */
static const char *find_workspace(struct invocation *call, const char *id)
{
    const char *store = find_store(call);
    const char *link =
        arena_printf(&call->arena, "%s/" UNDO_STORE "/%s/" UNDO_WORKSPACE_LINK, store, id);
    char target[PATH_MAX];
    ssize_t length = changes_id_is_valid(id) ? readlink(link, target, sizeof(target)) : -1;

    return length > 0 ? arena_copy(&call->arena, target, length) : NULL;
}

static int begin_params(struct invocation *call, struct buffer *params)
{
    const char *id = call->operands[0];

    if (remote_connect(call, REMOTE_ANY) != 0)
        return EXIT_ERROR;
    remote_begin_job(params, id);
    if (params_put_options(call, call->command->options[0], params) != 0)
        return EXIT_ERROR;
    return params_put_confinement_in(call, find_workspace(call, id), params);
}

static int diff(struct invocation *call)
{
    CLEANUP_BUFFER struct buffer params = {0};

    if (begin_params(call, &params) != 0)
        return EXIT_ERROR;
    json_put_bool(&params, "escape", isatty(STDOUT_FILENO));
    json_put_array(&params, "paths");
    for (size_t i = 1; i < call->operand_count; i++)
        argument_put(&params, NULL, call->operands[i]);
    json_end_array(&params);
    return foreground_call(call, "job.diff", &params);
}

static int undo(struct invocation *call)
{
    CLEANUP_BUFFER struct buffer params = {0};

    return begin_params(call, &params) ?: foreground_call(call, "job.undo", &params);
}

const struct command diff_command = {
    .name = "diff",
    .usage = "[OPTIONS] ID [PATH...]",
    .summary = "show what a job changed in its workspace",
    .details = "The job must have run with --undo. A PATH is from the top of the workspace.\n",
    .examples = "sandglass diff k3x9ab\n"
                "sandglass diff --list k3x9ab src\n",
    .options = {diff_options, json_options, confinement_options, socket_options, policy_options},
    .min_operands = 1,
    .max_operands = OPERANDS_ANY,
    .run = diff,
};

const struct command undo_command = {
    .name = "undo",
    .usage = "[OPTIONS] ID",
    .summary = "put back what a job changed in its workspace",
    .details = "The job must have run with --undo. An undo is a job too, and can be undone.\n"
               "The exit status is 1 if nothing was undone, and 2 if only part was.\n",
    .examples = "sandglass undo k3x9ab\n",
    .options = {undo_options, json_options, confinement_options, socket_options, policy_options},
    .min_operands = 1,
    .max_operands = 1,
    .run = undo,
};
