#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "lib/archive.h"
#include "lib/io.h"
#include "lib/path.h"

#define PIECE_BYTES (256 * KIB)
#define MAX_SYMLINKS 40
#define NOT_A_FILE "it is a FIFO, a socket or a device, not a file"

struct record {
    int type;
    unsigned mode;
    size_t length;
};

struct unpacker {
    struct archive_unpacking *unpacking;
    struct arena *arena;
    struct buffer path; /* of the entry in hand, for messages */
    char *piece;
    struct error *error;
};

/* The file that has yet to be renamed. A signal's handler reads this. */
static struct {
    volatile sig_atomic_t dir;
    char name[sizeof(".sandglass-0123456789abcdef.part")];
} temporary = {.dir = -1};

static void remove_temporary(void)
{
    if (temporary.dir >= 0)
        unlinkat(temporary.dir, temporary.name, 0);
    temporary.dir = -1;
}

static void tidy_and_end(int number)
{
    remove_temporary();
    raise(number);
}

void archive_tidy_on_signals(void)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    struct sigaction action = {.sa_handler = tidy_and_end, .sa_flags = SA_RESETHAND}, old;

    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++)
        if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    signal(SIGXFSZ, SIG_IGN);
}

static const char *name_temporary(int dir)
{
    uint64_t random;

    if (getrandom(&random, sizeof(random), 0) != sizeof(random))
        random = (uint64_t)clock_now_us();
    snprintf(temporary.name, sizeof(temporary.name), ".sandglass-%016" PRIx64 ".part", random);
    temporary.dir = dir;
    return temporary.name;
}

static int refuse(const struct unpacker *unpacker, int code, const char *why)
{
    if (why)
        return error_set(unpacker->error, code, "cannot write %.800s: %s", unpacker->path.data,
                         why);
    return error_system(unpacker->error, code, "cannot write %s", unpacker->path.data);
}

static int refuse_stream(const struct unpacker *unpacker)
{
    return refuse(unpacker, EPROTO, "what was sent is not a valid archive of version 1");
}

static int take(const struct unpacker *unpacker, void *data, size_t length)
{
    const struct archive_unpacking *from = unpacker->unpacking;

    for (size_t done = 0; done < length;) {
        ssize_t got = from->read(from->owner, (char *)data + done, length - done, unpacker->error);

        if (got <= 0)
            return got < 0 ? (int)got : refuse(unpacker, EPIPE, "its contents were cut short");
        done += (size_t)got;
    }
    return 0;
}

static int take_record(const struct unpacker *unpacker, struct record *record)
{
    uint8_t bytes[ARCHIVE_HEADER_BYTES] = {0};
    int result = take(unpacker, bytes, sizeof(bytes));

    *record = (struct record){bytes[0], (unsigned)bytes[1] << 8 | bytes[2], 0};
    for (size_t i = 3; i < sizeof(bytes); i++)
        record->length = record->length << 8 | bytes[i];
    if (result == 0 && record->length > 0 &&
        (record->type == ARCHIVE_END || record->type == ARCHIVE_DISCARD))
        return refuse_stream(unpacker);
    return result;
}

/* A link's target is left in `piece`, after the name. */
static int take_name(const struct unpacker *unpacker, const struct record *record,
                     char name[NAME_MAX + 1])
{
    char *text = unpacker->piece;
    bool is_link = record->type == ARCHIVE_LINK;

    if (record->length > NAME_MAX + PATH_MAX ||
        !(is_link || record->type == ARCHIVE_FILE || record->type == ARCHIVE_FOLDER))
        return refuse_stream(unpacker);
    int result = take(unpacker, text, record->length);
    if (result < 0)
        return result;
    text[record->length] = '\0';
    size_t length = strlen(text);
    if (length > NAME_MAX || (length < record->length) != is_link || strchr(text, '/') ||
        strcmp(text, "..") == 0)
        return refuse_stream(unpacker);
    memcpy(name, text, length + 1);
    return 0;
}

