#include "tools/setup/hosts.h"

#include <fnmatch.h>
#include <string.h>

#include "lib/io.h"
#include "lib/path.h"
#include "lib/text.h"
#include "lib/units.h"
#include "tools/setup/edit.h"

/* The default cap on a job. */
#define COMMAND_TIMEOUT_MS "86400000"
/* A minute more than the longest that a call to the MCP server waits. */
#define MCP_TIMEOUT_MS (HOUR_MS + MINUTE_MS)
#define MAX_RULES_BYTES (4 * MIB)

/* Codex passes an MCP server few variables other than those that it is told to. */
static const char *const codex_variables[] = {
    "SANDGLASS_SOCKET", "SANDGLASS_STATE_DIR", "XDG_RUNTIME_DIR",
    "XDG_CONFIG_HOME",  "XDG_STATE_HOME",      "VIRTUAL_ENV",
    "CONDA_PREFIX",     "JAVA_HOME",           "GOROOT",
    "GOPATH",           "CARGO_HOME",          "RUSTUP_HOME",
    "NVM_DIR",          "PYENV_ROOT",          "LD_LIBRARY_PATH",
    "PKG_CONFIG_PATH",
};

static struct arena *arena_of(const struct host_plan *plan)
{
    return &plan->patch->drafts.arena;
}

static const char *in_folder(const struct host_plan *plan, const char *name)
{
    return path_join(arena_of(plan), plan->patch->folder, name);
}

static bool has_value(const struct host_plan *plan, const char *file, const char *dotted,
                      const char *value)
{
    const struct node *node = patch_peek(plan->patch, file, dotted);

    return node && node->text && strcmp(node->text, value) == 0;
}

static bool has_item(const struct host_plan *plan, const char *file, const char *dotted,
                     const char *pattern)
{
    const struct node *list = patch_peek(plan->patch, file, dotted);

    for (const struct node *item = list ? list->last_child : NULL; item; item = item->previous) {
        if (item->text && fnmatch(pattern, item->text, 0) == 0)
            return true;
    }
    return false;
}

/* Looks through the files in a folder of rules for `subject`, and one of two decisions. */
static void look_for_rules(struct host_plan *plan, const char *name, const char *subject,
                           const char *refusal, const char *question)
{
    const char *folder = in_folder(plan, name);
    CLEANUP_DIR DIR *listing = opendir(folder);

    for (const struct dirent *entry; (entry = io_next_entry(listing));) {
        CLEANUP_BUFFER struct buffer rules = {0};

        if (entry->d_type == DT_FIFO)
            continue;
        io_read_file(dirfd(listing), entry->d_name, MAX_RULES_BYTES, &rules);
        for (char *quote = rules.data; quote && (quote = strchr(quote, '\''));)
            *quote = '"';
        const char *text = buffer_string(&rules);

        if (strstr(text, subject) && (strstr(text, refusal) || strstr(text, question)))
            plan->loosens = arena_printf(
                arena_of(plan), "%s/%s restricts shell commands, and would not hold under MCP",
                folder, entry->d_name);
    }
}

static json_t *hook_arguments(const struct host_plan *plan)
{
    json_t *arguments = json_pack("[ss]", "hook", plan->host);

    json_array_extend(arguments, (json_t *)plan->options);
    return arguments;
}

/* Hosts take a shell as one path with no arguments. Returns that path. */
static const char *want_script(const struct host_plan *plan, const char *name)
{
    CLEANUP_BUFFER struct buffer script = {0};
    json_auto_t *arguments = hook_arguments(plan);
    const json_t *word;
    size_t index;

    buffer_printf(&script, "#!/bin/sh\n# Written by `sandglass setup %s`.\nexec ", plan->host);
    text_append_shell_word(&script, plan->program, SIZE_MAX);
    json_array_foreach (arguments, index, word) {
        buffer_append_byte(&script, ' ');
        text_append_shell_word(&script, json_string_value(word), SIZE_MAX);
    }
    buffer_append_string(&script, " -- \"$@\"\n");
    patch_want(plan->wanted, "write", name, "", json_string(script.data));
    return in_folder(plan, name);
}

