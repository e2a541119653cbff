#include "tools/mcp/tools.h"

#include <string.h>

#include "lib/buffer.h"
#include "lib/jsonread.h"

#define ID_HELP "The job's id, from run or list."

/* A model must not choose the profile, workspace, user, sandbox or network, nor detach a job. */
static const struct mcp_parameter run_parameters[] = {
    {"command", TYPE_STRING, ROLE_FORWARDED, "A bash command line or script."},
    {"argv", TYPE_STRINGS, ROLE_FORWARDED,
     "Instead of command: a program and its arguments, with no shell. With tool, the arguments "
     "for it."},
    {"tool", TYPE_STRING, ROLE_FORWARDED,
     "One of the operator's named tools, instead of the shell."},
    {"cwd", TYPE_STRING, ROLE_FORWARDED, "Where to start, relative to the workspace."},
    {"env", TYPE_VARIABLES, ROLE_FORWARDED, "Environment variables to add."},
    {"stdin", TYPE_STRING, ROLE_FORWARDED,
     "Text to feed to standard input, such as a file's contents for `cat >f`."},
    {"stdin_open", TYPE_BOOLEAN, ROLE_FORWARDED,
     "Keep standard input open for the write tool. Otherwise a read meets end of input."},
    {"pty", TYPE_BOOLEAN, ROLE_FORWARDED,
     "Run on a terminal, for a REPL or a program that prompts. Type with the write tool."},
    {"background", TYPE_BOOLEAN, ROLE_FORWARDED,
     "For a server, watcher or REPL: return after its first output, never stop it for being idle, "
     "and let it live while any of its processes does."},
    {"port", TYPE_COUNT, ROLE_LOCAL,
     "The port of a server that the user should be able to open. The answer has their URL."},
    {"timeout", TYPE_SECONDS, ROLE_FORWARDED,
     "Stop the job after this many seconds, even if it is busy. Seldom needed: hangs are caught."},
    {"stall", TYPE_SECONDS, ROLE_FORWARDED,
     "Stop the job after this many seconds without output, CPU use or I/O, instead of the "
     "default."},
    {"wait", TYPE_SECONDS, ROLE_LOCAL,
     "Return after at most this many seconds. The job carries on."},
    {0},
};

static const struct mcp_parameter wait_parameters[] = {
    {"id", TYPE_STRING, ROLE_SUBJECT, ID_HELP},
    {"wait", TYPE_SECONDS, ROLE_LOCAL, "Return after at most this many seconds; 0 just reads."},
    {"until_output", TYPE_BOOLEAN, ROLE_LOCAL, "Return as soon as there is new output."},
    {"stacks", TYPE_BOOLEAN, ROLE_LOCAL,
     "Return at once, with the file, line and function that its threads are at. Harmless to it."},
    {0},
};

static const struct mcp_parameter read_parameters[] = {
    {"id", TYPE_STRING, ROLE_SUBJECT, ID_HELP},
    {"pattern", TYPE_STRING, ROLE_LOCAL,
     "Return only the lines that match, as grep -E does, each after its offset."},
    {"ignore_case", TYPE_BOOLEAN, ROLE_LOCAL, "For pattern."},
    {"context", TYPE_COUNT, ROLE_LOCAL, "Lines to add before and after each match."},
    {"stream", TYPE_STRING, ROLE_LOCAL, "stdout or stderr, instead of both."},
    {"offset", TYPE_INTEGER, ROLE_LOCAL, "The byte to start at; negative counts from the end."},
    {"length", TYPE_COUNT, ROLE_LOCAL, "Read or search at most this many bytes."},
    {0},
};

static const struct mcp_parameter write_parameters[] = {
    {"id", TYPE_STRING, ROLE_SUBJECT, ID_HELP},
    {"data", TYPE_DATA, ROLE_FORWARDED,
     "Sent exactly as given, so end a line with a newline. On a terminal, \\u0003 is Ctrl-C."},
    {"eof", TYPE_BOOLEAN, ROLE_FORWARDED, "End the job's input afterwards."},
    {"wait", TYPE_SECONDS, ROLE_LOCAL, "Wait at most this many seconds for a response."},
    {0},
};

