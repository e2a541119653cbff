#include "tools/cli/hook/wiring.h"

#include <limits.h>
#include <string.h>

#include "lib/client/locate.h"
#include "lib/path.h"
#include "tools/cli/params.h"

void wiring_add_option(struct invocation *call, const char *name, const char *value)
{
    struct given_option *given = arena_alloc(&call->arena, call->given_count + 1, sizeof(*given));
    const struct command_option *option = confinement_options;

    while (strcmp(option->name, name) != 0)
        option++;
    memcpy(given, call->given, call->given_count * sizeof(*given));
    given[call->given_count++] = (struct given_option){option, value, 0};
    call->given = given;
}

const char *wiring_folder(struct invocation *call, const char *variable, const char *name,
                          const char *name_in_home)
{
    const char *folder = getenv(variable);
    char *path = folder && *folder
                     ? arena_printf(&call->arena, "%s/%s", folder, name)
                     : arena_printf(&call->arena, "%s/%s", getenv("HOME") ?: "", name_in_home);

    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/'; length--)
        path[length - 1] = '\0';
    return path;
}

static const char *real_path(struct invocation *call, const char *path)
{
    char real[PATH_MAX];

    return realpath(path, real) ? arena_string(&call->arena, real) : NULL;
}

/* A read-only path inside the workspace stays so, and the folders above it cannot be moved. */
static void protect(struct invocation *call, const char *workspace, const char *path)
{
    const char *real = real_path(call, path);

    if (real && path_within(real, workspace) && strcmp(real, workspace) != 0)
        wiring_add_option(call, "read", real);
}

const char *wiring_enter(struct invocation *call, const char *project, const char *settings,
                         const char *const files[])
{
    const char *folder = command_value(call, "workspace") ?: project;
    const char *workspace = real_path(call, folder);
    const char *program = real_path(call, "/proc/self/exe") ?: "";
    char daemon[PATH_MAX];

    if (!workspace || chdir(workspace) < 0) {
        command_fail("cannot enter the project folder %s: %s", folder, strerror(errno));
        return NULL;
    }
    wiring_add_option(call, "workspace", workspace);
    if (!command_has(call, "no-undo"))
        wiring_add_option(call, "undo", "");
    protect(call, workspace, program);
    /* sandglassd is sought there first. */
    protect(call, workspace, path_parent(&call->arena, program));
    protect(call, workspace, locate_daemon(daemon));

    /* A workspace that holds the home keeps its dot-files private, and --read would show them. */
    const char *home = real_path(call, getenv("HOME") ?: "");
    if (home && path_within(home, workspace))
        return workspace;
    protect(call, workspace, path_join(&call->arena, settings, "sandglass-setup.json"));
    for (size_t i = 0; files[i]; i++)
        protect(call, workspace, path_join(&call->arena, settings, files[i]));
    return workspace;
}
