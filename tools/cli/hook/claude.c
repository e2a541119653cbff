#include "tools/cli/hook/claude.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/client/answer.h"
#include "lib/io.h"
#include "lib/path.h"
#include "lib/units.h"
#include "tools/cli/hook/claude_line.h"
#include "tools/cli/hook/shell_job.h"
#include "tools/cli/hook/wiring.h"

/* After the name of a command's output file: Claude no longer waits for that command. */
#define BACKGROUND_SUFFIX ".background"
/* The prelude comes on stdin, so that `ps`, the audit log and `blocked` see only the command. */
#define RUN_COMMAND ". /dev/stdin && { %s\n} </dev/null"

static const char *const wiring_files[] = {"sandglass-shell", "settings.json", NULL};
/* What the prelude runs, and the scripts that skills tell the model to run. */
static const char *const shown_folders[] = {"shell-snapshots", "rm-guard", "skills",
                                            "plugins/cache"};

/* Nothing in a command's line or environment says that it is in the background. This event does. */
static int take_event(struct invocation *call)
{
    CLEANUP_BUFFER struct buffer text = {0};
    json_error_t fault;
    ssize_t length;

    while ((length = read(STDIN_FILENO, buffer_reserve(&text, 64 * KIB), 64 * KIB)) > 0)
        buffer_commit(&text, length);

    /* Any other event has the output, perhaps cut inside a surrogate pair, which jansson refuses.
     */
    if (text.length && !strstr(buffer_string(&text), "\"backgroundOutputPath\""))
        return 0;
    json_auto_t *event = json_read(buffer_string(&text), text.length, JSON_ALLOW_NUL, &fault);
    if (!event)
        return command_fail("stdin is not an event of Claude Code: %s", fault.text);

    const char *output =
        member_string(json_object_get(event, "tool_response"), "backgroundOutputPath");
    const char *mark = arena_printf(&call->arena, "%s" BACKGROUND_SUFFIX, output);
    if (*output == '/' && mknod(mark, S_IFREG | 0600, 0) < 0 && errno != EEXIST)
        return command_fail("cannot make %s: %s", mark, strerror(errno));
    return 0;
}

/*
 * The prefix also wraps the user's hooks, status line and MCP servers, which must run as they did.
 * A line passes for one of those only if all three signs agree, and the model controls none.
 */
static bool is_users_own(const char *line)
{
    const char *role = strrchr(getenv("AI_AGENT") ?: "", '_');

    return getenv("CLAUDE_PROJECT_DIR") && !claude_line_asks_for_cwd(line) &&
           !(role && strcmp(role, "_agent") == 0);
}

/* Claude's snapshot of the user's aliases and functions is in that shell's syntax. */
static const char *choose_shell(void)
{
    const char *shell = getenv("SHELL") ?: "";

    return strcmp(path_name(shell), "zsh") == 0 ? "zsh" : "bash";
}

/*
 * Lists `path` as it is spelled, which is how the prelude names it. The daemon judges the links up
 * to `top`, which leads `path`. One after that could be a job's, and would earn every result a
 * warning.
 */
static void show(struct invocation *call, struct strings *paths, const char *top, const char *path)
{
    char real_top[PATH_MAX], real[PATH_MAX];

    if (!path || !path_is_normal(path) || !realpath(top, real_top) || !realpath(path, real))
        return;
    if (strcmp(path, real) == 0 ||
        (!path_within(path, command_value(call, "workspace")) &&
         strcmp(real, arena_printf(&call->arena, "%s%s", real_top, path + strlen(top))) == 0))
        strings_add(&call->arena, paths, path);
}

/* Claude keeps a session's files in TOP/PROJECT/SESSION. */
static void show_in_session(struct invocation *call, struct strings *paths, const char *top,
                            const char *name)
{
    const char *session = getenv("CLAUDE_CODE_SESSION_ID") ?: "";
    CLEANUP_DIR DIR *projects = opendir(top);

    for (const struct dirent *project; *session && (project = io_next_entry(projects));) {
        const char *path =
            arena_printf(&call->arena, "%s/%s/%s/%s", top, project->d_name, session, name);
        struct stat found;

        if (lstat(path, &found) == 0 && found.st_uid == geteuid())
            show(call, paths, top, path);
    }
}

