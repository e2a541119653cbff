#include "executor/observer/diagnosis/mounts.h"

#include <stdio.h>
#include <string.h>

#include "lib/path.h"

enum filesystem_class mount_class(const struct mount_line *mount)
{
    static const char *const classes[] = {
        [FILESYSTEM_PLAIN] =
            " ext2 ext3 ext4 tmpfs devtmpfs devpts proc sysfs cgroup cgroup2 mqueue"
            " bpf debugfs tracefs securityfs selinuxfs pstore configfs efivarfs"
            " hugetlbfs binfmt_misc fusectl autofs nsfs ",
        [FILESYSTEM_STAMPED] = " xfs btrfs overlay ",
        [FILESYSTEM_OPAQUE] = "",
        [FILESYSTEM_REMOTE] = " fuse fuseblk virtiofs nfs nfs4 cifs smb3 9p ceph afs lustre ",
    };
    char word[32];

    snprintf(word, sizeof word, " %.*s ", (int)strcspn(mount->type, "."), mount->type);
    for (size_t i = 0; i < ARRAY_LENGTH(classes); i++)
        if (strstr(classes[i], word))
            return (enum filesystem_class)i;
    return FILESYSTEM_OPAQUE;
}

bool mounts_find_id(char *table, int64_t id, struct mount_line *found)
{
    while (mountinfo_next(&table, found))
        if (found->id == id)
            return true;
    return false;
}

bool mounts_find_path(char *table, const char *path, struct mount_line *found)
{
    size_t longest = 0;

    for (struct mount_line mount; mountinfo_next(&table, &mount);) {
        size_t length = strlen(mount.point);

        if (length >= longest && path_within(path, mount.point)) {
            *found = mount;
            longest = length;
        }
    }
    return longest > 0;
}
