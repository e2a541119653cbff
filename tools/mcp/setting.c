#include "tools/mcp/setting.h"

#include <string.h>

#include "lib/client/answer.h"
#include "lib/grants.h"
#include "lib/path.h"
#include "lib/text.h"

#define MAX_ITEMS_NAMED 8
#define ITEM_BYTES 200

static bool is(const json_t *job, const char *key, const char *value)
{
    return strcmp(member_string(job, key), value) == 0;
}

static bool list_has(const json_t *list, const char *item)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (strcmp(json_string_value(json_array_get(list, i)) ?: "", item) == 0)
            return true;
    return false;
}

/* A sentence that begins with `lead` and names the items of the job's list, if it has any. */
static void append_list(struct buffer *text, const char *lead, const json_t *job, const char *key)
{
    const json_t *list = json_object_get(job, key);
    size_t count = json_array_size(list);

    for (size_t i = 0; i < MIN(count, MAX_ITEMS_NAMED); i++) {
        buffer_append_string(text, i ? ", " : lead);
        text_append_abridged(text, json_string_value(json_array_get(list, i)) ?: "", ITEM_BYTES);
    }
    if (count > MAX_ITEMS_NAMED)
        buffer_printf(text, " and %zu more", count - MAX_ITEMS_NAMED);
    buffer_append_string(text, count ? "." : "");
}

static void append_files(struct buffer *text, const json_t *job)
{
    buffer_append_string(text, " They share one sandbox, whose private /tmp and HOME last between "
                               "calls. The system is read-only; the user's other files and "
                               "credentials are out of sight.");
    append_list(text, " Also writable: ", job, "writable_paths");
    append_list(text, " Granted, writable: ", job, "write");
    append_list(text, " Granted, read-only: ", job, "read");
}

static void append_network(struct buffer *text, const json_t *job)
{
    if (is(job, "network", "host")) {
        buffer_append_string(text, " The network is available.");
        return;
    }
    if (json_array_size(json_object_get(job, "allowed_hosts")) > 0)
        append_list(text, " The network reaches only: ", job, "allowed_hosts");
    else
        buffer_append_string(text, " There is no network.");
    buffer_append_string(text, " Commands can reach each other on 127.0.0.1.");
    append_list(text, " There they also reach the user's own ports ", job, "host_ports");
}

static bool is_online(const json_t *job)
{
    return !is(job, "network", "none") || json_object_get(job, "host_ports");
}

static void append_tools(struct buffer *text, const json_t *job, const json_t *tools)
{
    bool has_shell = false;

    for (size_t i = 0, named = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);

        has_shell |= is(tool, "name", "shell");
        if (json_is_true(json_object_get(tool, "needs_network")) && !is_online(job))
            continue;
        buffer_printf(text, "%s%s", named++ ? ", " : " Named tools: ", member_string(tool, "name"));
        if (*member_string(tool, "description"))
            buffer_printf(text, " (%s)", member_string(tool, "description"));
    }
    if (!has_shell)
        buffer_append_string(text, ". There is no shell here, so every call must name a tool.");
}

void mcp_setting_describe(const json_t *job, const json_t *tools, struct buffer *text)
{
    const char *workspace = member_string(job, "workspace");

    buffer_append_string(text, "Commands start in the workspace, ");
    text_append_printable(text, workspace, strlen(workspace));
    buffer_append_string(text,
                         is(job, "sandbox_mode", "read_only") ? ", which is read-only." : ".");
    if (is(job, "sandbox_mode", "none"))
        buffer_append_string(text, " There is no sandbox: they can do whatever the user can.");
    else
        append_files(text, job);
    append_network(text, job);
    if (json_object_get(job, "may_grant"))
        buffer_append_string(text, " A result says what the sandbox blocked: if you need that, ask "
                                   "with request_access, and do not work around it.");
    append_tools(text, job, tools);
}

void mcp_setting_omit(json_t *tools, enum mcp_tool_id tool, const char *parameter)
{
    json_t *schema = json_object_get(json_array_get(tools, tool), "inputSchema");

    json_object_del(json_object_get(schema, "properties"), parameter);
}

static bool can_read_files(const json_t *tools)
{
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (is(json_array_get(tools, i), "name", "shell"))
            return !json_object_get(json_array_get(tools, i), "command");
    return false;
}

json_t *mcp_setting_tools(const json_t *job, const json_t *named, const char *description)
{
    const json_t *kinds = json_object_get(job, "may_grant");
    json_t *tools = mcp_tools_describe(description, is_online(job));

    for (enum grant_kind kind = 0; kind < GRANT_KINDS; kind++)
        if (!list_has(kinds, grant_names[kind].parameter))
            mcp_setting_omit(tools, TOOL_REQUEST_ACCESS, grant_names[kind].parameter);
    if (!json_is_true(json_object_get(job, "undo")))
        json_array_remove(tools, TOOL_UNDO);
    if (!kinds)
        json_array_remove(tools, TOOL_REQUEST_ACCESS);
    if (!can_read_files(named))
        json_array_remove(tools, TOOL_VIEW_IMAGE);
    return tools;
}

bool mcp_setting_has_program(const json_t *job)
{
    CLEANUP_ARENA struct arena arena = {0};
    const char *program = json_string_value(json_array_get(json_object_get(job, "argv"), 0));
    char *folders = arena_string(&arena, member_string(json_object_get(job, "env"), "PATH"));

    if (!program || strchr(program, '/'))
        return !program || program[0] != '/' || access(program, F_OK) == 0;
    /* A relative folder depends on the call, and so does a PATH that the policy keeps secret. */
    for (const char *folder; (folder = strsep(&folders, ":"));)
        if (folder[0] != '/' || access(path_join(&arena, folder, program), F_OK) == 0)
            return true;
    return false;
}
