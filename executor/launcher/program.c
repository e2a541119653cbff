#include "executor/launcher/program.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "executor/launcher/runtimes.h"

#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"
/* The kernel's bound on one argument, with 4 KiB pages. */
#define MAX_ARGUMENT_BYTES (128 * KIB)
#define SHELL_LINE_INDEX 2
#define HEAD_BYTES 256

/* The highest that every sh can name. */
#define SCRIPT_FD 9
#define SCRIPT_LOADER ". /proc/self/fd/9"
#define SCRIPT_PREFIX "exec 9<&-; "

struct search {
    const struct command *command;
    struct arena *arena;
    char path[PATH_MAX]; /* the best candidate so far: the first that exists */
    int code;            /* why it did not run, or 0 if none exists */
};

/* As execvp() does, runs a text file that has no #! line with sh. */
static void execute_as_script(const struct search *search, const char *path)
{
    const struct strings *argv = &search->command->argv;
    const char **items = arena_alloc(search->arena, argv->count + 2, sizeof(*items));
    char head[HEAD_BYTES];
    ssize_t length = io_read_small(AT_FDCWD, path, head, sizeof(head));

    if (length < 0 || strlen(head) < (size_t)length)
        return;
    items[0] = "/bin/sh";
    items[1] = path;
    memcpy(items + 2, argv->items + 1, (argv->count - 1) * sizeof(*items));
    execve(items[0], (char *const *)items, (char *const *)search->command->env.items);
}

static void try_path(struct search *search, const char *path, bool searching)
{
    const struct command *command = search->command;
    struct stat status;

    execve(path, (char *const *)command->argv.items, (char *const *)command->env.items);
    int code = errno;
    if (code == ENOEXEC)
        execute_as_script(search, path);
    if (search->code)
        return;
    if (stat(path, &status) < 0) {
        if (searching || errno == ENOENT || errno == ENOTDIR)
            return;
    } else if (S_ISDIR(status.st_mode)) {
        if (searching)
            return;
        code = EISDIR;
    }
    search->code = code;
    snprintf(search->path, sizeof(search->path), "%s", path);
}

static const char *search_path_of(const struct strings *env)
{
    for (size_t i = 0; i < env->count; i++)
        if (strncmp(env->items[i], "PATH=", strlen("PATH=")) == 0)
            return env->items[i] + strlen("PATH=");
    return DEFAULT_PATH;
}

static void try_name(struct search *search, const char *name, const char *folders)
{
    char path[PATH_MAX];

    if (strchr(name, '/')) {
        try_path(search, name, false);
        return;
    }
    for (const char *folder = folders; *name; folder++) {
        int length = (int)strcspn(folder, ":");

        if (snprintf(path, sizeof(path), "%.*s/%s", length ? length : 1, length ? folder : ".",
                     name) < (int)sizeof(path))
            try_path(search, path, true);
        folder += length;
        if (!*folder)
            break;
    }
}

/* The file is there, so an execve() that says otherwise means the program that it names. */
static void explain(const struct search *search, struct error *error)
{
    const char *path = search->path;
    char head[HEAD_BYTES];

    if (search->code == E2BIG) {
        error_set(error, E2BIG,
                  "cannot execute %s: its arguments and environment are too long for the kernel; "
                  "pass the data in a file or on stdin",
                  path);
    } else if (io_read_small(AT_FDCWD, path, head, sizeof(head)) > 2 &&
               strncmp(head, "#!", 2) == 0 && access(path, X_OK) == 0) {
        const char *interpreter = head + 2 + strspn(head + 2, " \t");
        int length = (int)strcspn(interpreter, " \t\r\n");

        error_system(error, search->code, "cannot execute %s: bad interpreter %.*s%s", path, length,
                     interpreter,
                     interpreter[length] == '\r' ? "\\r (the script has CRLF line ends)" : "");
    } else if (search->code == ENOENT) {
        error_set(error, ENOENT, "cannot execute %s: the loader that it names is missing", path);
    } else {
        error_system(error, search->code, "cannot execute %s", path);
    }
}

/* A shell line too long for an argument is read from a descriptor, which it first closes. */
static int move_line_to_descriptor(struct command *command)
{
    const char **line = &command->argv.items[SHELL_LINE_INDEX];
    int script = memfd_create("script", 0);

    if (script < 0)
        return -errno;
    int result = io_write_all(script, SCRIPT_PREFIX, strlen(SCRIPT_PREFIX));
    if (result == 0)
        result = io_write_all(script, *line, strlen(*line));
    if (result == 0 && script != SCRIPT_FD && (dup2(script, SCRIPT_FD) < 0 || close(script) < 0))
        result = -errno;
    *line = SCRIPT_LOADER;
    return result;
}

int program_execute(struct command *command, struct arena *arena, struct error *error)
{
    struct search search = {.command = command, .arena = arena};
    const char *folders = search_path_of(&command->env);
    const char *name = command->argv.items[0];

    if (command->transfer) {
        execve("/proc/self/exe", (char *const *)command->argv.items,
               (char *const *)command->env.items);
        error_system(error, errno, "cannot start the transfer");
        return EXIT_NOT_EXECUTABLE;
    }
    runtimes_advise(command, arena);
    if (command->shell_line &&
        strlen(command->argv.items[SHELL_LINE_INDEX]) >= MAX_ARGUMENT_BYTES) {
        int result = move_line_to_descriptor(command);

        if (result < 0) {
            error_system(error, -result, "cannot hand the script to the shell");
            return EXIT_NOT_EXECUTABLE;
        }
    }
    try_name(&search, name, folders);
    /* A PATH without the system's folders in it must not cost a shell line its shell. */
    if (command->shell_line && !search.code) {
        try_name(&search, name, DEFAULT_PATH);
        command->argv.items[0] = "sh";
        try_name(&search, "sh", DEFAULT_PATH);
    }
    if (search.code) {
        explain(&search, error);
        return EXIT_NOT_EXECUTABLE;
    }
    if (strchr(name, ' '))
        error_set(error, ENOENT,
                  "%s: command not found; all of it was taken for the program's name, so give each "
                  "argument separately, or a shell line with -c or `command`",
                  name);
    else if (strchr(name, '/'))
        error_set(error, ENOENT, "%s: no such file in the sandbox", name);
    else
        error_set(error, ENOENT, "%s: command not found in the job's PATH (%s)", name, folders);
    return EXIT_NOT_FOUND;
}
