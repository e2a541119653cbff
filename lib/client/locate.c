#include "lib/client/locate.h"

#include <stdio.h>
#include <string.h>

#include "lib/util.h"

#define DAEMON_NAME "sandglassd"

const char *locate_daemon(char path[PATH_MAX])
{
    /* Each step drops one more component of the program's own path. */
    static const char *const places[] = {"/" DAEMON_NAME, "/sbin/" DAEMON_NAME};
    char folder[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", folder, sizeof(folder) - 1);

    folder[MAX(length, 0)] = '\0';
    for (size_t i = 0; i < ARRAY_LENGTH(places); i++) {
        char *slash = strrchr(folder, '/');

        if (!slash)
            break;
        *slash = '\0';
        if (snprintf(path, PATH_MAX, "%s%s", folder, places[i]) < PATH_MAX &&
            access(path, X_OK) == 0)
            return path;
    }
    return DAEMON_NAME;
}
