#include "executor/observer/terrain.h"

#include "executor/observer/diagnosis/procfs.h"

void terrain_survey(struct terrain *terrain, pid_t pid)
{
    CLEANUP_BUFFER struct buffer table = {0};
    struct mount_line mount;

    if (terrain->known || proc_read_whole(pid, "mountinfo", &table) < 0)
        return;
    terrain->known = true;
    for (char *cursor = table.data; mountinfo_next(&cursor, &mount);) {
        enum filesystem_class class = mount_class(&mount);

        if (mount.writable)
            terrain->writable = MAX(terrain->writable, class);
        if (class == FILESYSTEM_REMOTE && terrain->remote_count++ < REMOTE_MOUNTS_MAX)
            terrain->remote_ids[terrain->remote_count - 1] = mount.id;
    }
}

bool terrain_is_local(const struct terrain *terrain, int64_t mount_id)
{
    if (!terrain->known || terrain->remote_count > REMOTE_MOUNTS_MAX)
        return false;
    for (size_t i = 0; i < terrain->remote_count; i++)
        if (terrain->remote_ids[i] == mount_id)
            return false;
    return true;
}