/* Leaves `old` with no mode unless it is a file. */
static int check_replaceable(const struct unpacker *unpacker, int dir, const char *name,
                             bool was_named, struct statx *old)
{
    if (statx(dir, name, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, old) < 0) {
        old->stx_mode = 0;
        return errno == ENOENT ? 0 : refuse(unpacker, errno, NULL);
    }
    if (S_ISLNK(old->stx_mode)) {
        old->stx_mode = 0;
        return 0;
    }
    if (S_ISDIR(old->stx_mode))
        return refuse(unpacker, EISDIR, NULL);
    if (!S_ISREG(old->stx_mode))
        return refuse(unpacker, EINVAL, NOT_A_FILE);
    /* Inside a folder a file's own mode does not count, or git's objects could not be copied twice.
     */
    if (faccessat(dir, name, W_OK, AT_EACCESS) < 0 && (was_named || errno != EACCES))
        return refuse(unpacker, errno, NULL);
    if (old->stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return refuse(unpacker, EROFS,
                      "it is mounted apart from its folder, so it cannot be replaced in one step");
    return 0;
}

/* Returns the record that ended them. */
static int write_contents(const struct unpacker *unpacker, int file)
{
    struct record record;
    int result;

    while ((result = take_record(unpacker, &record)) == 0 && record.type == ARCHIVE_BYTES) {
        for (size_t length; record.length > 0; record.length -= length) {
            length = MIN(record.length, (size_t)PIECE_BYTES);
            if ((result = take(unpacker, unpacker->piece, length)) < 0)
                return result;
            if ((result = io_write_all(file, unpacker->piece, length)) < 0)
                return refuse(unpacker, result, NULL);
        }
    }
    if (result == 0 && record.type != ARCHIVE_END && record.type != ARCHIVE_DISCARD)
        return refuse_stream(unpacker);
    return result ?: record.type;
}

/* Only root can give a file away, and others can give it only one of their own groups. */
static bool keep_owner(int file, const struct statx *old)
{
    struct stat status;

    return fstat(file, &status) == 0 &&
           ((status.st_uid == old->stx_uid && status.st_gid == old->stx_gid) ||
            fchown(file, old->stx_uid, old->stx_gid) == 0 ||
            fchown(file, (uid_t)-1, old->stx_gid) == 0);
}

/* A file system with no modes, such as FAT, refuses chmod(). */
static int set_mode(int fd, mode_t mode)
{
    return fchmod(fd, mode) < 0 && errno != EPERM && errno != EOPNOTSUPP ? -1 : 0;
}

static int put_file(const struct unpacker *unpacker, int dir, const char *name, unsigned mode,
                    const struct statx *old)
{
    if (mode == ARCHIVE_NO_MODE && old->stx_mode)
        mode = old->stx_mode & ARCHIVE_MODE_BITS;
    else if (mode != ARCHIVE_NO_MODE)
        mode &= ~unpacker->unpacking->umask;

    CLEANUP_CLOSE int file =
        openat(dir, name_temporary(dir), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
               mode == ARCHIVE_NO_MODE ? 0666 : 0600);
    int result = file < 0 ? refuse(unpacker, errno, NULL) : write_contents(unpacker, file);
    if (result != ARCHIVE_END)
        return MIN(result, 0);
    if (old->stx_mode)
        keep_owner(file, old);
    /* fdatasync(): or a power cut could leave neither the old file nor the new one. */
    if ((mode != ARCHIVE_NO_MODE && set_mode(file, mode & ARCHIVE_MODE_BITS) < 0) ||
        (old->stx_mode && fdatasync(file) < 0) || close(fd_take(&file)) < 0 ||
        renameat(dir, temporary.name, dir, name) < 0)
        return refuse(unpacker, errno, NULL);
    temporary.dir = -1;
    return 0;
}

static int put_link(const struct unpacker *unpacker, int dir, const char *name)
{
    if (symlinkat(unpacker->piece + strlen(name) + 1, dir, name_temporary(dir)) < 0 ||
        renameat(dir, temporary.name, dir, name) < 0)
        return refuse(unpacker, errno, NULL);
    temporary.dir = -1;
    return 0;
}

static int put_entry(struct unpacker *unpacker, int dir, const char *name,
                     const struct record *record, int depth);

static int put_entries(struct unpacker *unpacker, int folder, int depth)
{
    size_t length = unpacker->path.length;
    char name[NAME_MAX + 1] = "";
    struct record record;
    int result;

    while ((result = take_record(unpacker, &record)) == 0 && record.type != ARCHIVE_END) {
        if ((result = take_name(unpacker, &record, name)) < 0)
            return result;
        if (!*name || strcmp(name, ".") == 0)
            return refuse_stream(unpacker);
        buffer_printf(&unpacker->path, "/%s", name);
        if ((result = put_entry(unpacker, folder, name, &record, depth + 1)) < 0)
            return result;
        buffer_truncate(&unpacker->path, length);
    }
    return result;
}

static int put_folder(struct unpacker *unpacker, int dir, const char *name, mode_t mode, int depth)
{
    struct stat status;

    if (depth == ARCHIVE_MAX_DEPTH)
        return refuse(unpacker, ELOOP, "it lies deeper than the limit of 256 folders");
    bool is_new = mkdirat(dir, name, mode | S_IRWXU) == 0;
    if (!is_new && errno != EEXIST)
        return refuse(unpacker, errno, NULL);

    CLEANUP_CLOSE int folder =
        openat(dir, name, (is_new ? O_RDONLY : O_PATH) | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0)
        return refuse(unpacker, errno,
                      errno == ENOTDIR ? "a file or a link is in the folder's place" : NULL);
    int result = put_entries(unpacker, folder, depth);
    /* A setgid bit here has come from the folder above. */
    if (result == 0 && is_new &&
        (fstat(folder, &status) < 0 || set_mode(folder, mode | (status.st_mode & S_ISGID)) < 0))
        return refuse(unpacker, errno, NULL);
    return result;
}

static int put_entry(struct unpacker *unpacker, int dir, const char *name,
                     const struct record *record, int depth)
{
    struct statx old;

    if (record->type == ARCHIVE_FOLDER)
        return put_folder(unpacker, dir, name,
                          record->mode & ARCHIVE_MODE_BITS & ~unpacker->unpacking->umask, depth);
    int result = check_replaceable(unpacker, dir, name, depth == 0, &old);
    if (result == 0)
        result = record->type == ARCHIVE_LINK ? put_link(unpacker, dir, name)
                                              : put_file(unpacker, dir, name, record->mode, &old);
    remove_temporary();
    return result;
}

static const char *folder_of(struct arena *arena, const char *path)
{
    return strchr(path, '/') ? path_parent(arena, path) : ".";
}

/* Not io_make_folders(), which does not tell why it failed. */
static int make_folders(struct arena *arena, const char *path)
{
    int result = checked(mkdir(path, 0777));

    if (result == -ENOENT && strchr(path, '/'))
        result = make_folders(arena, folder_of(arena, path)) ?: checked(mkdir(path, 0777));
    return result == -EEXIST ? 0 : result;
}

static const char *trim_slashes(struct arena *arena, const char *path)
{
    size_t length = strlen(path);

    while (length > 1 && path[length - 1] == '/')
        length--;
    return arena_copy(arena, path, length);
}

/* As cp does: inside `path` if that is a folder, else at `path`. Sets `placed`. */
static int choose_place(struct unpacker *unpacker, const char *name, bool is_folder)
{
    struct archive_unpacking *unpacking = unpacker->unpacking;
    struct arena *arena = unpacker->arena;
    const char *path = trim_slashes(arena, unpacking->path);
    struct stat status;
    char target[PATH_MAX];
    ssize_t length;

    int result = checked(
        fstatat(AT_FDCWD, unpacking->path, &status, unpacking->follows ? 0 : AT_SYMLINK_NOFOLLOW));
    if (result == 0 && S_ISDIR(status.st_mode) && *name)
        path = path_join(arena, path, name);
    else if (result == 0 && S_ISFIFO(status.st_mode)) /* /dev/stdout, whose link names no path */
        return refuse(unpacker, EINVAL, NOT_A_FILE);
    else if (!is_folder && strcmp(path, unpacking->path) != 0)
        return refuse(unpacker, *name && result < 0 ? result : EISDIR, NULL);
    for (int links = 0; (length = readlink(path, target, sizeof(target))) > 0; links++) {
        if (!unpacking->follows)
            return error_set(
                unpacker->error, ELOOP,
                "cannot write %.800s: it is a symbolic link, which a job may have made; "
                "name its target, or end a folder's name with a slash",
                path);
        if (links == MAX_SYMLINKS)
            return refuse(unpacker, ELOOP, NULL);
        path = trim_slashes(
            arena, path_from(arena, folder_of(arena, path), arena_copy(arena, target, length)));
    }
    unpacking->placed = path;
    return 0;
}

static int put_top(struct unpacker *unpacker)
{
    struct archive_unpacking *unpacking = unpacker->unpacking;
    char magic[sizeof(ARCHIVE_MAGIC) - 1], name[NAME_MAX + 1] = "";
    struct record record;
    int result;

    if ((result = take(unpacker, magic, sizeof(magic))) < 0)
        return result;
    if (memcmp(magic, ARCHIVE_MAGIC, sizeof(magic)) != 0)
        return refuse_stream(unpacker);
    if ((result = take_record(unpacker, &record)) < 0 ||
        (result = take_name(unpacker, &record, name)) < 0)
        return result;
    if (record.type == ARCHIVE_LINK)
        return refuse_stream(unpacker);
    result = choose_place(unpacker, unpacking->name ?: name, record.type == ARCHIVE_FOLDER);
    if (result < 0)
        return result;

    const char *folder = folder_of(unpacker->arena, unpacking->placed);
    buffer_truncate(&unpacker->path, 0);
    buffer_printf(&unpacker->path, "%s", unpacking->placed);
    if (unpacking->make_parents && (result = make_folders(unpacker->arena, folder)) < 0)
        return refuse(unpacker, result, NULL);

    CLEANUP_CLOSE int dir = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        return refuse(unpacker, errno, errno == ENOENT ? "its folder does not exist" : NULL);
    const char *last = path_name(unpacking->placed);
    return put_entry(unpacker, dir, *last ? last : ".", &record, 0);
}

int archive_unpack(struct archive_unpacking *unpacking, struct arena *arena, struct error *error)
{
    struct unpacker unpacker = {unpacking, arena, .piece = arena_alloc(arena, 1, PIECE_BYTES),
                                .error = error};

    buffer_printf(&unpacker.path, "%s", unpacking->path);
    int result = put_top(&unpacker);
    buffer_free(&unpacker.path);
    return result;
}
