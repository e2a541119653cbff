#include "lib/client/locate.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/util.h"

#define DAEMON_NAME "sandglassd"

/*
 * Root may run a program from a folder such as /tmp, in or above which anyone can put a daemon of
 * their own. The folder's owner is trusted, being able to replace the program too.
 */
static bool is_trusted(const char *folder, const char *entry)
{
    struct stat program, holder, found;
    char path[PATH_MAX];

    if (snprintf(path, sizeof(path), "%s/%s", folder, entry) >= (int)sizeof(path) ||
        lstat(path, &found) < 0 || stat(*folder ? folder : "/", &holder) < 0 ||
        stat("/proc/self/exe", &program) < 0)
        return false;
    return found.st_uid == 0 || found.st_uid == geteuid() || found.st_uid == holder.st_uid ||
           found.st_uid == program.st_uid;
}

const char *locate_daemon(char path[PATH_MAX])
{
    /* Each step drops one more component of the program's own path. */
    static const struct {
        const char *entry, *rest;
    } places[] = {{DAEMON_NAME, ""}, {"sbin", "/" DAEMON_NAME}};
    char folder[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", folder, sizeof(folder) - 1);

    folder[MAX(length, 0)] = '\0';
    for (size_t i = 0; i < ARRAY_LENGTH(places); i++) {
        char *slash = strrchr(folder, '/');

        if (!slash)
            break;
        *slash = '\0';
        if (snprintf(path, PATH_MAX, "%s/%s%s", folder, places[i].entry, places[i].rest) <
                PATH_MAX &&
            is_trusted(folder, places[i].entry) && access(path, X_OK) == 0)
            return path;
    }
    return DAEMON_NAME;
}
