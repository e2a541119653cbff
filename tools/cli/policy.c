/* sandglass policy: check, list, show, explain and reload. */

#include "lib/jsonwrite.h"
#include "tools/cli/commands.h"
#include "tools/cli/params.h"
#include "tools/cli/remote.h"
#include "tools/cli/table.h"
#include "tools/cli/tomlview.h"

static const struct command_option check_options[] = {
    {"policy", OPTION_PATH, "FILE", .help = "the same as giving FILE"},
    {0},
};

static int run_check(struct invocation *call)
{
    const char *file = call->operand_count ? call->operands[0] : command_value(call, "policy");
    const char *const arguments[] = {"--check-policy", file ? file : "", NULL};

    if (file && !*file)
        return command_misuse(call, "the path is empty");
    if (call->operand_count > 0 && command_has(call, "policy"))
        return command_misuse(call, "give either FILE or --policy");
    return remote_exec_daemon(call, arguments);
}

static const char *join(struct invocation *call, const json_t *list, const char *separator)
{
    CLEANUP_BUFFER struct buffer text = {0};
    const json_t *item;
    size_t index;

    json_array_foreach (list, index, item)
        buffer_printf(&text, "%s%s", index ? separator : "", json_string_value(item));
    return arena_string(&call->arena, buffer_string(&text));
}

static void present_tools(const json_t *tools, struct buffer *out)
{
    struct table table = {0};
    const json_t *tool;
    size_t index;

    table_add_titles(&table, (const char *const[]){"TOOL", "TIMEOUT", ">AT MOST", ">SLOTS",
                                                   "APPROVAL", "DESCRIPTION", NULL});
    json_array_foreach (tools, index, tool) {
        bool approval = json_is_true(json_object_get(tool, "approval"));

        table_add(&table, STYLE_ACCENT, "%s", member_string(tool, "name"));
        table_add(&table, STYLE_PLAIN, "%s", member_string(tool, "timeout"));
        table_add(&table, STYLE_PLAIN, "%s", member_string(tool, "max_timeout"));
        if (member_int(tool, "slots"))
            table_add(&table, STYLE_PLAIN, "%d", (int)member_int(tool, "slots"));
        else
            table_add(&table, STYLE_DIM, "-");
        table_add(&table, approval ? STYLE_WARNING : STYLE_DIM, "%s", approval ? "needed" : "-");
        table_add(&table, STYLE_PLAIN, "%s", member_string(tool, "description"));
    }
    table_finish(&table, true, out);
}

static void present_list(struct invocation *call, json_t *answer, struct buffer *out)
{
    const json_t *tools = json_object_get(answer, "tools"), *profile;
    struct table table = {0};
    size_t index;

    present_tools(tools, out);
    buffer_append_byte(out, '\n');
    table_add_titles(&table, (const char *const[]){"PROFILE", "SANDBOX", "NETWORK", "TOOLS",
                                                   "DESCRIPTION", NULL});
    json_array_foreach (json_object_get(answer, "profiles"), index, profile) {
        const json_t *offered = json_object_get(profile, "tools");
        size_t count = json_array_size(offered);

        table_add(&table, STYLE_ACCENT, "%s", member_string(profile, "name"));
        table_add(&table, STYLE_PLAIN, "%s", member_string(profile, "sandbox_mode"));
        table_add(&table, STYLE_PLAIN, "%s", member_string(profile, "network"));
        if (count == 0 || count == json_array_size(tools))
            table_add(&table, STYLE_PLAIN, "%s", count ? "all" : "none");
        else
            table_add(&table, STYLE_PLAIN, "%s", join(call, offered, ","));
        table_add(&table, STYLE_PLAIN, "%s", member_string(profile, "description"));
    }
    table_finish(&table, true, out);
}

static const struct command_option focus_options[] = {
    {"profile", OPTION_TEXT, "NAME", "profile", .help = "only this profile, and its tools"},
    {"tool", OPTION_TEXT, "NAME", "tool", .help = "only this tool"},
    {0},
};

static int ask_with_focus(struct invocation *call, const char *method, presenter *present)
{
    CLEANUP_BUFFER struct buffer params = {0};

    json_put_object(&params, NULL);
    if (params_put_options(call, focus_options, &params))
        return EXIT_ERROR;
    return remote_show_from_any(call, method, &params, present);
}

static int run_list(struct invocation *call)
{
    return ask_with_focus(call, "policy.list", present_list);
}