static void plan_claude(struct host_plan *plan)
{
    const char *file = "settings.json", *script = want_script(plan, "sandglass-shell");
    CLEANUP_BUFFER struct buffer command = {0};

    /* If the user edits this hook, it outlasts the script. */
    buffer_append_string(&command, "test ! -e ");
    text_append_shell_word(&command, script, SIZE_MAX);
    buffer_append_string(&command, " || ");
    text_append_shell_word(&command, script, SIZE_MAX);
    patch_want(plan->wanted, "claim", file, "env.CLAUDE_CODE_SHELL_PREFIX", json_string(script));
    patch_want(plan->wanted, "raise", file, "env.BASH_DEFAULT_TIMEOUT_MS",
               json_string(COMMAND_TIMEOUT_MS));
    patch_want(plan->wanted, "raise", file, "env.BASH_MAX_TIMEOUT_MS",
               json_string(COMMAND_TIMEOUT_MS));
    patch_want(plan->wanted, "append", file, "hooks.PostToolUse",
               json_pack("{ss s[{ss ss sb}]}", "matcher", "Bash", "hooks", "type", "command",
                         "command", command.data, "async", true));
    if (strstr(script, " -"))
        plan->obstacle = "Claude Code would split its folder's path at \" -\": set "
                         "CLAUDE_CONFIG_DIR to a symlink that leads there";
    /* Its own sandbox would wrap ours, and cut it off from the daemon. */
    if (has_value(plan, file, "sandbox.enabled", "true"))
        plan->loosens = "Claude Code's own sandbox would be turned off, and its rules with it";
    if (patch_peek(plan->patch, file, "sandbox.enabled"))
        patch_want(plan->wanted, "set", file, "sandbox.enabled", json_false());
}

static void plan_codex(struct host_plan *plan)
{
    const char *file = "config.toml";
    json_t *variables = json_array();

    patch_want(plan->wanted, "set", file, "features.shell_tool", json_false());
    patch_want(plan->wanted, "set", file, "features.unified_exec", json_false());
    patch_want(plan->wanted, "set", file, "mcp_servers." OWN_KEY ".command",
               json_string(plan->program));
    patch_want(plan->wanted, "claim", file, "mcp_servers." OWN_KEY ".args", hook_arguments(plan));
    patch_want(plan->wanted, "raise", file, "mcp_servers." OWN_KEY ".tool_timeout_sec",
               json_integer(MCP_TIMEOUT_MS / SECOND_MS));
    for (size_t i = 0; i < ARRAY_LENGTH(codex_variables); i++)
        json_array_append_new(variables, json_string(codex_variables[i]));
    patch_want(plan->wanted, "fill", file, "mcp_servers." OWN_KEY ".env_vars", variables);
    if (has_value(plan, file, "mcp_servers." OWN_KEY ".enabled", "false"))
        plan->obstacle = "mcp_servers." OWN_KEY ".enabled is false in config.toml";
    if (has_value(plan, file, "sandbox_mode", "read-only"))
        plan->loosens = "sandbox_mode is read-only in config.toml, and would not hold under MCP";
    look_for_rules(plan, "rules", "prefix_rule", "\"forbidden\"", "\"prompt\"");
}

/* Gemini CLI fills in $NAME once, in every string. This default value gives back the dollar. */
static json_t *for_gemini(const char *text)
{
    CLEANUP_BUFFER struct buffer out = {0};

    for (; *text; text++) {
        if (*text == '$')
            buffer_append_string(&out, "${SANDGLASS DOLLAR:-$}");
        else
            buffer_append_byte(&out, *text);
    }
    return json_string(buffer_string(&out));
}

