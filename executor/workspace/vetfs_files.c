#include "executor/workspace/vetfs_files.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "executor/workspace/git_excludes.h"
#include "executor/workspace/git_vet.h"
#include "executor/workspace/guard_files.h"
#include "executor/workspace/index_mask.h"
#include "lib/alloc.h"
#include "lib/io.h"
#include "lib/path.h"

/* A guard is outside every job's limit on memory. */
#define MAX_COPIED_BYTES GIB
/* Past this, a copy is vetted only when it is closed: each write would read it all again. */
#define MAX_EARLY_VET_BYTES (64 * KIB)
#define PASSED_FLAGS (O_ACCMODE | O_APPEND | O_CREAT | O_EXCL | O_TRUNC | O_SYNC | O_DSYNC)

static size_t copied_bytes, open_handles;

/* Jobs must leave the guard descriptors to sweep with. */
static size_t max_handles(const struct control *control)
{
    return control->guard->open_files / 2;
}

static size_t max_bytes(const struct control *control)
{
    return control->kind == CONTROL_INDEX ? INDEX_MAX_BYTES : GUARD_MAX_FILE_BYTES;
}

/* A missing file reads as empty. One that cannot be compared cannot be changed. */
static int read_control(const struct vetfs_spot *spot, struct bytes *text)
{
    const struct control *control = &spot->control;
    int result = guard_read(control->arena, spot->dir, spot->name, max_bytes(control), text);

    return result == 0 || result == -ENOENT ? 0 : control_refuse(control);
}

static void note_write(const struct vetfs_spot *spot)
{
    if (!control_is_in_git_folder(&spot->control))
        spot->control.guard->shared->activity.job_wrote = true;
}

static struct vetfs_handle *new_handle(int fd, int flags)
{
    struct vetfs_handle *handle = xcalloc(1, sizeof(*handle));

    open_handles++;
    *handle = (struct vetfs_handle){.fd = fd, .appends = flags & O_APPEND};
    return handle;
}

void vetfs_close(struct vetfs_handle *handle)
{
    copied_bytes -= handle->copy_bytes;
    open_handles--;
    close(handle->fd);
    free(handle);
}

int vetfs_resize_copy(struct vetfs_handle *handle, off_t length)
{
    if (length > INDEX_MAX_BYTES || copied_bytes - handle->copy_bytes + length > MAX_COPIED_BYTES)
        return -EFBIG;
    if (ftruncate(handle->fd, length) < 0)
        return -errno;
    copied_bytes += length - handle->copy_bytes;
    handle->copy_bytes = length;
    return 0;
}

static int open_copy(struct bytes text, int flags, struct vetfs_handle **opened)
{
    int fd = memfd_create("sandglass-copy", MFD_CLOEXEC);

    if (fd < 0)
        return -errno;
    struct vetfs_handle *handle = new_handle(fd, flags);
    handle->is_copy = true;
    handle->is_private = (flags & O_ACCMODE) != O_RDONLY;
    handle->dirty = flags & O_TRUNC;
    text.length = handle->dirty ? 0 : text.length;
    int result = vetfs_resize_copy(handle, (off_t)text.length);
    if (result == 0)
        result = io_write_all(fd, text.data, text.length);
    if (result < 0)
        vetfs_close(handle);
    else
        *opened = handle;
    return result;
}

static int open_host_file(const struct vetfs_spot *spot, int flags, mode_t mode,
                          struct stat *status)
{
    CLEANUP_CLOSE int fd =
        openat(spot->dir, spot->name, (flags & PASSED_FLAGS) | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
               mode & ACCESSPERMS);

    if (fd < 0 || fstat(fd, status) < 0)
        return -errno;
    return S_ISREG(status->st_mode) ? fd_take(&fd) : -ESTALE;
}

/* `git submodule update` copies the user's template, and would give up at a hook in it. */
static bool is_template_hook(const struct control *control, int flags)
{
    const char *root = control->guard->order.served.items[control->server];

    return control->kind == CONTROL_HOOK && (flags & O_EXCL) &&
           path_within(control->path, path_join(control->arena, root, "modules"));
}