static void present_policy(struct invocation *call, json_t *answer, struct buffer *out)
{
    (void)call;
    tomlview_append(out, json_object_get(answer, "policy"), json_object_get(answer, "sources"));
}

static int run_show(struct invocation *call)
{
    return ask_with_focus(call, "policy.get", present_policy);
}

static void present_job(struct invocation *call, json_t *answer, struct buffer *out)
{
    (void)call;
    tomlview_append(out, json_object_get(answer, "job"), json_object_get(answer, "sources"));
}

static int run_explain(struct invocation *call)
{
    CLEANUP_BUFFER struct buffer params = {0};

    json_put_object(&params, NULL);
    if (params_put_job(call, NULL, &params))
        return EXIT_ERROR;
    return remote_show_from_any(call, "policy.explain", &params, present_job);
}

static int present_reload(struct invocation *call, const struct sandglass_message *message)
{
    CLEANUP_BUFFER struct buffer out = {0};
    json_auto_t *answer = answer_parse(message, "");
    const char *files = join(call, json_object_get(answer, "files"), ", ");

    log_lines(join(call, json_object_get(answer, "warnings"), "\n"));
    buffer_append_string(&out, "reloaded: ");
    view_append(&out, STYLE_PLAIN,
                *files ? files : "there are no files, so only the built-in policy");
    buffer_append_byte(&out, '\n');
    return view_print(&out);
}

/* Not through remote_call(), which would cut a list of mistakes down to one short line. */
static int run_reload(struct invocation *call)
{
    CLEANUP_MESSAGE struct sandglass_message *message = NULL;

    if (remote_connect(call, REMOTE_LASTING))
        return EXIT_ERROR;
    int64_t result = sandglass_send(call->client, "policy.reload", NULL);

    while (result >= 0 && !message)
        result = sandglass_receive(call->client, -1, &message);
    if (result < 0)
        return remote_fail(call, (int)result);
    if (!sandglass_message_error(message))
        return command_has(call, "json") ? view_print_json(message, "")
                                         : present_reload(call, message);
    const char *mistakes = sandglass_get_string(message, "message");

    log_lines(mistakes ? mistakes : "the daemon refused");
    return EXIT_ERROR;
}

static const struct command check_command = {
    .name = "check",
    .usage = "[FILE]",
    .summary = "report every mistake in a policy, without root or a daemon",
    .details = "FILE may be a folder that holds policy.toml and policy.d/; by default it is\n"
               "/etc/sandglass. The exit status is 1 if there are mistakes.\n",
    .examples = "sandglass policy check policy/examples/reviewer.toml\n",
    .options = {check_options},
    .max_operands = 1,
    .run = run_check,
};

static const struct command list_command = {
    .name = "list",
    .usage = "[OPTIONS]",
    .summary = "list the tools and profiles that you can use",
    .examples = "sandglass policy list\n",
    .options = {focus_options, json_options, socket_options, policy_options},
    .run = run_list,
};

static const struct command show_command = {
    .name = "show",
    .usage = "[OPTIONS]",
    .summary = "print the policy in force, and where each value was set",
    .examples = "sandglass policy show --profile online\n",
    .options = {focus_options, json_options, socket_options, policy_options},
    .run = run_show,
};

static const struct command explain_command = {
    .name = "explain",
    .usage = "[OPTIONS] [--] [PROGRAM [ARG...]]",
    .summary = "show the job that `run` would start, and where each value came from",
    .details = "Nothing is run. A call that policy refuses gets the reason, and exit status 125.\n",
    .examples = "sandglass policy explain --profile online --timeout 2h -- make\n",
    .options = {job_options, confinement_options, json_options, socket_options, policy_options},
    .max_operands = OPERANDS_ANY,
    .wraps_program = true,
    .run = run_explain,
};

static const struct command reload_command = {
    .name = "reload",
    .usage = "[OPTIONS]",
    .summary = "make the daemon read its policy again",
    .details = "If there is any mistake, the old policy stays. Running jobs keep theirs.\n",
    .examples = "sudo sandglass policy reload\n",
    .options = {json_options, socket_options},
    .run = run_reload,
};

const struct command policy_command = {
    .name = "policy",
    .usage = "COMMAND [OPTIONS]",
    .summary = "check, show, explain or reload the policy",
    .examples = "sandglass policy check /etc/sandglass/policy.toml\n"
                "sandglass policy explain --profile read_only -- ls\n",
    .options = {socket_options, policy_options},
    .subcommands = (const struct command *const[]){&check_command, &list_command, &show_command,
                                                   &explain_command, &reload_command, NULL},
};
