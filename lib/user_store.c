#include "lib/user_store.h"

#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/io.h"

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

static void choose(char path[PATH_MAX], uid_t uid, const char *home, int found,
                   const struct stat *status)
{
    size_t length = strlen(home);

    while (length > 0 && home[length - 1] == '/')
        length--;
    /* In doubt it is the home, or the wrong folder would be hidden from a job. */
    if (found == 0 ? S_ISDIR(status->st_mode) && status->st_uid == uid
                   : found != -ENOENT && found != -ENOTDIR && found != -EACCES)
        snprintf(path, PATH_MAX, "%.*s/.local/state/sandglass", (int)length, home);
    else
        snprintf(path, PATH_MAX, "/var/tmp/sandglass-%u", uid);
}

static void locate(char path[PATH_MAX], uid_t uid, const char *home)
{
    struct stat status;

    choose(path, uid, home, checked(stat(home, &status)), &status);
}

const char *user_store_path(struct arena *arena, uid_t uid, const char *home)
{
    char path[PATH_MAX];

    locate(path, uid, home);
    return arena_string(arena, path);
}

const char *user_store_path_by(struct arena *arena, uid_t uid, const char *home, int found,
                               const struct stat *status)
{
    char path[PATH_MAX];

    choose(path, uid, home, found, status);
    return arena_string(arena, path);
}

const char *user_store_own(char path[PATH_MAX])
{
    FILE *users = fopen("/etc/passwd", "re");
    struct passwd entry, *found = NULL;
    uid_t uid = geteuid();
    char text[PATH_MAX];

    while (users && fgetpwent_r(users, &entry, text, sizeof(text), &found) == 0 &&
           found->pw_uid != uid)
        continue;
    if (users)
        fclose(users);
    locate(path, uid, found ? found->pw_dir : secure_getenv("HOME") ?: "");
    return path;
}

int user_store_socket(char path[PATH_MAX])
{
    const char *state = secure_getenv("SANDGLASS_STATE_DIR");
    char store[PATH_MAX], host[HOST_NAME_MAX + 1] = "";
    uint32_t digest = 0;

    if (!state || !*state)
        state = geteuid() == 0 ? ROOT_STATE_DIR : user_store_own(store);
    /* A home may be mounted on several machines, and a socket's path must be short. */
    gethostname(host, sizeof(host) - 1);
    for (const char *at = host; *at; at++)
        digest = digest * 31 + (unsigned char)*at;
    return snprintf(path, PATH_MAX, "%s/%08x.sock", state, digest) < PATH_MAX ? 0 : -ENAMETOOLONG;
}

int user_store_open(const char *path, const char *part, bool make)
{
    CLEANUP_CLOSE int store = open(path, FOLDER_FLAGS);
    struct stat status;

    if (store < 0 && errno == ENOENT && make) {
        io_make_folders(path, S_IRWXU);
        store = open(path, FOLDER_FLAGS);
    }
    if (store < 0 || fstat(store, &status) < 0)
        return -errno;
    /* In /var/tmp, anyone could have made the name. */
    if (status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)))
        return -EPERM;
    int folder = checked(openat(store, part, FOLDER_FLAGS));
    if (folder != -ENOENT || !make)
        return folder;
    if (mkdirat(store, part, S_IRWXU) < 0 && errno != EEXIST)
        return -errno;
    return checked(openat(store, part, FOLDER_FLAGS));
}
