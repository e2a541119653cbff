/* sandglass setup: the options of tools/setup. */
#include <string.h>

#include "lib/jsonread.h"
#include "lib/jsonwrite.h"
#include "lib/path.h"
#include "tools/cli/commands.h"
#include "tools/cli/doctor.h"
#include "tools/cli/params.h"
#include "tools/cli/view.h"
#include "tools/setup/setup.h"

#define HOST_NAMES "claude|codex|gemini|opencode"

static const struct command_option setup_options[] = {
    {"remove", OPTION_SWITCH, .help = "undo the set-up, and put back what it replaced"},
    {"dry-run", OPTION_SWITCH, .help = "show what would change, and write nothing"},
    {"force", OPTION_SWITCH, .help = "go ahead even if a rule of yours would no longer hold"},
    {0},
};

/* The hook runs in each project's folder. Only --hide is meant to be relative to that. */
static const char *lasting_value(struct invocation *call, const struct given_option *given)
{
    enum option_kind kind = given->option->kind;
    char here[PATH_MAX];

    if ((kind != OPTION_PATH && kind != OPTION_SHOWN_PATHS) || given->value[0] == '/' ||
        (kind == OPTION_SHOWN_PATHS && given->value[0] == '~'))
        return given->value;
    return getcwd(here, sizeof(here))
               ? arena_string(&call->arena, path_from_above(&call->arena, here, given->value))
               : NULL;
}

static int list_hook_options(struct invocation *call, json_t *words)
{
    for (size_t i = 0; i < call->given_count; i++) {
        const struct command_option *option = call->given[i].option, *own = setup_options;

        while (own->name && own != option)
            own++;
        if (own->name)
            continue;
        if (command_has(call, "remove"))
            return command_misuse(call, "--%s does not apply to --remove", option->name);
        json_array_append_new(words, json_sprintf("--%s", option->name));
        if (option->kind != OPTION_SWITCH &&
            json_array_append_new(words, json_string(lasting_value(call, &call->given[i]))) < 0)
            return command_fail("--%s: settings need UTF-8, and a path in full", option->name);
    }
    return 0;
}

static const char *value_of(const json_t *words, const char *option)
{
    for (size_t i = json_array_size(words); i-- > 0;) {
        if (strcmp(json_string_value(json_array_get(words, i)), option) == 0)
            return json_string_value(json_array_get(words, i + 1));
    }
    return NULL;
}

/* The options that were just given, less those that a read-only job of no project cannot try. */
static json_t *trial_options(struct invocation *call, const struct setup *setup)
{
    static const char *const left_out[] = {"workspace", "publish", "write", "hidden_paths",
                                           "caller_env"};
    CLEANUP_BUFFER struct buffer text = {0};

    json_put_object(&text, NULL);
    if (params_put_confinement_in(call, "/", &text) != 0 ||
        params_put_options(call, hook_options, &text) != 0)
        return NULL;
    json_end_object(&text);
    json_t *options = json_read_string(buffer_string(&text));

    for (size_t i = 0; i < ARRAY_LENGTH(left_out); i++)
        json_object_del(options, left_out[i]);
    json_object_set_new(options, "profile", json_string(value_of(setup->options, "--profile")));
    return options;
}

/* Not a failure: an image may be built where no job can run. */
static void warn_if_no_job_runs(struct invocation *call, const struct setup *setup)
{
    json_auto_t *options = trial_options(call, setup);
    struct error why;

    call->client = sandglass_new();
    if (!call->client)
        return;
    if (sandglass_connect(call->client, value_of(setup->options, "--socket"),
                          SANDGLASS_ALLOW_PRIVATE) < 0)
        error_set(&why, 0, "%s", sandglass_error(call->client));
    else if (doctor_try_job(call->client, options, &why) != FINDING_FAILED)
        return;
    log_line("Sandglass cannot run a job for you yet, so %s's commands will fail: %s",
             setup->host->title, why.message);
}

static void append_outcome(struct buffer *out, const struct setup *setup)
{
    const struct agent_host *host = setup->host;

    if (out->length == 0)
        buffer_printf(out, "%s is %s. Nothing has changed.\n", host->title,
                      setup->remove ? "not set up" : "set up already");
    else if (setup->dry_run)
        buffer_append_string(out, "\nNothing has been written.\n");
    else if (setup->remove)
        buffer_printf(out, "\n%s is no longer set up. Restart it if it is running.\n", host->title);
    else
        buffer_printf(out, "\nFrom its next start, %s %s.\nTo undo: sandglass setup %s --remove\n",
                      host->title, host->outcome, host->name);
    if (!setup->remove && json_array_size(setup->options) > 0) {
        buffer_append_string(out, "Options for its jobs:");
        setup_append_options(out, setup->options);
        buffer_append_byte(out, '\n');
    }
}

static int run_setup(struct invocation *call)
{
    json_auto_t *options = json_array();
    CLEANUP_BUFFER struct buffer out = {0};
    char program[PATH_MAX];
    struct error error;
    struct setup setup = {.host = agent_hosts,
                          .program = realpath("/proc/self/exe", program),
                          .options = options,
                          .remove = command_has(call, "remove"),
                          .force = command_has(call, "force"),
                          .dry_run = command_has(call, "dry-run")};

    if (!setup.program)
        return command_fail("cannot find this program's own path: %s", strerror(errno));
    while (setup.host->name && strcmp(setup.host->name, call->operands[0]) != 0)
        setup.host++;
    if (!setup.host->name)
        return command_fail("\"%s\" is not one of " HOST_NAMES, call->operands[0]);
    /* sudo drops the variables that say where the user's settings are. */
    if (geteuid() == 0 && (strcmp(getenv("SUDO_UID") ?: "0", "0") != 0 || getenv("DOAS_USER") ||
                           getenv("PKEXEC_UID")))
        return command_fail("this edits your own settings, so run it without sudo; for root's, "
                            "run it from `su -`");
    if (list_hook_options(call, options) != 0)
        return EXIT_ERROR;
    setup.folder = setup_folder(&call->arena, setup.host, getenv("HOME"));
    if (!setup.folder)
        return command_fail("neither HOME nor %s is set", setup.host->variable);
    if (setup_run(&setup, &out, &error) < 0)
        return command_fail("nothing has changed: %s", error.message);
    append_outcome(&out, &setup);
    int status = view_print(&out);

    if (!setup.remove && !setup.dry_run)
        warn_if_no_job_runs(call, &setup);
    return status;
}

const struct command setup_command = {
    .name = "setup",
    .usage = "[OPTIONS] " HOST_NAMES,
    .summary = "send an agent's shell commands through Sandglass",
    .details = "It edits your own settings for that host, and shows what it changed. Options from\n"
               "--no-undo on shape the agent's jobs, and stay until you give others.\n",
    .examples = "sandglass setup claude\n"
                "sandglass setup codex --profile online --stall 2m\n"
                "sandglass setup claude --remove\n",
    .options = {setup_options, hook_options, confinement_options, socket_options},
    .min_operands = 1,
    .max_operands = 1,
    .run = run_setup,
};
