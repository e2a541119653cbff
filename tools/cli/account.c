#include "tools/cli/account.h"

#include <spawn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "lib/user_store.h"
#include "lib/util.h"

/* Not from PATH, which may lead into a workspace. The second is NixOS's. */
static const char *const getent_paths[] = {"/usr/bin/getent", "/run/current-system/sw/bin/getent"};

static pid_t start_getent(const char *user, int output)
{
    const char *argv[] = {"getent", "--", "passwd", user, NULL};
    posix_spawn_file_actions_t actions;
    pid_t pid = -1;

    if (posix_spawn_file_actions_init(&actions) != 0)
        return -1;
    if (posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) == 0)
        for (size_t i = 0; i < ARRAY_LENGTH(getent_paths) && pid < 0; i++)
            if (posix_spawn(&pid, getent_paths[i], &actions, NULL, (char **)argv, environ) != 0)
                pid = -1;
    posix_spawn_file_actions_destroy(&actions);
    return pid;
}

const struct passwd *account_find(const char *user)
{
    /* Not a pipe, since fgetpwent() seeks. */
    CLEANUP_CLOSE int output = memfd_create("getent", MFD_CLOEXEC);
    pid_t pid = output < 0 ? -1 : start_getent(user, output);

    if (pid < 0)
        return NULL;
    waitpid(pid, NULL, 0);
    FILE *answer = fdopen(output, "r");
    if (!answer)
        return NULL;
    fd_take(&output);
    rewind(answer);
    const struct passwd *entry = fgetpwent(answer);
    fclose(answer);
    return entry;
}

const char *account_store(struct arena *arena, const char *user)
{
    const struct passwd *entry = account_find(user);

    return entry ? user_store_path(arena, entry->pw_uid, entry->pw_dir)
                 : user_store_path(arena, geteuid(), getenv("HOME") ?: "");
}
