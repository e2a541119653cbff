#include "executor/launcher/quarantine.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/path.h"

/* The job may have used chmod() to close a folder on the way. We own it, so we can reopen it. */
static void unlock_folders(char *path)
{
    struct stat status;

    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        mode_t needed = strchr(slash + 1, '/') ? S_IXUSR : S_IRWXU;

        *slash = '\0';
        if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode) &&
            (status.st_mode & needed) != needed)
            chmod(path, (status.st_mode & ALLPERMS) | needed);
        *slash = '/';
    }
}

void quarantine(const struct strings *forbidden, struct buffer *note)
{
    for (size_t i = 0; i < forbidden->count; i++) {
        const char *path = forbidden->items[i];
        char aside[PATH_MAX];
        struct stat status;

        if (lstat(path, &status) < 0 && errno != EACCES)
            continue;
        /* A name that the job could guess, it could occupy. */
        snprintf(aside, sizeof(aside), "%s.untrusted-%08x", path, arc4random());
        unlock_folders(aside);
        if (rename(path, aside) < 0 && (errno == ENOENT || errno == EROFS || errno == EBUSY))
            continue;
        buffer_printf(note,
                      "%s%s appeared during the job, and git would obey it outside the sandbox: ",
                      note->length ? "; " : "", path);
        if (lstat(aside, &status) == 0)
            buffer_printf(note, "it was renamed to %s", path_name(aside));
        else
            buffer_append_string(note, "remove it before you run git there");
    }
}