static const struct mcp_parameter kill_parameters[] = {
    {"id", TYPE_STRING, ROLE_SUBJECT, ID_HELP},
    {"signal", TYPE_STRING, ROLE_FORWARDED,
     "Only send this signal, such as SIGINT or SIGHUP, to all its processes."},
    {0},
};

static const struct mcp_parameter image_parameters[] = {
    {"path", TYPE_STRING, ROLE_SUBJECT,
     "As a command would name it: absolute, or from the workspace."},
    {0},
};

static const struct mcp_parameter access_parameters[] = {
    {"read", TYPE_STRINGS, ROLE_LOCAL, "Files or folders to see."},
    {"write", TYPE_STRINGS, ROLE_LOCAL, "Files or folders to change."},
    {"allow_hosts", TYPE_STRINGS, ROLE_LOCAL,
     "Hosts to reach: NAME or *.SUFFIX, with :PORT unless it is 80 or 443."},
    {"host_ports", TYPE_PORTS, ROLE_LOCAL,
     "Ports of the user's own 127.0.0.1 to reach, such as a database's."},
    {"publish", TYPE_PORTS, ROLE_LOCAL,
     "Ports of your servers that the user should be able to open."},
    {"reason", TYPE_STRING, ROLE_LOCAL, "One sentence for the user, on why you need it."},
    {0},
};

static const struct mcp_parameter undo_parameters[] = {
    {"id", TYPE_STRING, ROLE_SUBJECT, ID_HELP},
    {"force", TYPE_BOOLEAN, ROLE_FORWARDED,
     "Also overwrite files that were changed after that job, perhaps by the user."},
    {0},
};

static const struct mcp_parameter no_parameters[] = {{0}};

const struct mcp_tool mcp_tools[TOOL_COUNT] = {
    [TOOL_RUN] = {"run", "Run a command",
                  "Run a command and return its output and exit code. If it takes long or waits "
                  "for input, this returns a job id and the output so far, and the job carries on: "
                  "follow it with wait. Busy jobs may run for hours; a hung one is stopped, and "
                  "you are told what it waited for. Each call is a new shell, and what it leaves "
                  "running is killed, so start a server with background, not with & or nohup.",
                  run_parameters, false},
    [TOOL_WAIT] = {"wait", "Wait for a job and read its output",
                   "Wait for a job to end, and return its state and the output that you have not "
                   "seen. Returns earlier if it needs input, and in any case within the time "
                   "limit: then call it again. For a quiet job, says what it is waiting for.",
                   wait_parameters, true},
    [TOOL_READ] = {"read", "Read or search a job's output",
                   "Read or search any part of a running or finished job's output, also what was "
                   "omitted. Use it instead of running the job again.",
                   read_parameters, true},
    [TOOL_WRITE] = {"write", "Write to a job's input",
                    "Send input to a job that was run with stdin_open or pty, and return what it "
                    "prints in response. If the response is slow, follow with wait.",
                    write_parameters, false},
    [TOOL_KILL] = {"kill", "Stop a job",
                   "Stop a job and every process that it started (SIGTERM, then SIGKILL), and "
                   "return its last output.",
                   kill_parameters, false},
    [TOOL_LIST] = {"list", "List jobs",
                   "List your running and recently finished jobs, with what each quiet one is "
                   "waiting for.",
                   no_parameters, true},
    [TOOL_VIEW_IMAGE] = {"view_image", "Look at an image",
                         "Look at a PNG, JPEG, GIF or WebP file of up to 3.5 MiB in the sandbox, "
                         "also in its /tmp, such as a screenshot or a plot that a command made.",
                         image_parameters, true},
    [TOOL_REQUEST_ACCESS] = {"request_access", "Ask the user for access",
                             "Ask the user to let commands reach something that the sandbox "
                             "blocked. Only the user can agree. Ask for the least that will do.",
                             access_parameters, false},
    [TOOL_UNDO] = {"undo", "Undo a job's changes",
                   "Put back what a finished job created, modified or deleted in the workspace, "
                   "also untracked files and .git. If any of it has been changed since, this does "
                   "nothing and says so: undo later jobs first. An undo can itself be undone.",
                   undo_parameters, false},
};

