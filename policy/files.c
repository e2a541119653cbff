/* Finds and reads policy files, and makes sure that nobody else could have written them. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/io.h"
#include "lib/units.h"
#include "policy/loader.h"

#define MAX_FILES 256
#define MAX_LINKS 40
#define SUFFIX ".toml"

/* Who may own a policy file and the folders above it, besides root. */
struct trust {
    uid_t owner;
    unsigned links_left;
    struct arena *scratch;
};

/* Whoever ran sudo chose the file on its command line, so their own files are good enough. */
static uid_t trusted_owner(bool named)
{
    const char *sudo_uid = getenv("SUDO_UID");
    struct error ignored;
    int64_t uid;

    if (named && geteuid() == 0 && sudo_uid && units_parse_count(sudo_uid, &uid, &ignored) == 0 &&
        uid <= UINT32_MAX)
        return (uid_t)uid;
    return geteuid();
}

static int check_status(const struct trust *trust, const char *path, const struct stat *status,
                        struct error *error)
{
    /* In a sticky folder such as /tmp, others cannot replace what they do not own. */
    bool sticky = S_ISDIR(status->st_mode) && (status->st_mode & S_ISVTX);

    if (status->st_uid != 0 && status->st_uid != trust->owner)
        return error_set(error, EPERM, "%s is writable by its owner, uid %u: give it to root", path,
                         status->st_uid);
    if (!S_ISLNK(status->st_mode) && !sticky && (status->st_mode & (S_IWGRP | S_IWOTH)))
        return error_set(error, EPERM, "%s is writable by others (mode %03o): run chmod go-w on it",
                         path, status->st_mode & ACCESSPERMS);
    return 0;
}

static int check_path(struct trust *trust, const char *path, struct error *error);

static int check_link(struct trust *trust, const char *link, struct error *error)
{
    char target[PATH_MAX];
    ssize_t length = readlink(link, target, sizeof(target) - 1);

    if (length < 0 || trust->links_left-- == 0)
        return error_system(error, length < 0 ? errno : ELOOP, "cannot follow %s", link);
    target[length] = '\0';
    int folder_length = target[0] == '/' ? 0 : (int)(strrchr(link, '/') + 1 - link);

    return check_path(trust, arena_printf(trust->scratch, "%.*s%s", folder_length, link, target),
                      error);
}

/* Whoever can write any folder or link on the way to a file can put another file there. */
static int check_path(struct trust *trust, const char *path, struct error *error)
{
    size_t length = strlen(path);

    for (size_t end = 1; end <= length; end++) {
        if (end > 1 && end < length && path[end] != '/')
            continue;
        const char *part = arena_copy(trust->scratch, path, end);
        struct stat status;

        if (lstat(part, &status) < 0)
            return error_system(error, errno, "cannot examine %.*s", (int)end, path);
        int result = check_status(trust, part, &status, error);

        if (result == 0 && S_ISLNK(status.st_mode))
            result = check_link(trust, part, error);
        if (result < 0)
            return result;
    }
    return 0;
}

static int check_trust(struct loader *loader, const char *file, bool named, struct error *error)
{
    struct trust trust = {trusted_owner(named), MAX_LINKS, &loader->scratch};

    if (file[0] == '/')
        return check_path(&trust, file, error);
    char folder[PATH_MAX];

    if (!getcwd(folder, sizeof(folder)))
        return error_system(error, errno, "cannot find the current folder");
    return check_path(&trust, arena_printf(&loader->scratch, "%s/%s", folder, file), error);
}

static int read_regular(const char *file, struct buffer *text, struct error *error)
{
    struct stat status;
    /* O_PATH, because merely opening a FIFO or a device can block or have effects. */
    CLEANUP_CLOSE int fd = open(file, O_PATH | O_CLOEXEC);
    char reopened[sizeof("/proc/self/fd/2147483647")];

    if (fd < 0 || fstat(fd, &status) < 0)
        return error_system(error, errno, "cannot read it");
    if (!S_ISREG(status.st_mode))
        return error_set(error, EINVAL, "it is not a regular file");
    snprintf(reopened, sizeof(reopened), "/proc/self/fd/%d", fd);
    int result = status.st_size > POLICY_MAX_FILE_BYTES
                     ? -EFBIG
                     : io_read_file(AT_FDCWD, reopened, POLICY_MAX_FILE_BYTES, text);

    if (result == -EFBIG)
        return error_set(error, EFBIG, "it is too large: a policy file holds at most %s",
                         units_size(POLICY_MAX_FILE_BYTES).text);
    return result < 0 ? error_system(error, -result, "cannot read it") : 0;
}

bool files_read(struct loader *loader, const char *file, bool named, struct buffer *text)
{
    struct place place = {file, 0};
    struct error error;

    /* The usual way to ask for the built-in policy alone. */
    if (strcmp(file, "/dev/null") == 0)
        return false;
    int trust = check_trust(loader, file, named, &error);
    struct error unreadable;

    if (read_regular(file, text, &unreadable) < 0) {
        report_mistake(loader, place, NULL, "%s", unreadable.message);
        return false;
    }
    if (trust < 0 && !loader->checking) {
        report_mistake(loader, place, NULL, "%s", error.message);
        return false;
    }
    if (trust < 0)
        report_warning(loader, place, NULL, "a daemon would refuse it: %s", error.message);
    return true;
}

/* Editors leave .#name.toml and name.toml~ behind. */
static int is_policy_name(const struct dirent *entry)
{
    size_t length = strlen(entry->d_name);

    return entry->d_name[0] != '.' && length > strlen(SUFFIX) &&
           strcasecmp(entry->d_name + length - strlen(SUFFIX), SUFFIX) == 0;
}

static int compare_names(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

/* Whoever can write the folder can delete a policy file, so check it even if it is empty. */
static void check_folder(struct loader *loader, const char *folder, bool named)
{
    struct error error;

    if (access(folder, F_OK) < 0 || check_trust(loader, folder, named, &error) == 0)
        return;
    (loader->checking ? report_warning : report_mistake)(loader, (struct place){folder, 0}, NULL,
                                                         "%s", error.message);
}

void files_list(struct loader *loader, const char *folder, bool named)
{
    struct arena *arena = &loader->policy->arena;
    const char *main_file = arena_printf(arena, "%s/policy.toml", folder);
    const char *drop_ins = arena_printf(arena, "%s/policy.d", folder);
    struct dirent **entries;
    struct stat status;

    if (lstat(main_file, &status) == 0 || errno != ENOENT)
        strings_add(arena, &loader->policy->files, main_file);
    int count = scandir(drop_ins, &entries, is_policy_name, compare_names);

    if (count < 0 && errno != ENOENT)
        report_mistake(loader, (struct place){drop_ins, 0}, NULL, "cannot list it: %m");
    check_folder(loader, count < 0 ? folder : drop_ins, named);
    if (count < 0)
        return;
    if (count > MAX_FILES)
        report_mistake(loader, (struct place){drop_ins, 0}, NULL, "it holds more than %d files",
                       MAX_FILES);
    for (int i = 0; i < count; i++) {
        if (i < MAX_FILES)
            strings_add(arena, &loader->policy->files,
                        arena_printf(arena, "%s/%s", drop_ins, entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
}