static int open_nowhere(const struct control *control, struct stat *status,
                        struct vetfs_handle **opened)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    if (null < 0)
        return -errno;
    refusals_add(&control->guard->shared->refusals, REFUSAL_UNKNOWN, control->path, control->unit,
                 "it was left out, as %s", control_reason(control->kind));
    *status = (struct stat){.st_mode = S_IFREG | 0700, .st_nlink = 1, .st_uid = getuid()};
    *opened = new_handle(null, 0);
    return 0;
}

static int open_control_to_write(const struct vetfs_spot *spot, int flags, mode_t mode,
                                 struct stat *status, struct vetfs_handle **opened)
{
    const struct control *control = &spot->control;
    bool is_new = (flags & O_CREAT) && !guard_exists(spot->dir, spot->name);
    struct bytes text;

    if (is_new && is_template_hook(control, flags))
        return open_nowhere(control, status, opened);
    int result = is_new ? control_vet_creation(control) : 0;
    if (result < 0)
        return result;
    /* Only to learn whether the caller may. */
    CLEANUP_CLOSE int fd =
        open_host_file(spot, is_new ? O_RDONLY | O_CREAT : O_RDONLY, mode, status);
    if (fd < 0)
        return fd;
    if (!is_new && faccessat(spot->dir, spot->name, W_OK, 0) < 0)
        return -errno;
    result = read_control(spot, &text);
    if (result < 0)
        return result;
    control_view(control, &text);
    return open_copy(text, flags, opened);
}

static int open_excludes(const struct vetfs_spot *spot, const char *more, struct stat *status,
                         struct vetfs_handle **opened)
{
    struct bytes text;

    int result = read_control(spot, &text);
    if (result < 0 || (result = vetfs_stat(spot, status)) < 0)
        return result;
    text.data = arena_printf(spot->control.arena, "%s%s", text.data, more);
    result = open_copy((struct bytes){text.data, strlen(text.data)}, O_RDONLY, opened);
    if (result == 0)
        (*opened)->is_private = true;
    return result;
}

int vetfs_open(const struct vetfs_spot *spot, int flags, mode_t mode, struct stat *status,
               struct vetfs_handle **opened)
{
    const struct control *control = &spot->control;
    bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & (O_CREAT | O_TRUNC));
    struct bytes text;

    if (open_handles >= max_handles(control))
        return -EMFILE;
    if (guard_order_holder(&control->guard->order.hidden, control->path))
        return -EACCES;
    if (writes && control->kind != CONTROL_NONE)
        return open_control_to_write(spot, flags, mode, status, opened);
    CLEANUP_CLOSE int fd = open_host_file(spot, flags, mode, status);
    const char *excludes = writes || (fd < 0 && fd != -ENOENT) ? NULL : git_excludes_of(control);
    if (excludes)
        return open_excludes(spot, excludes, status, opened);
    if (fd == -ENOENT && !writes && (text.data = control_invent(control))) {
        vetfs_stat(spot, status);
        return open_copy((struct bytes){text.data, strlen(text.data)}, flags, opened);
    }
    if (fd < 0)
        return fd;
    if (writes)
        note_write(spot);
    if ((control->kind == CONTROL_INDEX || control->kind == CONTROL_TODO) &&
        guard_read_fd(control->arena, fd, max_bytes(control), &text) == 0 &&
        control_view(control, &text))
        return open_copy(text, flags, opened);
    *opened = new_handle(fd_take(&fd), flags);
    return 0;
}

