#include "executor/sandbox/launcher/host.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>

#include "executor/sandbox/launcher/path.h"

#define MAX_SYMLINKS 40

struct lookup {
    struct lookup *next;
    const char *path;
    uint64_t flags, resolve;
    int result;
    struct stat status;
};

int host_open(int dir, const char *path, uint64_t flags, uint64_t resolve)
{
    struct open_how how = {.flags = flags | O_CLOEXEC, .resolve = resolve};
    long fd = syscall(SYS_openat2, dir, path, &how, sizeof(how));

    return fd < 0 ? -errno : (int)fd;
}

static int open_and_stat(int dir, const char *path, uint64_t flags, uint64_t resolve,
                         struct stat *status)
{
    CLEANUP_CLOSE int fd = host_open(dir, path, flags, resolve | RESOLVE_NO_MAGICLINKS);

    *status = (struct stat){0};
    if (fd >= 0 && fstat(fd, status) < 0)
        return -errno;
    return fd_take(&fd);
}

static int look(struct host *host, const char *path, uint64_t flags, uint64_t resolve,
                struct stat *status)
{
    struct lookup *lookup = arena_alloc(host->arena, 1, sizeof(*lookup));
    int fd = open_and_stat(AT_FDCWD, path, flags, resolve, status);

    if (lookup) {
        *lookup = (struct lookup){host->lookups, path, flags, resolve, MIN(fd, 0), *status};
        host->lookups = lookup;
    }
    return fd;
}

static bool same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool still_holds(const struct lookup *lookup, int root)
{
    const struct stat *then = &lookup->status;
    struct stat now;
    CLEANUP_CLOSE int fd =
        open_and_stat(root, lookup->path, lookup->flags, lookup->resolve | RESOLVE_IN_ROOT, &now);

    if (MIN(fd, 0) != lookup->result || !same_file(&now, then) || now.st_mode != then->st_mode ||
        now.st_uid != then->st_uid)
        return false;
    /* What was only found may change inside. What was read may not. */
    return (lookup->flags & O_PATH) ||
           (now.st_size == then->st_size && now.st_nlink == then->st_nlink &&
            now.st_ctim.tv_sec == then->st_ctim.tv_sec &&
            now.st_ctim.tv_nsec == then->st_ctim.tv_nsec);
}

bool host_unchanged(const struct host *host, int root)
{
    for (const struct lookup *lookup = host->lookups; lookup; lookup = lookup->next)
        if (!still_holds(lookup, root))
            return false;
    return true;
}

int host_lstat(struct host *host, const char *path, struct stat *status)
{
    CLEANUP_CLOSE int fd = look(host, path, O_PATH | O_NOFOLLOW, 0, status);

    return MIN(fd, 0);
}

/* Notes the symlink at `path`, and returns what is left to walk once it is followed. */
static const char *follow(struct arena *arena, const char *path, const char *target,
                          const char *rest, struct place *place)
{
    struct symlink *link = arena_alloc(arena, 1, sizeof(*link));
    const char *copy = arena_string(arena, target);

    if (!link || !copy)
        return "";
    *link = (struct symlink){path, copy, place->symlinks};
    place->symlinks = link;
    if (target[0] == '/')
        place->path = "/";
    return path_join(arena, target, rest);
}

/* Finds the names along the way. It grants nothing: what gets mounted is what the kernel opened. */
static int walk(struct arena *arena, const char *rest, struct place *place)
{
    char target[PATH_MAX];

    place->path = "/";
    for (int followed = 0; *(rest += strspn(rest, "/"));) {
        size_t length = strcspn(rest, "/");
        const char *name = arena_copy(arena, rest, length);

        rest += length;
        if (!name)
            return -ENOMEM;
        if (strcmp(name, "..") == 0) {
            strings_add(arena, &place->detours, place->path);
            place->path = path_parent(arena, place->path);
        } else if (strcmp(name, ".") != 0) {
            const char *next = path_join(arena, place->path, name);
            ssize_t got = readlink(next, target, sizeof(target) - 1);

            if (got < 0 && errno != EINVAL)
                return -errno;
            if (got < 0) {
                place->path = next;
                continue;
            }
            if (++followed > MAX_SYMLINKS)
                return -ELOOP;
            target[got] = '\0';
            rest = follow(arena, next, target, rest, place);
        }
    }
    return 0;
}

int host_resolve(struct host *host, const char *path, struct place *place)
{
    struct stat named;

    *place = (struct place){.path = path, .fd = -1};
    if (path_is_normal(path)) {
        int fd = look(host, path, O_PATH, RESOLVE_NO_SYMLINKS, &place->status);

        place->fd = MAX(fd, -1);
        if (fd != -ELOOP && fd != -EACCES)
            return MIN(fd, 0);
    }
    CLEANUP_CLOSE int fd = look(host, path, O_PATH, 0, &place->status);
    int walked = walk(host->arena, path, place);
    if (fd < 0 || walked < 0)
        return fd < 0 ? fd : walked;
    /* The name must lead to what was opened, or a part was swapped between the two. */
    CLEANUP_CLOSE int check = look(host, place->path, O_PATH, RESOLVE_NO_SYMLINKS, &named);
    if (check < 0 || !same_file(&named, &place->status))
        return -ESTALE;
    place->fd = fd_take(&fd);
    return 0;
}

char *host_read(struct host *host, const char *path, size_t max_bytes)
{
    struct stat status;
    CLEANUP_CLOSE int fd = look(host, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0, &status);

    if (fd < 0 || !S_ISREG(status.st_mode) || (size_t)status.st_size > max_bytes)
        return NULL;
    char *text = arena_alloc(host->arena, status.st_size + 1, 1);
    return text && read(fd, text, status.st_size) >= 0 ? text : NULL;
}

int host_list_folders(struct host *host, const char *path, size_t max_count, struct strings *paths)
{
    struct stat status;
    int fd = look(host, path, O_RDONLY | O_DIRECTORY, 0, &status);
    int result = 0;

    if (fd < 0)
        return fd;
    DIR *listing = fdopendir(fd);
    if (!listing) {
        close(fd);
        return -ENOMEM;
    }
    size_t count = 0;
    for (const struct dirent *entry; result == 0 && (entry = readdir(listing));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        if (++count > max_count)
            result = -E2BIG;
        else if (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN)
            strings_add(host->arena, paths, path_join(host->arena, path, entry->d_name));
    }
    closedir(listing);
    return result;
}