static void show_claudes_files(struct invocation *call, struct shell_job *job, const char *settings)
{
    const char *temporary = path_join(&call->arena, getenv("CLAUDE_CODE_TMPDIR") ?: "/tmp",
                                      arena_printf(&call->arena, "claude-%u", geteuid()));

    for (size_t i = 0; i < ARRAY_LENGTH(shown_folders); i++)
        show(call, &job->readable, settings, path_join(&call->arena, settings, shown_folders[i]));
    /* The snapshot's rg, grep and find are this program. */
    show(call, &job->readable, "/", getenv("CLAUDE_CODE_EXECPATH"));
    /* The model is told to look for long and background outputs in these. */
    show_in_session(call, &job->readable, path_join(&call->arena, settings, "projects"),
                    "tool-results");
    show_in_session(call, &job->readable, temporary, "tasks");
    show_in_session(call, &job->writable, temporary, "scratchpad");
}

/*
 * Claude starts its next command, and the user's hooks, in the folder that this file names. The job
 * chose that, so it is passed on only if it lies in the workspace.
 */
static void save_cwd(const char *file, struct buffer *reported, const char *workspace)
{
    char real[PATH_MAX];
    const char *folder = real;

    if (reported->length == 0)
        return;
    buffer_truncate(reported, reported->length - 1);
    if (!realpath(buffer_string(reported), real) || !path_within(real, workspace)) {
        log_line("the next command starts in %s again", workspace);
        folder = workspace;
    }
    unlink(file);

    CLEANUP_CLOSE int fd = open(file, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || dprintf(fd, "%s\n", folder) < 0)
        log_line("the working folder is not kept: cannot write %s: %s", file, strerror(errno));
}

/*
 * The Bash tool has one file for both streams. That leaves the job's stderr free to bring back the
 * working folder, by a descriptor that the command itself does not get.
 */
static void set_command(struct invocation *call, struct shell_job *job,
                        const struct claude_line *line)
{
    struct arena *arena = &call->arena;

    strings_add(arena, &job->argv, choose_shell());
    strings_add(arena, &job->argv, "-c");
    strings_add(arena, &job->argv,
                arena_printf(arena, RUN_COMMAND "%s", line->command,
                             job->stderr_sink ? " 9>&- && pwd -P >&9" : ""));
    job->input =
        arena_printf(arena, "%s%s\n", job->stderr_sink ? "exec 9>&2 2>&1; " : "", line->prelude);
}

static const char *find_background_mark(struct invocation *call)
{
    char output[PATH_MAX];

    return realpath("/proc/self/fd/1", output)
               ? arena_printf(&call->arena, "%s" BACKGROUND_SUFFIX, output)
               : NULL;
}

static int run_command_line(struct invocation *call, const char *text)
{
    CLEANUP_BUFFER struct buffer reported_cwd = {0};
    struct claude_line line = claude_line_split(&call->arena, text);
    const char *settings = wiring_folder(call, "CLAUDE_CONFIG_DIR", "", ".claude");
    char cwd[PATH_MAX];
    struct error error;
    struct stat output;
    int64_t host;

    if (units_parse_count(getenv("CLAUDE_PID") ?: "", &host, &error) < 0 || host > INT_MAX)
        return command_fail("CLAUDE_PID names no process; update Claude Code");
    if (!getcwd(cwd, sizeof(cwd)))
        return command_fail("cannot find the current folder: %s", strerror(errno));

    /* A command's `cd` moves where the next one starts, but never Claude's own process. */
    const char *project = arena_printf(&call->arena, "/proc/%d/cwd", (int)host);
    const char *workspace = wiring_enter(call, project, settings, wiring_files);
    if (!workspace)
        return EXIT_ERROR;

    /* The Monitor tool reads from a socket, and its commands wait for events. */
    bool is_monitor = fstat(STDOUT_FILENO, &output) == 0 && S_ISSOCK(output.st_mode);
    struct shell_job job = {
        .host_name = "claude",
        .host = (pid_t)host,
        .cwd = cwd,
        .idle_advice = "use run_in_background",
        .background = is_monitor,
        .background_mark = find_background_mark(call),
        .stderr_sink = line.cwd_file && !is_monitor ? &reported_cwd : NULL,
    };
    set_command(call, &job, &line);
    show_claudes_files(call, &job, settings);

    int status = shell_job_run(call, &job);
    if (status == 0 && job.stderr_sink)
        save_cwd(line.cwd_file, &reported_cwd, workspace);
    return status;
}

int claude_run(struct invocation *call)
{
    const char *line = call->operands[0];

    if (!line)
        return take_event(call);
    if (!is_users_own(line))
        return run_command_line(call, line);
    execl("/bin/sh", "sh", "-c", line, NULL);
    return command_fail("cannot start /bin/sh: %s", strerror(errno));
}
