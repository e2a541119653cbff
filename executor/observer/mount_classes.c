#include "executor/observer/mount_classes.h"

#include "executor/observer/diagnosis/procfs.h"

void mount_classes_read(struct mount_classes *mounts, pid_t pid)
{
    CLEANUP_BUFFER struct buffer table = {0};
    struct mount_line mount;

    if (mounts->known || proc_read_whole(pid, "mountinfo", &table) < 0)
        return;
    mounts->known = true;
    for (char *cursor = table.data; mountinfo_next(&cursor, &mount);) {
        enum filesystem_class class = mount_class(&mount);

        if (mount.writable)
            mounts->writable = MAX(mounts->writable, class);
        if (class == FILESYSTEM_REMOTE && mounts->remote_count++ < REMOTE_MOUNTS_MAX)
            mounts->remote_ids[mounts->remote_count - 1] = mount.id;
    }
}

bool mount_classes_is_local(const struct mount_classes *mounts, int64_t mount_id)
{
    if (!mounts->known || mounts->remote_count > REMOTE_MOUNTS_MAX)
        return false;
    for (size_t i = 0; i < mounts->remote_count; i++)
        if (mounts->remote_ids[i] == mount_id)
            return false;
    return true;
}
