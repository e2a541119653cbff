#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/archive.h"
#include "lib/io.h"
#include "lib/path.h"

#define PIECE_BYTES (256 * KIB)
#define MAX_NAMED_OMISSIONS 20

struct node {
    const char *name;
    mode_t mode;
    struct node *children, *next;
};

struct packer {
    struct archive_packing *packing;
    struct arena arena;
    struct buffer path; /* of the entry in hand, for messages */
    struct buffer record;
    char *piece;
    size_t omissions;
    int first_omission;
    int broken; /* why the stream cannot go on, as `error` tells */
    struct error *error;
};

void archive_append(struct buffer *out, enum archive_record type, unsigned mode, const void *data,
                    size_t length)
{
    const uint8_t header[ARCHIVE_HEADER_BYTES] = {
        (uint8_t)type,           (uint8_t)(mode >> 8),   (uint8_t)mode,   (uint8_t)(length >> 24),
        (uint8_t)(length >> 16), (uint8_t)(length >> 8), (uint8_t)length,
    };

    buffer_append(out, header, sizeof(header));
    buffer_append(out, data, length);
}

const char *archive_name(struct arena *arena, const char *path)
{
    size_t length = strlen(path);

    while (length > 0 && path[length - 1] == '/')
        length--;
    const char *name = path_name(arena_copy(arena, path, length));
    return !*name || strcmp(name, "..") == 0 ? "." : name;
}

static void send_bytes(struct packer *packer, const void *data, size_t length)
{
    if (!packer->broken)
        packer->broken =
            packer->packing->write(packer->packing->owner, data, length, packer->error);
}

static void send_record(struct packer *packer, enum archive_record type, mode_t mode,
                        const void *data, size_t length)
{
    if (packer->packing->bare) {
        if (type == ARCHIVE_BYTES)
            send_bytes(packer, data, length);
        return;
    }
    buffer_truncate(&packer->record, 0);
    archive_append(&packer->record, type, mode & ARCHIVE_MODE_BITS, data, length);
    send_bytes(packer, packer->record.data, packer->record.length);
}

static int refuse(const struct packer *packer, int code, const char *why, struct error *error)
{
    if (why)
        return error_set(error, code, "cannot read %.800s: %s", packer->path.data, why);
    return error_system(error, code, "cannot read %s", packer->path.data);
}

static int refuse_kind(const struct packer *packer, mode_t mode, struct error *error)
{
    return refuse(packer, EINVAL,
                  S_ISFIFO(mode)   ? "it is a FIFO, not a file"
                  : S_ISSOCK(mode) ? "it is a socket, not a file"
                  : S_ISDIR(mode)  ? "it has been replaced by a folder"
                                   : "it is a device, not a file",
                  error);
}

static void omit(struct packer *packer, int result, const struct error *error)
{
    packer->first_omission = packer->first_omission ?: result;
    if (packer->omissions++ < MAX_NAMED_OMISSIONS)
        log_line("%s", error->message);
}

/* Returns the length of the path to go back to. */
static size_t enter(struct packer *packer, const char *name)
{
    size_t length = packer->path.length;

    buffer_printf(&packer->path, "%s%s", packer->path.data[length - 1] == '/' ? "" : "/", name);
    return length;
}

static int open_entry(int dir, const char *name, int flags)
{
    /* O_NONBLOCK: a FIFO may have taken the file's place since it was looked at. */
    return checked(openat(dir, name,
                          flags | O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC |
                              (dir == AT_FDCWD ? 0 : O_NOFOLLOW)));
}

/* All names are listed before any byte is sent, as the copy may be made inside this very folder. */
static int list(struct packer *packer, int dir, const char *name, struct node *folder, int depth,
                struct error *error)
{
    CLEANUP_DIR DIR *listing = io_list_folder(open_entry(dir, name, O_DIRECTORY));
    const struct dirent *entry;
    struct node **last = &folder->children;
    struct stat status;

    if (depth == ARCHIVE_MAX_DEPTH)
        return refuse(packer, ELOOP, "it lies deeper than the limit of 256 folders", error);
    if (!listing)
        return refuse(packer, errno, NULL, error);
    while ((entry = io_next_entry(listing))) {
        struct node *node = arena_alloc(&packer->arena, 1, sizeof(*node));
        size_t length = enter(packer, entry->d_name);
        int result = checked(fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW));

        node->name = arena_string(&packer->arena, entry->d_name);
        node->mode = result == 0 ? status.st_mode : 0;
        if (result < 0)
            refuse(packer, result, NULL, error);
        else if (S_ISDIR(node->mode))
            result = list(packer, dirfd(listing), node->name, node, depth + 1, error);
        if (result < 0) {
            omit(packer, result, error);
        } else {
            *last = node;
            last = &node->next;
        }
        buffer_truncate(&packer->path, length);
    }
    return errno ? refuse(packer, errno, NULL, error) : 0;
}

