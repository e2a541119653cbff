/* The requests about open files and folders. */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>

#include "executor/workspace/vetfs_request.h"

static int answer_opened(struct vetfs_request *request, struct vetfs_node *node,
                         struct vetfs_handle *handle)
{
    const struct fuse_open_out out = {.fh = (uintptr_t)handle,
                                      .open_flags = handle->is_private ? FOPEN_DIRECT_IO
                                                    : handle->dirty    ? 0
                                                                       : FOPEN_NOFLUSH};

    node->references++;
    LIST_INSERT_HEAD(&node->handles, handle, link);
    return request_answer(request, &out, sizeof(out));
}

int serve_open(struct vetfs_request *request)
{
    const struct fuse_open_in *in = request->body;
    struct vetfs_handle *handle = NULL;
    struct stat status;

    int result = request_classify(request, NULL);
    if (result == 0)
        result =
            vetfs_open(&request->spot, (int)in->flags & ~(O_CREAT | O_EXCL), 0, &status, &handle);
    if (!handle)
        return result == -ENOENT ? -ESTALE : result;
    /* The host has replaced it since the lookup. With no reader of the old one, nobody minds. */
    if (!vetfs_is_same(request->node, &status) && !LIST_EMPTY(&request->node->handles)) {
        vetfs_close(handle);
        return -ESTALE;
    }
    request->node->status = status;
    return answer_opened(request, request->node, handle);
}

int serve_create(struct vetfs_request *request)
{
    const struct fuse_create_in *in = request->body;
    struct vetfs_handle *handle = NULL;
    struct stat status;

    int result = request_classify(request, request->name);
    if (result == 0)
        result = vetfs_open(&request->spot, (int)in->flags | O_CREAT, in->mode, &status, &handle);
    return !handle ? result
                   : answer_opened(request,
                                   request_answer_entry(request, request->node->server, &status),
                                   handle);
}

int serve_opendir(struct vetfs_request *request)
{
    struct vetfs_handle *handle = NULL;

    int result = request_locate(request, NULL);
    if (result == 0)
        result = vetfs_open_folder(&request->spot, &handle);
    return !handle ? result : answer_opened(request, request->node, handle);
}

/* Every request about an open file starts with its handle. */
static struct vetfs_handle *handle_of(const struct vetfs_request *request)
{
    return request_pointer(*(const uint64_t *)request->body);
}

int serve_read(struct vetfs_request *request)
{
    const struct fuse_read_in *in = request->body;
    ssize_t got = pread(handle_of(request)->fd, buffer_reserve(&request->answer, in->size),
                        in->size, (off_t)in->offset);

    if (got < 0)
        return -errno;
    buffer_commit(&request->answer, got);
    return 0;
}

int serve_readdir(struct vetfs_request *request)
{
    const struct fuse_read_in *in = request->body;
    char *entries = arena_alloc(request->spot.control.arena, in->size, 1);
    int fd = handle_of(request)->fd;
    ssize_t got =
        lseek(fd, (off_t)in->offset, SEEK_SET) < 0 ? -1 : getdents64(fd, entries, in->size);

    for (const char *at = entries; got > 0 && at < entries + got;) {
        const struct dirent64 *entry = (const void *)at;
        const struct fuse_dirent out = {entry->d_ino, entry->d_off, (uint32_t)strlen(entry->d_name),
                                        entry->d_type};

        if (request->answer.length + FUSE_DIRENT_SIZE(&out) > in->size)
            break;
        request_answer(request, &out, FUSE_NAME_OFFSET);
        request_answer(request, entry->d_name, out.namelen);
        request_answer(request, (char[8]){0},
                       FUSE_DIRENT_SIZE(&out) - FUSE_NAME_OFFSET - out.namelen);
        at += entry->d_reclen;
    }
    return got < 0 ? -errno : 0;
}

int serve_write(struct vetfs_request *request)
{
    const struct fuse_write_in *in = request->body;
    struct vetfs_handle *handle = handle_of(request);
    int result = handle->is_copy ? request_classify(request, NULL) : 0;
    ssize_t written = in->size;

    if (!handle->is_copy)
        result =
            (written = pwrite(handle->fd, in + 1, in->size, (off_t)in->offset)) < 0 ? -errno : 0;
    else if (result == 0)
        result =
            vetfs_write_copy(&request->spot, handle,
                             (struct bytes){(const char *)(in + 1), in->size}, (off_t)in->offset);
    if (result < 0)
        return result;
    if (!control_is_in_git_folder(
            &(struct control){request->spot.control.guard, .server = request->node->server}))
        request->spot.control.guard->shared->activity.job_wrote = true;
    request->node->status.st_size = MAX(request->node->status.st_size, (off_t)in->offset + written);
    return request_answer(request, &(struct fuse_write_out){.size = (uint32_t)written},
                          sizeof(struct fuse_write_out));
}

int serve_flush(struct vetfs_request *request)
{
    if (!handle_of(request)->dirty || !request->node->attached)
        return 0;
    int result = request_classify(request, NULL);
    return result < 0 ? result
                      : vetfs_commit_copy(&request->spot, request->node, handle_of(request));
}

int serve_fsync(struct vetfs_request *request)
{
    return checked(fsync(handle_of(request)->fd));
}

int serve_release(struct vetfs_request *request)
{
    LIST_REMOVE(handle_of(request), link);
    vetfs_close(handle_of(request));
    vetfs_node_put(request->node, 1);
    return 0;
}
