#include "executor/liveness/diagnosis/mounts.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define TABLE_MAX_BYTES (4 * MIB)
#define POINT_FIELD 4

static enum filesystem_class class_of(const char *type)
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

    snprintf(word, sizeof word, " %.*s ", (int)strcspn(type, "."), type);
    for (size_t i = 0; i < ARRAY_LENGTH(classes); i++)
        if (strstr(classes[i], word))
            return (enum filesystem_class)i;
    return FILESYSTEM_OPAQUE;
}

int mounts_read(pid_t pid, struct buffer *table)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/mountinfo", pid);
    return io_read_file(AT_FDCWD, path, TABLE_MAX_BYTES, table);
}

static const char *next_field(const char *field)
{
    field += strcspn(field, " \n");
    return field + (*field == ' ');
}

/* The kernel writes a blank in a path as three octal digits after a backslash. */
static void copy_field(char *to, size_t capacity, const char *field)
{
    size_t length = 0;

    for (; !strchr(" \n", *field) && length + 1 < capacity; length++) {
        bool escaped = *field == '\\' && strspn(field + 1, "01234567") >= 3;

        to[length] = *field;
        if (escaped)
            to[length] = (char)((field[1] - '0') << 6 | (field[2] - '0') << 3 | (field[3] - '0'));
        field += escaped ? 4 : 1;
    }
    to[length] = '\0';
}

bool mounts_next(const char **cursor, struct mount_entry *entry)
{
    const char *field = *cursor;
    const char *end = strchr(field, '\n');
    const char *dash = end ? memmem(field, (size_t)(end - field), " - ", 3) : NULL;

    if (!dash)
        return false;
    *cursor = end + 1;
    entry->id = strtoll(field, NULL, 10);
    for (int i = 0; i < POINT_FIELD; i++)
        field = next_field(field);
    copy_field(entry->point, sizeof entry->point, field);
    entry->writable = strncmp(next_field(field), "rw", 2) == 0;
    copy_field(entry->type, sizeof entry->type, dash + 3);
    entry->class = class_of(entry->type);
    return true;
}

bool mounts_find_id(const struct buffer *table, int64_t id, struct mount_entry *found)
{
    for (const char *cursor = buffer_string(table); mounts_next(&cursor, found);)
        if (found->id == id)
            return true;
    return false;
}

bool mounts_find_path(const struct buffer *table, const char *path, struct mount_entry *found)
{
    struct mount_entry entry;
    size_t longest = 0;

    for (const char *cursor = buffer_string(table); mounts_next(&cursor, &entry);) {
        size_t length = strlen(entry.point);

        if (length >= longest && strncmp(path, entry.point, length) == 0 &&
            (length == 1 || path[length] == '/' || path[length] == '\0')) {
            *found = entry;
            longest = length;
        }
    }
    return longest > 0;
}