/* Only as much as it had when it was opened, so that a file that keeps growing has an end. */
static int send_contents(struct packer *packer, int file, const struct stat *before,
                         struct error *error)
{
    off_t left = before->st_size;
    ssize_t got = 1;
    struct stat after;

    for (; left > 0 && got > 0 && !packer->broken; left -= got) {
        got = TEMP_FAILURE_RETRY(read(file, packer->piece, (size_t)MIN(left, PIECE_BYTES)));
        if (got < 0)
            return refuse(packer, errno, NULL, error);
        send_record(packer, ARCHIVE_BYTES, 0, packer->piece, (size_t)got);
    }
    bool has_more = read(file, packer->piece, 1) > 0;
    if (fstat(file, &after) < 0)
        return refuse(packer, errno, NULL, error);
    if (left == 0 && after.st_size > before->st_size)
        return 0;
    if (after.st_size != before->st_size || time_compare(after.st_mtim, before->st_mtim) != 0)
        return refuse(packer, ESTALE, "it was changed while it was being copied", error);
    if (left > 0 || has_more)
        return refuse(packer, EINVAL, "its size is not that of its contents, as in /proc", error);
    return 0;
}

static int send_file(struct packer *packer, int dir, const char *name, const struct node *node,
                     struct error *error)
{
    CLEANUP_CLOSE int file = open_entry(dir, name, 0);
    struct stat status;

    if (file < 0 || fstat(file, &status) < 0)
        return refuse(packer, file < 0 ? file : errno, NULL, error);
    if (!S_ISREG(status.st_mode))
        return refuse_kind(packer, status.st_mode, error);
    send_record(packer, ARCHIVE_FILE, status.st_mode, node->name, strlen(node->name));
    int result = send_contents(packer, file, &status, error);
    send_record(packer, result < 0 ? ARCHIVE_DISCARD : ARCHIVE_END, 0, "", 0);
    return result;
}

static int send_link(struct packer *packer, int dir, const char *name, struct error *error)
{
    char *target = stpcpy(packer->piece, name) + 1;
    ssize_t length = readlinkat(dir, name, target, PATH_MAX);

    if (length < 0)
        return refuse(packer, errno, NULL, error);
    send_record(packer, ARCHIVE_LINK, 0, packer->piece, (size_t)(target + length - packer->piece));
    return 0;
}

static int send_node(struct packer *packer, int dir, const char *name, const struct node *node,
                     struct error *error)
{
    if (S_ISREG(node->mode))
        return send_file(packer, dir, name, node, error);
    if (S_ISLNK(node->mode))
        return send_link(packer, dir, name, error);
    if (!S_ISDIR(node->mode))
        return refuse_kind(packer, node->mode, error);

    CLEANUP_CLOSE int folder = open_entry(dir, name, O_DIRECTORY);
    if (folder < 0)
        return refuse(packer, folder, NULL, error);
    send_record(packer, ARCHIVE_FOLDER, node->mode, node->name, strlen(node->name));
    for (const struct node *child = node->children; child && !packer->broken; child = child->next) {
        size_t length = enter(packer, child->name);
        int result = send_node(packer, folder, child->name, child, error);

        if (result < 0 && !packer->broken)
            omit(packer, result, error);
        buffer_truncate(&packer->path, length);
    }
    send_record(packer, ARCHIVE_END, 0, "", 0);
    return 0;
}

static int send_all(struct packer *packer, struct error *error)
{
    const char *path = packer->packing->path;
    struct node top = {.name = archive_name(&packer->arena, path)};
    struct stat status;

    if (stat(path, &status) < 0)
        return refuse(packer, errno, NULL, error);
    top.mode = status.st_mode;
    if (S_ISDIR(top.mode) && packer->packing->bare)
        return refuse(packer, EISDIR, NULL, error);
    int result = S_ISDIR(top.mode) ? list(packer, AT_FDCWD, path, &top, 0, error) : 0;
    if (result < 0)
        return result;
    if (!packer->packing->bare)
        send_bytes(packer, ARCHIVE_MAGIC, strlen(ARCHIVE_MAGIC));
    return send_node(packer, AT_FDCWD, path, &top, error);
}

int archive_pack(struct archive_packing *packing, struct error *error)
{
    struct packer packer = {.packing = packing, .error = error};
    struct error unread;

    packer.piece = arena_alloc(&packer.arena, 1, PIECE_BYTES);
    buffer_printf(&packer.path, "%s", packing->path);
    int result = send_all(&packer, &unread);
    packing->finished = result == 0 && !packer.broken;
    if (packer.broken)
        result = packer.broken;
    else if (result < 0)
        *error = unread;
    else if (packer.omissions > 0)
        result =
            error_set(error, packer.first_omission, "the copy lacks %zu %s of %s", packer.omissions,
                      packer.omissions == 1 ? "entry" : "entries", packing->path);
    arena_free(&packer.arena);
    buffer_free(&packer.path);
    buffer_free(&packer.record);
    return result;
}