int vetfs_open_folder(const struct vetfs_spot *spot, struct vetfs_handle **opened)
{
    if (open_handles >= max_handles(&spot->control))
        return -EMFILE;
    int fd = openat(spot->dir, spot->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    *opened = new_handle(fd, 0);
    return 0;
}

int vetfs_write_copy(const struct vetfs_spot *spot, struct vetfs_handle *handle, struct bytes data,
                     off_t offset)
{
    const struct control *control = &spot->control;
    size_t length = handle->copy_bytes;
    struct bytes before, so_far;

    offset = handle->appends ? (off_t)length : offset;
    if (offset + data.length > max_bytes(control))
        return -EFBIG;
    int result = vetfs_resize_copy(handle, (off_t)MAX(length, offset + data.length));
    if (result < 0)
        return result;
    if (pwrite(handle->fd, data.data, data.length, offset) != (ssize_t)data.length)
        return -ENOSPC;
    handle->dirty = true;
    if (guard_read_fd(control->arena, handle->fd, MAX_EARLY_VET_BYTES, &so_far) < 0)
        return 0;
    result = read_control(spot, &before);
    return result < 0 ? result : control_vet_start(control, before, so_far);
}

/* No harmless setting shapes a sandbox. The host may have written the file just after us. */
static void spare_renewal(const struct vetfs_spot *spot, const struct stat *was,
                          struct bytes written)
{
    struct bytes text;
    struct stat is;

    if (vetfs_stat(spot, &is) == 0 && read_control(spot, &text) == 0 && bytes_same(text, written))
        host_note_rewrite(&spot->control.guard->shared->rewrites, was, &is);
}

static int replace(const struct vetfs_spot *spot, struct bytes after, const struct stat *like)
{
    struct bytes before;
    struct stat was;

    bool exists = fstatat(spot->dir, spot->name, &was, AT_SYMLINK_NOFOLLOW) == 0;
    int result = read_control(spot, &before);
    if (result == 0 && !exists)
        result = control_vet_creation(&spot->control);
    if (result == 0)
        result = control_vet(&spot->control, before, &after);
    /* An index's own time says which of its entries git trusts. */
    if (result < 0 || (exists && spot->control.kind != CONTROL_INDEX && bytes_same(before, after)))
        return result;
    result = guard_install(spot->dir, spot->name, after, like);
    if (result == 0 && exists && spot->control.kind == CONTROL_CONFIG)
        spare_renewal(spot, &was, after);
    return result;
}

int vetfs_commit_copy(const struct vetfs_spot *spot, struct vetfs_node *node,
                      struct vetfs_handle *handle)
{
    struct stat like = node->status;
    struct bytes text;

    like.st_atim.tv_nsec = like.st_mtim.tv_nsec = UTIME_NOW;
    int result = guard_read_fd(spot->control.arena, handle->fd, max_bytes(&spot->control), &text);
    if (result == 0)
        result = replace(spot, text, &like);
    if (result < 0)
        return result;
    handle->dirty = false;
    return vetfs_stat(spot, &node->status);
}

static int vet_removal(const struct vetfs_spot *spot)
{
    struct bytes before = {"", 0};
    int result = spot->control.kind >= CONTROL_CONFIG ? read_control(spot, &before) : 0;

    return result < 0 ? result : control_vet_removal(&spot->control, before);
}

int vetfs_unlink(const struct vetfs_spot *spot)
{
    const struct control *control = &spot->control;

    /* At each `npm install`, husky removes a helper of its hooks and writes it again as it was. */
    if (control->kind == CONTROL_HOOK && !git_vet_is_hook_name(spot->name)) {
        refusals_add(&control->guard->shared->refusals, REFUSAL_UNKNOWN, control->path,
                     control->unit, "it was not removed, as git's hooks may need it");
        return 0;
    }
    int result = vet_removal(spot);
    return result < 0 ? result : checked(unlinkat(spot->dir, spot->name, 0));
}

int vetfs_rename(const struct vetfs_spot *from, const struct vetfs_spot *to, unsigned flags)
{
    struct stat status;
    struct bytes text;

    if (flags & ~RENAME_NOREPLACE)
        return -EINVAL;
    if (fstatat(from->dir, from->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    /* What is in a folder must not escape the rules for its place. `mv` copies it instead. */
    if (S_ISDIR(status.st_mode) &&
        (control_is_in_git_folder(&to->control) || from->control.kind != CONTROL_NONE ||
         to->control.kind != CONTROL_NONE))
        return -EXDEV;
    int result = vet_removal(from);
    if (result < 0)
        return result;
    note_write(to);
    if (to->control.kind == CONTROL_NONE && S_ISLNK(status.st_mode)) {
        char target[PATH_MAX] = "";

        if (readlinkat(from->dir, from->name, target, sizeof(target) - 1) < 0)
            return -errno;
        result = control_vet_link(&to->control, target);
    }
    if (to->control.kind == CONTROL_NONE)
        return result < 0 ? result
                          : checked(renameat2(from->dir, from->name, to->dir, to->name, flags));
    if (guard_read(to->control.arena, from->dir, from->name, max_bytes(&to->control), &text) < 0)
        return control_refuse(&to->control);
    result = replace(to, text, &status);
    return result < 0 ? result : checked(unlinkat(from->dir, from->name, 0));
}
