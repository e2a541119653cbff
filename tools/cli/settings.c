/* sandglass settings: the global timeout, which changes without a restart. */
#include <string.h>

#include "lib/jsonwrite.h"
#include "tools/cli/commands.h"
#include "tools/cli/remote.h"
#include "tools/cli/view.h"

#define SETTING "tool_timeout"

static void present(struct invocation *call, json_t *answer, struct buffer *out)
{
    (void)call;
    buffer_printf(out, SETTING " = %g s, from ",
                  json_number_value(json_object_get(answer, "effective_timeout_secs")));
    view_append(out, STYLE_PLAIN, member_string(answer, "source"));
    if (json_is_true(json_object_get(answer, "env_override")))
        buffer_printf(out, "; without that variable it would be %g s",
                      json_number_value(json_object_get(answer, "tool_timeout_secs")));
    if (*member_string(answer, "warning")) {
        buffer_append_string(out, "\nignored: ");
        view_append(out, STYLE_WARNING, member_string(answer, "warning"));
    }
    buffer_append_byte(out, '\n');
}

static int run_get(struct invocation *call)
{
    return remote_show_from_any(call, "settings.get", NULL, present);
}

/* Saves `value`, or forgets the saved one if that is NULL. */
static int change(struct invocation *call, const char *value)
{
    CLEANUP_BUFFER struct buffer params = {0};
    const char *name = call->operands[0];

    if (strcmp(name, SETTING) != 0 && strcmp(name, "tool-timeout") != 0)
        return command_misuse(call, "unknown setting \"%s\": there is only " SETTING, name);
    json_put_object(&params, NULL);
    if (value)
        json_put_string(&params, SETTING, value);
    else
        json_put_bool(&params, "reset", true);
    return remote_show_from_any(call, "settings.set", &params, present);
}

static int run_set(struct invocation *call)
{
    return change(call, call->operands[1]);
}

static int run_reset(struct invocation *call)
{
    return change(call, NULL);
}

static const struct command get_command = {
    .name = "get",
    .usage = "[OPTIONS]",
    .summary = "show the global timeout, and what sets it",
    .examples = "sandglass settings get --json\n",
    .options = {json_options, socket_options, policy_options},
    .run = run_get,
};

static const struct command set_command = {
    .name = "set",
    .usage = "[OPTIONS] " SETTING " TIME",
    .summary = "save a global timeout of 1 to 3600 seconds, for the next job on",
    .examples = "sudo sandglass settings set " SETTING " 5m\n",
    .options = {json_options, socket_options, policy_options},
    .min_operands = 2,
    .max_operands = 2,
    .run = run_set,
};

static const struct command reset_command = {
    .name = "reset",
    .usage = "[OPTIONS] " SETTING,
    .summary = "forget the saved value, so that the policy's applies again",
    .examples = "sudo sandglass settings reset " SETTING "\n",
    .options = {json_options, socket_options, policy_options},
    .min_operands = 1,
    .max_operands = 1,
    .run = run_reset,
};

const struct command settings_command = {
    .name = "settings",
    .usage = "[COMMAND] [OPTIONS]",
    .summary = "show or change the global timeout",
    .details = "It is the deadline of tools whose timeout is \"inherit\".\n",
    .examples = "sandglass settings\n"
                "sudo sandglass settings set " SETTING " 5m\n",
    .options = {json_options, socket_options, policy_options},
    .run = run_get,
    .subcommands =
        (const struct command *const[]){&get_command, &set_command, &reset_command, NULL},
};
