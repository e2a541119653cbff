#include "executor/launcher/git_paths.h"

#include <fcntl.h>
#include <string.h>

#include "executor/launcher/secrets.h"
#include "lib/path.h"

#define MAX_PASSWD_BYTES (4 * MIB)
#define OPTIONAL_PREFIX ":(optional)"

const char *git_paths_home(const struct layout *layout)
{
    return layout->other_home ? layout->other_home : layout->home;
}

/* The sixth field of a user's line, or NULL. */
static const char *home_of(struct layout *layout, const char *name, size_t length)
{
    const struct identity *user = &layout->plan->user;

    if (length == 0)
        return layout->other_home ? layout->other_home : user->home;
    if (strncmp(user->name, name, length) == 0 && !user->name[length])
        return user->home;
    char *text = host_read(layout->host, "/etc/passwd", MAX_PASSWD_BYTES);
    for (char *line; (line = strsep(&text, "\n"));) {
        if (strncmp(line, name, length) != 0 || line[length] != ':')
            continue;
        for (int skipped = 0; skipped < 5; skipped++)
            strsep(&line, ":");
        return strsep(&line, ":");
    }
    return NULL;
}

const char *git_paths_expand(struct layout *layout, const char *value, const char *folder)
{
    if (strncmp(value, OPTIONAL_PREFIX, strlen(OPTIONAL_PREFIX)) == 0)
        value += strlen(OPTIONAL_PREFIX);
    if (*value == '~') {
        const char *rest = strchrnul(value, '/');
        const char *home = home_of(layout, value + 1, rest - value - 1);

        return home ? arena_printf(layout->arena, "%s%s", home, rest) : NULL;
    }
    if (*value == '/')
        return arena_string(layout->arena, value);
    return folder && *value && *value != '%' ? path_join(layout->arena, folder, value) : NULL;
}

/* The file system of a folder that has nothing to do with this job may hang, so it is not asked. */
static bool meets_link(struct layout *layout, const char *path)
{
    struct stat status = {0};

    for (const char *end = path; !S_ISLNK(status.st_mode) && *end;) {
        struct statx cached = {0};

        end = strchrnul(end + 1, '/');
        const char *part = arena_copy(layout->arena, path, end - path);
        int result =
            statx(AT_FDCWD, part, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC,
                  STATX_TYPE, &cached);
        if ((result < 0 && errno != ENOENT) ||
            ((cached.stx_attributes & (STATX_ATTR_MOUNT_ROOT | STATX_ATTR_AUTOMOUNT)) &&
             !path_within(layout->workspace, part) && !path_within(git_paths_home(layout), part)) ||
            host_lstat(layout->host, part, &status) < 0)
            return false;
    }
    return S_ISLNK(status.st_mode);
}

/* Where `path` leads if that is through a link, else NULL. A failure is none of the sandbox's. */
static const char *follow_links(struct layout *layout, const char *path)
{
    struct place place;

    return meets_link(layout, path) &&
                   (faccessat(AT_FDCWD, path, F_OK, 0) == 0 || errno == ENOENT) &&
                   host_resolve(layout->host, path, &place) == 0
               ? place.path
               : NULL;
}

/*
 * The folder that a `gitdir` pattern starts with, if git would not find it in the sandbox; else
 * NULL.
 * `./` and `~/` start where they did for the original. A job is in its workspace by the real path,
 * so links are followed too. Moves `pattern` to the slash after that folder.
 */
static const char *resolve_pattern(struct layout *layout, const char *file, bool trusted,
                                   const char **pattern)
{
    const char *start = *pattern, *folder = NULL;
    const char *slash = memrchr(start, '/', strcspn(start, "*?[\\"));
    bool is_here = strncmp(start, "./", 2) == 0, is_home = strncmp(start, "~/", 2) == 0;

    if (!is_here && !is_home && *start != '/')
        return NULL;
    if (*start != '/') {
        folder = is_here ? path_parent(layout->arena, file) : git_paths_home(layout);
        *pattern = ++start;
    }
    const char *spelled =
        arena_printf(layout->arena, "%s%.*s", folder ? folder : "", (int)(slash - start), start);
    const char *real = trusted ? follow_links(layout, spelled) : NULL;
    if (real) {
        *pattern = slash;
        return real;
    }
    return is_home ? layout->other_home : folder;
}

const char *git_paths_rewrite_condition(struct layout *layout, const char *file, bool trusted,
                                        const char *condition)
{
    struct arena *arena = layout->arena;
    CLEANUP_BUFFER struct buffer out = {0};
    const char *colon = strchr(condition, ':'), *pattern = colon ? colon + 1 : "";
    size_t length;
    const char *login = secrets_find_user_info(condition, &length);

    if (login && (memchr(login, ':', length) || secrets_in_text(login)))
        return arena_printf(arena, "%.*s*%s", (int)(login - condition), condition, login + length);
    const char *folder = strncmp(condition, "gitdir", strlen("gitdir")) == 0
                             ? resolve_pattern(layout, file, trusted, &pattern)
                             : NULL;
    if (!folder)
        return condition;
    buffer_append(&out, condition, colon + 1 - condition);
    for (const char *at = folder + (strcmp(folder, "/") == 0); *at; at++)
        buffer_printf(&out, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at == '\n' ? '?' : *at);
    buffer_append_string(&out, pattern);
    return arena_string(arena, buffer_string(&out));
}

bool git_paths_has_head(struct layout *layout, const char *folder)
{
    const char *head = path_join(layout->arena, folder, "HEAD");
    struct place place;

    return host_resolve(layout->host, folder, &place) == 0 &&
           (lstat(head, &place.status) == 0 || host_lstat(layout->host, head, &place.status) == 0);
}
