#include "executor/workspace/vetfs_request.h"

#include <string.h>

#include "executor/launcher/credentials.h"

/* A folder is only a path to us, so the kernel need not ask about one again. */
#define FOLDER_VALID_SECONDS 3600

void *request_pointer(uint64_t id)
{
    return (void *)(uintptr_t)id; // NOLINT(performance-no-int-to-ptr)
}

int request_answer(struct vetfs_request *request, const void *data, size_t length)
{
    buffer_append(&request->answer, data, length);
    return 0;
}

int request_locate(struct vetfs_request *request, const char *name)
{
    return request->node ? vetfs_locate(request->node, name, &request->spot) : -EACCES;
}

int request_classify(struct vetfs_request *request, const char *name)
{
    int result = request_locate(request, name);

    if (result == 0)
        control_classify(&request->spot.control);
    return result;
}

struct fuse_attr request_attributes(const struct vetfs_node *node)
{
    const struct stat *status = &node->status;
    const struct vetfs_handle *newest = LIST_FIRST(&node->handles);

    return (struct fuse_attr){
        .ino = status->st_ino,
        .size = newest && newest->is_copy ? newest->copy_bytes : (size_t)status->st_size,
        .blocks = status->st_blocks,
        .atime = status->st_atim.tv_sec,
        .mtime = status->st_mtim.tv_sec,
        .ctime = status->st_ctim.tv_sec,
        .atimensec = (uint32_t)status->st_atim.tv_nsec,
        .mtimensec = (uint32_t)status->st_mtim.tv_nsec,
        .ctimensec = (uint32_t)status->st_ctim.tv_nsec,
        .mode = status->st_mode,
        .nlink = (uint32_t)status->st_nlink,
        /* The kernel lets nobody change a FUSE file whose ids our user namespace does not map. */
        .uid = credentials_are_rootless() && !S_ISDIR(status->st_mode) ? getuid() : status->st_uid,
        .gid = credentials_are_rootless() ? getgid() : status->st_gid,
    };
}

/* In refs and logs/refs, git puts a file where a folder was: for `a`, once `a/b` has gone. */
static bool is_below_refs(const struct vetfs_node *node)
{
    while ((node = node->parent))
        if (strcmp(node->name, "refs") == 0)
            return true;
    return false;
}

struct vetfs_node *request_answer_entry(struct vetfs_request *request, int server,
                                        const struct stat *status)
{
    struct vetfs_node *node = vetfs_node_get(request->node, server, request->name, status);
    bool lasts = !request->node || (S_ISDIR(status->st_mode) && !is_below_refs(node));
    const struct fuse_entry_out out = {
        .nodeid = (uintptr_t)node,
        .entry_valid = lasts ? FOLDER_VALID_SECONDS : 0,
        .attr = request_attributes(node),
    };

    request_answer(request, &out, sizeof(out));
    return node;
}

int request_answer_found(struct vetfs_request *request, int result)
{
    struct stat status;

    if (result == 0)
        result = vetfs_stat(&request->spot, &status);
    if (result == 0)
        request_answer_entry(request, request->node->server, &status);
    return result;
}
