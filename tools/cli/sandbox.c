/* sandglass sandbox: open, close and list named sandboxes. */
#include <inttypes.h>

#include "lib/jsonwrite.h"
#include "lib/units.h"
#include "tools/cli/commands.h"
#include "tools/cli/news.h"
#include "tools/cli/params.h"
#include "tools/cli/remote.h"
#include "tools/cli/table.h"

static const struct command_option open_options[] = {
    {"idle-timeout", OPTION_DURATION, "TIME", "idle_timeout",
     .help = "close it after this long with no job"},
    {"reuse", OPTION_SWITCH, NULL, "reuse", .help = "succeed if it is open already"},
    {0},
};

static const struct command_option close_options[] = {
    {"uid", OPTION_COUNT, "N", "uid", .help = "close this user's sandbox (root only)"},
    {0},
};

static void tell_idle_clamp(const struct invocation *call, const struct sandglass_message *sandbox)
{
    int64_t asked_ms = command_number(call, "idle-timeout", 0);
    int64_t given_ms = sandglass_get_int(sandbox, "idle_timeout_ms", asked_ms);

    if (given_ms < asked_ms)
        log_line("idle timeout: %s was asked for, and the sandbox has %s",
                 units_duration(asked_ms).text, units_duration(given_ms).text);
}

static int call_by_name(struct invocation *call, const char *method, struct buffer *params)
{
    CLEANUP_MESSAGE struct sandglass_message *answer = NULL;

    json_put_string(params, "name", call->operands[0]);
    if (remote_call(call, method, params, &answer) != 0)
        return EXIT_ERROR;
    tell_idle_clamp(call, answer);
    if (command_has(call, "publish") && !command_has(call, "json"))
        news_tell_published(answer);
    return command_has(call, "json") ? view_print_json(answer, "") : 0;
}

static int open_sandbox(struct invocation *call)
{
    CLEANUP_BUFFER struct buffer params = {0};

    json_put_object(&params, NULL);
    if (params_put_confinement(call, &params) != 0 ||
        params_put_options(call, open_options, &params) != 0 ||
        remote_connect(call, REMOTE_START) != 0)
        return EXIT_ERROR;
    return call_by_name(call, "sandbox.open", &params);
}

static int close_sandbox(struct invocation *call)
{
    CLEANUP_BUFFER struct buffer params = {0};

    json_put_object(&params, NULL);
    if (params_put_options(call, close_options, &params) != 0)
        return EXIT_ERROR;
    return call_by_name(call, "sandbox.close", &params);
}

static void present_list(struct invocation *call, json_t *answer, struct buffer *out)
{
    static const char *const titles[] = {"NAME", "PROFILE", ">UID",      ">JOBS",
                                         ">AGE", ">IDLE",   "WORKSPACE", NULL};
    const json_t *sandboxes = json_object_get(answer, "sandboxes");
    struct table table = {0};

    (void)call;
    table_add_titles(&table, titles);
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        const json_t *sandbox = json_array_get(sandboxes, i);
        int64_t jobs = member_int(sandbox, "jobs");

        table_add(&table, STYLE_PLAIN, "%s", member_string(sandbox, "name"));
        table_add(&table, STYLE_PLAIN, "%s", member_string(sandbox, "profile"));
        table_add(&table, STYLE_PLAIN, "%" PRId64, member_int(sandbox, "uid"));
        table_add(&table, STYLE_PLAIN, "%" PRId64, jobs);
        table_add(&table, STYLE_PLAIN, "%s", view_duration(member_int(sandbox, "age_ms")).text);
        table_add(&table, jobs ? STYLE_DIM : STYLE_PLAIN, "%s",
                  jobs ? "-" : view_duration(member_int(sandbox, "idle_ms")).text);
        table_add(&table, STYLE_PLAIN, "%s", member_string(sandbox, "workspace"));
    }
    table_finish(&table, false, out);
}

static int list_sandboxes(struct invocation *call)
{
    return remote_show(call, "sandbox.list", NULL, present_list);
}

static const struct command open_command = {
    .name = "open",
    .usage = "[OPTIONS] NAME",
    .summary = "open a named sandbox",
    .details = "Jobs that run in it take its workspace, profile and user.\n",
    .examples = "sandglass sandbox open --idle-timeout 20m dev\n",
    .options = {open_options, confinement_options, json_options, socket_options},
    .min_operands = 1,
    .max_operands = 1,
    .run = open_sandbox,
};

static const struct command close_command = {
    .name = "close",
    .usage = "[OPTIONS] NAME",
    .summary = "cancel a named sandbox's jobs, and remove it",
    .examples = "sandglass sandbox close dev\n",
    .options = {close_options, json_options, socket_options},
    .min_operands = 1,
    .max_operands = 1,
    .run = close_sandbox,
};

static const struct command list_command = {
    .name = "list",
    .usage = "[OPTIONS]",
    .summary = "list named sandboxes",
    .examples = "sandglass sandbox list\n",
    .options = {json_options, socket_options},
    .run = list_sandboxes,
};

static const struct command *const subcommands[] = {&open_command, &close_command, &list_command,
                                                    NULL};

const struct command sandbox_command = {
    .name = "sandbox",
    .usage = "COMMAND [OPTIONS] [NAME]",
    .summary = "manage named sandboxes, which last between jobs",
    .details = "Jobs in one share its /tmp, HOME and loopback. `run --in NAME` opens one too.\n",
    .examples = "sandglass run --in dev --detach -- python3 -m http.server 8000\n"
                "sandglass run --in dev -- curl -s --retry 5 --retry-connrefused localhost:8000\n"
                "sandglass sandbox close dev\n",
    .options = {socket_options},
    .subcommands = subcommands,
};