static const struct {
    const char *schema, *phrase;
} types[] = {
    [TYPE_STRING] = {"{\"type\": \"string\"}", "a string"},
    [TYPE_DATA] = {"{\"type\": \"string\"}", "a string"},
    [TYPE_BOOLEAN] = {"{\"type\": \"boolean\"}", "true or false"},
    [TYPE_SECONDS] = {"{\"type\": \"number\", \"minimum\": 0}", "a number of seconds, 0 or more"},
    [TYPE_INTEGER] = {"{\"type\": \"integer\"}", "an integer"},
    [TYPE_COUNT] = {"{\"type\": \"integer\", \"minimum\": 0}", "an integer, 0 or more"},
    [TYPE_STRINGS] = {"{\"type\": \"array\", \"items\": {\"type\": \"string\"}}",
                      "an array of strings"},
    [TYPE_PORTS] = {"{\"type\": \"array\", \"items\": {\"type\": \"integer\"}}",
                    "an array of port numbers"},
    [TYPE_VARIABLES] = {"{\"type\": \"object\", \"additionalProperties\": {\"type\": \"string\"}}",
                        "an object of strings"},
};

/* The members of a report, as tools/mcp/jobs.c fills them. */
static const struct {
    const char *name, *type;
    bool nullable;
    const char *description;
} job_members[] = {
    {"id", "string", false, "Names the job to wait, read, write and kill."},
    {"command", "string", false, "The start of its command line."},
    {"state", "string", false, "pending_approval, queued, running, stopping or done."},
    {"reason", "string", true,
     "Once done: exited, signaled, oom_killed, cancelled, stalled, timed_out, sandbox_cap, "
     "cpu_limit, denied, failed_to_start, or lost if the daemon went away."},
    {"exit_code", "integer", true, "Set if it exited."},
    {"signal", "string", true, "Set if a signal ended it."},
    {"message", "string", true, "What went wrong, and what to do next."},
    {"diagnosis", "object", true, "What a quiet or hung job waits for: kind and summary."},
    {"blocked", "array", false,
     "What the sandbox refused it: kind, target, count, remedy and reason."},
    {"changes", "object", true, "Once done: what it created, modified and deleted, if tracked."},
    {"wall_ms", "integer", false, "Time since it started."},
    {"quiet_ms", "integer", false, "Time since it last made progress."},
};

static json_t *object_schema(void)
{
    return json_pack("{s:s, s:{}, s:[]}", "type", "object", "properties", "required");
}

/* Takes over `member`. */
static void schema_add(json_t *schema, const char *name, json_t *member, const char *description,
                       bool required)
{
    json_object_set_new(member, "description", json_string(description));
    json_object_set_new(json_object_get(schema, "properties"), name, member);
    if (required)
        json_array_append_new(json_object_get(schema, "required"), json_string(name));
}

static json_t *input_schema(const struct mcp_tool *tool)
{
    json_t *schema = object_schema();

    json_object_set_new(schema, "additionalProperties", json_false());
    for (const struct mcp_parameter *p = tool->parameters; p->name; p++)
        schema_add(schema, p->name, json_read_string(types[p->type].schema), p->description,
                   p->role == ROLE_SUBJECT);
    return schema;
}

static json_t *job_schema(void)
{
    json_t *schema = object_schema();

    for (size_t i = 0; i < ARRAY_LENGTH(job_members); i++) {
        const char *type = job_members[i].type;
        json_t *member = job_members[i].nullable ? json_pack("{s:[s, s]}", "type", type, "null")
                                                 : json_pack("{s:s}", "type", type);

        schema_add(schema, job_members[i].name, member, job_members[i].description, true);
    }
    return schema;
}

static json_t *output_schema(const struct mcp_tool *tool)
{
    bool is_list = tool == &mcp_tools[TOOL_LIST];
    bool is_asking = tool == &mcp_tools[TOOL_REQUEST_ACCESS];

    /* A host that finds structuredContent may show that in place of the image. */
    if (tool == &mcp_tools[TOOL_VIEW_IMAGE])
        return NULL;
    json_t *schema = is_list || is_asking ? object_schema() : job_schema();

    if (is_asking)
        schema_add(schema, "granted", json_read_string(types[TYPE_BOOLEAN].schema),
                   "Whether the next command has it.", true);
    else if (is_list)
        schema_add(schema, "jobs", json_pack("{s:s, s:o}", "type", "array", "items", job_schema()),
                   "Oldest first.", true);
    else
        schema_add(schema, "output", json_read_string(types[TYPE_STRING].schema),
                   tool == &mcp_tools[TOOL_READ]
                       ? "What was read or found."
                       : "New stdout and stderr, in the order written. If long, its head and tail.",
                   true);
    schema_add(schema, "notes", json_read_string(types[TYPE_STRINGS].schema),
               "What to do next, and what happened since the last call.", true);
    return schema;
}

