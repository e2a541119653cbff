#include "executor/workspace/undo/writers.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "executor/launcher/members.h"
#include "lib/io.h"
#include "lib/pids.h"

#define MAX_LIST_BYTES (16 * MIB)
#define USER_TIME_FIELD 14
#define DELETED " (deleted)"

static bool is_gone(int code)
{
    return code == ENOENT || code == ESRCH;
}

/*
 * By name: in the sandbox, a file may have another identity than on the host. One that has lost the
 * name by which it was opened, and has another, as after O_TMPFILE, could be at any path.
 */
static bool may_write_to(int fds, const char *number, const char *path)
{
    char target[PATH_MAX + sizeof(DELETED)];
    ssize_t length = readlinkat(fds, number, target, sizeof(target) - 1);
    struct stat link;
    struct statx file;

    if (length < 0)
        return false;
    target[length] = '\0';
    return (strcmp(target, path) == 0 ||
            (strstr(target, DELETED) &&
             statx(fds, number, AT_STATX_DONT_SYNC, STATX_NLINK | STATX_TYPE, &file) == 0 &&
             S_ISREG(file.stx_mode) && file.stx_nlink > 0)) &&
           fstatat(fds, number, &link, AT_SYMLINK_NOFOLLOW) == 0 && (link.st_mode & S_IWUSR);
}

static bool has_open(int proc, long pid, const char *path)
{
    char name[32];

    snprintf(name, sizeof(name), "%ld/fd", pid);
    CLEANUP_DIR DIR *listing =
        io_list_folder(checked(openat(proc, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC)));
    if (!listing)
        return !is_gone(errno);
    for (const struct dirent *entry; (entry = io_next_entry(listing));)
        if (may_write_to(dirfd(listing), entry->d_name, path))
            return true;
    return false;
}

/* Any shared mapping, since mprotect() may make it writable. */
static bool has_mapped(int proc, long pid, const char *path)
{
    CLEANUP_BUFFER struct buffer maps = {0};
    size_t length = strlen(path);
    char name[32];

    snprintf(name, sizeof(name), "%ld/maps", pid);
    int result = io_read_file(proc, name, MAX_LIST_BYTES, &maps);
    if (result < 0)
        return !is_gone(-result);
    for (const char *line = buffer_string(&maps), *end; (end = strchr(line, '\n')); line = end + 1)
        if ((size_t)(end - line) > length && memcmp(end - length, path, length) == 0 &&
            line[strcspn(line, " ") + strlen(" rwx")] == 's')
            return true;
    return false;
}

bool writers_in_job(const struct membership *members, const char *path)
{
    CLEANUP_BUFFER struct buffer first = {0}, second = {0};

    if (strchr(path, '\n') || members_read(members, &first) < 0)
        return true;
    for (size_t i = 0; i < pids_count(&first); i++)
        if (has_open(members->proc, pids_at(&first, i), path) ||
            has_mapped(members->proc, pids_at(&first, i), path))
            return true;
    /* A child that was made meanwhile may have taken the descriptor over. */
    return members_read(members, &second) < 0 || first.length != second.length ||
           memcmp(buffer_string(&first), buffer_string(&second), first.length) != 0;
}

bool writers_may_be_in_call(int proc, pid_t thread, int call_number, int64_t *user_ticks)
{
    char name[64], text[512];

    snprintf(name, sizeof(name), "%d/syscall", thread);
    if (io_read_small(proc, name, text, sizeof(text)) <= 0)
        return false;
    if (strncmp(text, "running", strlen("running")) != 0)
        return strtol(text, NULL, 10) == call_number;
    /* It may be waiting for a processor. But if it has run its own code since, the call is over. */
    int64_t earlier = *user_ticks;
    snprintf(name, sizeof(name), "%d/task/%d/stat", thread, thread);
    if (io_read_small(proc, name, text, sizeof(text)) > 0)
        *user_ticks = io_stat_field(text, USER_TIME_FIELD);
    return earlier < 0 || *user_ticks <= earlier + 1;
}
