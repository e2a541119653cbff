#include "executor/launcher/sockets.h"

#include <fcntl.h>
#include <string.h>

#include "executor/sandbox/landlock_abi.h"
#include "lib/path.h"

#define READ_STEP_BYTES (16 * (size_t)KIB)

int sockets_open_list(int *list)
{
    if (landlock_abi() >= LANDLOCK_ABI_SOCKET_FILES)
        return 0;
    *list = open("/proc/self/net/unix", O_RDONLY | O_CLOEXEC);
    return *list < 0 ? -errno : 0;
}

/* With pread(), as the stubs of a shared sandbox have one offset between them. */
static int read_list(int list, struct buffer *text)
{
    for (ssize_t got = list >= 0; got > 0;) {
        char *room = buffer_reserve(text, READ_STEP_BYTES);

        if ((got = pread(list, room, READ_STEP_BYTES, (off_t)text->length)) < 0)
            return -errno;
        buffer_commit(text, got);
    }
    return 0;
}

/* True if it is in something that is shown, and the policy has not offered its sockets. */
static bool must_hide(const struct layout *layout, const char *path)
{
    bool shown = path_within(path, layout->plan->confinement.workspace);

    for (const struct entry *at = layout->entries; at < layout->entries + layout->count; at++) {
        if (at->kind < ENTRY_SYSTEM || at->kind > ENTRY_WRITABLE || !path_within(path, at->path))
            continue;
        if (at->sockets)
            return false;
        shown = true;
    }
    return shown;
}

/*
 * A line ends with the path, and no field before that has a slash. Any user can put any text in the
 * list, so only what proves to be a socket counts. A stand-in has no permissions.
 */
static const char *next_to_hide(const struct layout *layout, char **cursor)
{
    for (const char *line; (line = strsep(cursor, "\n"));) {
        const char *path = strstr(line, " /");
        struct stat status;

        if (path && must_hide(layout, path + 1) && stat(path + 1, &status) == 0 &&
            S_ISSOCK(status.st_mode) && status.st_mode != S_IFSOCK)
            return path + 1;
    }
    return NULL;
}

int sockets_hide(struct layout *layout, int list)
{
    CLEANUP_BUFFER struct buffer text = {0};
    struct strings seen = {0};
    struct place place;

    int result = read_list(list, &text);
    char *cursor = text.data;
    for (const char *path; result == 0 && (path = next_to_hide(layout, &cursor));) {
        if (strings_contain(&seen, path))
            continue;
        path = arena_string(layout->arena, path);
        strings_add(layout->arena, &seen, path);
        if (host_resolve(layout->host, path, &place) == 0 && S_ISSOCK(place.status.st_mode) &&
            must_hide(layout, place.path))
            layout_add(layout, ENTRY_HIDDEN, place.path)->status = place.status;
    }
    return result;
}

bool sockets_are_hidden(const struct layout *layout, int list)
{
    CLEANUP_BUFFER struct buffer text = {0};

    return read_list(list, &text) == 0 && !next_to_hide(layout, &(char *){text.data});
}
