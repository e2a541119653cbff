#include "executor/launcher/stage.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "lib/util.h"

/* An inode costs about 1 KiB that `size` does not count. */
#define BYTES_PER_INODE (4 * KIB)
#define MIN_INODES 1024

int stage_mount_scratch(int scratch, int64_t bytes)
{
    char options[96] = "size=0,nr_inodes=0";

    if (scratch >= 0)
        return checked(move_mount(scratch, "", AT_FDCWD, SCRATCH, MOVE_MOUNT_F_EMPTY_PATH));
    if (bytes > 0)
        snprintf(options, sizeof(options), "size=%" PRId64 ",nr_inodes=%" PRId64, bytes,
                 MIN(MAX(bytes / BYTES_PER_INODE, MIN_INODES), INT32_MAX));
    return checked(mount("tmpfs", SCRATCH, "tmpfs", MS_NOSUID | MS_NODEV, options));
}

int stage_read_only(const char *source, const char *name)
{
    struct mount_attr read_only = {.attr_set = READ_ONLY};

    if ((mkdir(name, 0700) < 0 && errno != EEXIST) ||
        mount(source, name, NULL, MS_BIND, NULL) < 0 ||
        mount_setattr(AT_FDCWD, name, 0, &read_only, sizeof(read_only)) < 0)
        return -errno;
    return 0;
}

const char *stage_stand_in(mode_t type)
{
    if (S_ISSOCK(type))
        return STAND_INS "/" BLANK_SOCKET;
    return S_ISDIR(type) ? STAND_INS "/" BLANK_FOLDER : STAND_INS "/" BLANK_FILE;
}

int stage_enter(void)
{
    if (mount("tmpfs", STAGE, "tmpfs", MS_NOSUID, "mode=0711") < 0 || chdir(STAGE) < 0 ||
        mknod(BLANK_FILE, S_IFREG, 0) < 0 || mknod(BLANK_SOCKET, S_IFSOCK, 0) < 0 ||
        mkdir(BLANK_FOLDER, 0555) < 0 || mkdir(ROOT, 0755) < 0 ||
        mount(ROOT, ROOT, NULL, MS_BIND, NULL) < 0 || mkdir(SCRATCH, 0700) < 0)
        return -errno;
    return stage_read_only(".", STAND_INS);
}

/* pivot_root(".", ".") leaves the old root on top of the new, to be taken off. */
int stage_leave(void)
{
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0)
        return -errno;
    return checked(chdir("/"));
}
