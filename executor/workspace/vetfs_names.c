/* The requests that make, move and remove names. */
#include <fcntl.h>
#include <string.h>

#include "executor/workspace/vetfs_request.h"

static int answer_made(struct vetfs_request *request, int result)
{
    if (result == 0 && !control_is_in_git_folder(&request->spot.control))
        request->spot.control.guard->shared->activity.job_wrote = true;
    return request_answer_found(request, result);
}

int serve_mkdir(struct vetfs_request *request)
{
    const struct fuse_mkdir_in *in = request->body;
    const struct control *control = &request->spot.control;
    int result = request_classify(request, request->name);

    if (result == 0 && control->kind >= CONTROL_FIXED)
        result = control_vet_creation(control);
    if (result == 0)
        result = checked(mkdirat(request->spot.dir, request->name, in->mode & ALLPERMS));
    return answer_made(request, result);
}

int serve_mknod(struct vetfs_request *request)
{
    const struct fuse_mknod_in *in = request->body;
    int result = request_classify(request, request->name);

    if (result == 0 && request->spot.control.kind != CONTROL_NONE)
        result = control_refuse(&request->spot.control);
    if (result == 0)
        result = checked(mknodat(request->spot.dir, request->name, in->mode & ~S_ISUID, 0));
    return answer_made(request, result);
}

int serve_symlink(struct vetfs_request *request)
{
    const char *target = request->name + strlen(request->name) + 1;
    int result = request_classify(request, request->name);

    if (result == 0)
        result = control_vet_link(&request->spot.control, target);
    if (result == 0)
        result = checked(symlinkat(target, request->spot.dir, request->name));
    return answer_made(request, result);
}

static int classify_other(const struct vetfs_request *request, uint64_t id, const char *name,
                          struct vetfs_spot *other)
{
    *other = (struct vetfs_spot){-1, .control = {request->spot.control.guard,
                                                 request->spot.control.arena,
                                                 .pid = request->header.pid}};
    int result = id == FUSE_ROOT_ID ? -EACCES : vetfs_locate(request_pointer(id), name, other);
    if (result == 0)
        control_classify(&other->control);
    return result;
}

/* A second name for a control would have no rules. Git falls back to copying or renaming. */
int serve_link(struct vetfs_request *request)
{
    const struct fuse_link_in *in = request->body;
    CLEANUP_SPOT struct vetfs_spot from;

    int result = classify_other(request, in->oldnodeid, NULL, &from);
    if (result == 0)
        result = request_classify(request, request->name);
    if (result < 0)
        return result;
    if (from.control.kind != CONTROL_NONE || request->spot.control.kind != CONTROL_NONE ||
        !S_ISREG(((const struct vetfs_node *)request_pointer(in->oldnodeid))->status.st_mode))
        return -EPERM;
    return answer_made(request,
                       checked(linkat(from.dir, from.name, request->spot.dir, request->name, 0)));
}

int serve_remove(struct vetfs_request *request)
{
    const struct control *control = &request->spot.control;
    int result = request_classify(request, request->name);

    if (result == 0 && request->header.opcode == FUSE_UNLINK)
        result = vetfs_unlink(&request->spot);
    else if (result == 0 && (control->kind == CONTROL_FIXED || control->kind == CONTROL_HOOK))
        result = control_refuse(control);
    else if (result == 0)
        result = checked(unlinkat(request->spot.dir, request->name, AT_REMOVEDIR));
    if (result == 0)
        vetfs_node_detach(request->node, request->name);
    return result;
}

int serve_rename(struct vetfs_request *request)
{
    const struct fuse_rename2_in *in = request->body; /* the older form ends before `flags` */
    const char *new_name = request->name + strlen(request->name) + 1;
    CLEANUP_SPOT struct vetfs_spot to;

    int result = classify_other(request, in->newdir, new_name, &to);
    if (result == 0)
        result = request_classify(request, request->name);
    if (result == 0)
        result = vetfs_rename(&request->spot, &to,
                              request->header.opcode == FUSE_RENAME2 ? in->flags : 0);
    if (result < 0)
        return result;
    struct vetfs_node *node = vetfs_node_detach(request->node, request->name);
    vetfs_node_detach(request_pointer(in->newdir), new_name);
    if (node) {
        vetfs_node_attach(node, request_pointer(in->newdir), new_name);
        vetfs_stat(&to, &node->status);
    }
    return 0;
}