json_t *mcp_tools_describe(const char *setting, bool online)
{
    json_t *list = json_array();

    for (const struct mcp_tool *tool = mcp_tools; tool < mcp_tools + TOOL_COUNT; tool++) {
        bool is_run = tool == &mcp_tools[TOOL_RUN];

        json_array_append_new(
            list,
            json_pack("{s:s, s:s, s:s++, s:o, s:o*, s:{s:b, s:b}}", "name", tool->name, "title",
                      tool->title, "description", tool->description, is_run ? " " : "",
                      is_run ? setting : "", "inputSchema", input_schema(tool), "outputSchema",
                      output_schema(tool), "annotations", "readOnlyHint", tool->read_only,
                      "openWorldHint", online && !tool->read_only));
    }
    return list;
}

static bool has_type(json_t *value, enum mcp_type type)
{
    bool items_fit = true;
    const char *key;
    json_t *item;
    size_t index;

    switch (type) {
    case TYPE_STRING:
    case TYPE_DATA:
        return json_is_string(value);
    case TYPE_BOOLEAN:
        return json_is_boolean(value);
    case TYPE_INTEGER:
        return json_is_number(value);
    case TYPE_COUNT:
    case TYPE_SECONDS:
        return json_is_number(value) && json_number_value(value) >= 0;
    case TYPE_STRINGS:
        json_array_foreach (value, index, item)
            items_fit &= json_is_string(item);
        return json_is_array(value) && items_fit;
    case TYPE_PORTS:
        json_array_foreach (value, index, item)
            items_fit &= json_is_number(item);
        return json_is_array(value) && items_fit;
    case TYPE_VARIABLES:
        json_object_foreach (value, key, item)
            items_fit &= json_is_string(item);
        return json_is_object(value) && items_fit;
    }
    return false;
}

static int check_member(const struct mcp_tool *tool, const char *key, json_t *value,
                        struct error *error)
{
    CLEANUP_BUFFER struct buffer names = {0};

    for (const struct mcp_parameter *p = tool->parameters; p->name; p++) {
        if (strcmp(p->name, key) != 0)
            buffer_printf(&names, "%s%s", names.length ? ", " : "", p->name);
        else if (has_type(value, p->type))
            return 0;
        else
            return error_set(error, EINVAL, "%s must be %s", key, types[p->type].phrase);
    }
    return error_set(error, EINVAL, "%s has no argument \"%.64s\"; it takes %s", tool->name, key,
                     names.length ? buffer_string(&names) : "none");
}

static bool is_empty(const json_t *value, enum mcp_type type)
{
    return value && ((type == TYPE_STRING && json_string_length(value) == 0) ||
                     (type == TYPE_STRINGS && json_array_size(value) == 0));
}

int mcp_tool_check(const struct mcp_tool *tool, json_t *arguments, struct error *error)
{
    const char *key;
    json_t *value;
    void *next;

    json_object_foreach_safe(arguments, next, key, value)
    {
        if (json_is_null(value))
            json_object_del(arguments, key);
        else if (check_member(tool, key, value, error) < 0)
            return -EINVAL;
    }
    for (const struct mcp_parameter *p = tool->parameters; p->name; p++) {
        if (is_empty(json_object_get(arguments, p->name), p->type))
            json_object_del(arguments, p->name);
        if (p->role == ROLE_SUBJECT && !json_object_get(arguments, p->name))
            return error_set(error, EINVAL, "%s needs the argument \"%s\"", tool->name, p->name);
    }
    return 0;
}

json_t *mcp_tool_forward(const struct mcp_tool *tool, const json_t *arguments)
{
    json_t *params = json_object();

    for (const struct mcp_parameter *p = tool->parameters; p->name; p++) {
        json_t *value = json_object_get(arguments, p->name);

        if (value && p->role == ROLE_FORWARDED)
            json_object_set(params, p->name, value);
    }
    return params;
}