static void plan_gemini(struct host_plan *plan)
{
    const char *file = "settings.json";
    json_t *arguments = hook_arguments(plan), *word;
    size_t index;

    json_array_foreach (arguments, index, word)
        json_array_set_new(arguments, index, for_gemini(json_string_value(word)));
    patch_want(plan->wanted, "set", file, "mcpServers." OWN_KEY ".command",
               for_gemini(plan->program));
    patch_want(plan->wanted, "claim", file, "mcpServers." OWN_KEY ".args", arguments);
    patch_want(plan->wanted, "raise", file, "mcpServers." OWN_KEY ".timeout",
               json_integer(MCP_TIMEOUT_MS));
    patch_want(plan->wanted, "append", file, "tools.exclude", json_string("run_shell_command"));
    /* A job can write the project's .env, whose variables would reach the host and the server. */
    patch_want(plan->wanted, "set", file, "advanced.ignoreLocalEnv", json_true());
    if (has_item(plan, file, "tools.exclude", "run_shell_command(*") ||
        has_item(plan, file, "tools.core", "run_shell_command(*"))
        plan->loosens =
            "`tools` in settings.json restricts shell commands, and would not hold under MCP";
    const struct node *allowed = patch_peek(plan->patch, file, "mcp.allowed");

    if ((allowed && allowed->last_child && !has_item(plan, file, "mcp.allowed", OWN_KEY)) ||
        has_item(plan, file, "mcp.excluded", OWN_KEY))
        plan->obstacle = "mcp.allowed or mcp.excluded in settings.json shuts out \"" OWN_KEY "\"";
    look_for_rules(plan, "policies", "run_shell_command", "\"deny\"", "\"ask_user\"");
}

static void plan_opencode(struct host_plan *plan)
{
    static const char *const names[] = {"config.json", "opencode.json", "opencode.jsonc"};
    const char *file = "opencode.json";
    /* The model is told this name, and opencode gives a plain "bash" other arguments. */
    json_t *script = json_string(want_script(plan, "sandglass-bash"));
    CLEANUP_BUFFER struct buffer plugin = {0};

    /* A later one overrides an earlier. */
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        file = access(in_folder(plan, names[i]), F_OK) == 0 ? names[i] : file;
    buffer_append_string(&plugin, "// Written by `sandglass setup opencode`.\n"
                                  "export const Sandglass = async ({ directory }) => ({\n"
                                  "  // A project's own settings must not choose another shell.\n"
                                  "  config: async (config) => { config.shell = ");
    edit_spell(&plugin, DIALECT_JSON, script);
    buffer_append_string(
        &plugin, " },\n"
                 "  \"shell.env\": async (_, { env }) => { env.SANDGLASS_PROJECT = directory },\n"
                 "  \"tool.execute.before\": async ({ tool }, { args }) => {\n"
                 "    if (tool === \"bash\") args.timeout ?\?= " COMMAND_TIMEOUT_MS "\n"
                 "  },\n"
                 "})\n");
    patch_want(plan->wanted, "write", "plugins/sandglass.js", "", json_string(plugin.data));
    patch_want(plan->wanted, "set", file, "shell", script);
}

#define BY_SHELL "runs its shell commands in Sandglass"
#define BY_MCP "has Sandglass's tools in place of its own shell"

const struct agent_host agent_hosts[] = {
    {"claude", "Claude Code", "CLAUDE_CONFIG_DIR", "", "/.claude", DIALECT_JSON, plan_claude,
     BY_SHELL},
    {"codex", "Codex", "CODEX_HOME", "", "/.codex", DIALECT_JSON, plan_codex, BY_MCP},
    {"gemini", "Gemini CLI", "GEMINI_CLI_HOME", "/.gemini", "/.gemini", DIALECT_JSON_COMMENTS,
     plan_gemini, BY_MCP},
    {"opencode", "opencode", "XDG_CONFIG_HOME", "/opencode", "/.config/opencode", DIALECT_JSONC,
     plan_opencode, BY_SHELL},
    {0},
};
