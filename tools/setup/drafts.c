#include "tools/setup/drafts.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

#include "lib/io.h"
#include "lib/path.h"
#include "lib/units.h"

#define MAX_FILE_BYTES (4 * MIB)

/* Unlike realpath(), this follows a link to a file that is not there yet. */
static const char *follow_links(struct arena *arena, const char *path)
{
    char link[PATH_MAX];
    ssize_t length;

    for (int i = 0; i < MAXSYMLINKS && (length = readlink(path, link, sizeof(link))) > 0; i++)
        path = path_from(arena, path_parent(arena, path), arena_copy(arena, link, (size_t)length));
    return path;
}

static int read_file(const char *path, struct stat *status, struct buffer *text,
                     struct error *error)
{
    *status = (struct stat){0};
    if (stat(path, status) < 0)
        return errno == ENOENT ? 0 : error_system(error, errno, "cannot read %s", path);
    if (!S_ISREG(status->st_mode))
        return error_set(error, EINVAL, "%s is not a regular file", path);
    int result = io_read_file(AT_FDCWD, path, MAX_FILE_BYTES, text);

    if (result == -EFBIG)
        return error_set(error, EFBIG, "%s is too large: the limit is %s", path,
                         units_size(MAX_FILE_BYTES).text);
    return result < 0 ? error_system(error, result, "cannot read %s", path) : 0;
}

int drafts_get(struct drafts *drafts, const char *path, struct draft **file, struct error *error)
{
    struct draft **place = &drafts->first;

    while (*place && strcmp((*place)->path, path) != 0)
        place = &(*place)->next;
    if ((*file = *place))
        return 0;
    struct draft *new = *file = *place = arena_alloc(&drafts->arena, 1, sizeof(*new));

    new->path = arena_string(&drafts->arena, path);
    new->target = follow_links(&drafts->arena, new->path);
    int result = read_file(path, &new->status, &new->original, error);

    new->exists = new->status.st_mode;
    buffer_append(&new->document.text, buffer_string(&new->original), new->original.length);
    return result;
}

static bool same_text(const struct buffer *a, const struct buffer *b)
{
    return a->length == b->length && memcmp(buffer_string(a), buffer_string(b), a->length) == 0;
}

bool draft_has_changed(const struct draft *file)
{
    return file->exists != (file->status.st_mode != 0) ||
           !same_text(&file->original, &file->document.text);
}

/* Access lists and security labels are among them. */
static int copy_attributes(const char *from, int to)
{
    static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    ssize_t length = listxattr(from, names, sizeof(names));

    /* The folder may have given it one that the old file lacks. */
    fremovexattr(to, "system.posix_acl_access");
    for (const char *name = names; name < names + MAX(length, 0); name += strlen(name) + 1) {
        ssize_t size = getxattr(from, name, value, sizeof(value));

        /* The kernel sets some of security.* itself, and lets only root change them. */
        if ((size < 0 || fsetxattr(to, name, value, (size_t)size, 0) < 0) &&
            strncmp(name, "security.", strlen("security.")) != 0)
            return -errno;
    }
    return 0;
}

static int write_temporary(struct arena *arena, struct draft *file, const struct buffer *text,
                           struct error *error)
{
    const struct stat *old = &file->status;
    char *name = arena_printf(arena, "%s.sandglass-XXXXXX", file->target);
    CLEANUP_CLOSE int fd = mkostemp(name, O_CLOEXEC);

    if (fd < 0)
        return error_system(error, errno, "cannot make a file beside %s", file->target);
    file->temporary = name;
    if (old->st_mode && fchown(fd, old->st_uid, old->st_gid) < 0)
        return error_system(error, errno, "cannot keep the owner and group of %s", file->target);
    int result = io_write_all(fd, text->data, text->length);

    if (result == 0 && old->st_mode)
        result = copy_attributes(file->target, fd) ?: checked(fchmod(fd, old->st_mode & ALLPERMS));
    else if (result == 0 && strncmp(buffer_string(text), "#!", 2) == 0)
        result = checked(fchmod(fd, S_IRWXU));
    result = result ?: checked(fsync(fd));
    return result < 0 ? error_system(error, result, "cannot write %s", file->target) : 0;
}

static int prepare(struct arena *arena, struct draft *file, struct error *error)
{
    if (file->status.st_nlink > 1)
        return error_set(error, EMLINK,
                         "%s has another hard link, which would keep the old text: use a symlink",
                         file->target);
    if (file->status.st_mode && access(file->target, W_OK) < 0)
        return error_system(error, errno, "cannot write %s", file->target);
    return file->exists ? write_temporary(arena, file, &file->document.text, error) : 0;
}

/* With no temporary file, the file is removed. */
static int put_in_place(struct draft *file, struct error *error)
{
    if ((file->temporary ? rename(file->temporary, file->target) : unlink(file->target)) < 0)
        return error_system(error, errno, "cannot replace %s", file->target);
    file->temporary = NULL;
    return 0;
}

/* A host that is running may have saved its settings meanwhile. */
static int check_unchanged(const struct draft *file, struct error *error)
{
    CLEANUP_BUFFER struct buffer now = {0};
    struct stat status;
    int result = read_file(file->path, &status, &now, error);

    if (result == 0 &&
        (status.st_mode != file->status.st_mode || !same_text(&now, &file->original)))
        return error_set(error, EAGAIN, "%s has just been changed: try again", file->path);
    return result;
}

static void put_back(struct arena *arena, struct draft *file)
{
    struct error error;

    if ((file->status.st_mode && write_temporary(arena, file, &file->original, &error) < 0) ||
        put_in_place(file, &error) < 0)
        log_line("%s stays changed: %s", file->path, error.message);
}

/* Recurses, so that a failure puts back the files before it. */
static int replace_from(struct arena *arena, struct draft *file, struct error *error)
{
    while (file && !draft_has_changed(file))
        file = file->next;
    if (!file)
        return 0;
    int result = check_unchanged(file, error) ?: put_in_place(file, error);

    if (result == 0 && (result = replace_from(arena, file->next, error)) < 0)
        put_back(arena, file);
    return result;
}

int drafts_write(struct drafts *drafts, struct error *error)
{
    sigset_t all, old;
    int result = 0;

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &old);
    for (struct draft *file = drafts->first; file && result == 0; file = file->next)
        result = draft_has_changed(file) ? prepare(&drafts->arena, file, error) : 0;
    result = result ?: replace_from(&drafts->arena, drafts->first, error);
    for (struct draft *file = drafts->first; file; file = file->next) {
        if (file->temporary)
            unlink(file->temporary);
    }
    sigprocmask(SIG_SETMASK, &old, NULL);
    return result;
}

void drafts_free(struct drafts *drafts)
{
    for (struct draft *file = drafts->first; file; file = file->next) {
        buffer_free(&file->original);
        document_free(&file->document);
    }
    arena_free(&drafts->arena);
}
