#include "executor/sandbox/launcher/mounts.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

/*
 * The work is done in a tmpfs over the old /proc, which no source can be in. It holds the new root,
 * the scratch space and the stand-ins for hidden files, and goes away with the old root.
 */
#define STAGE "/proc"
#define ROOT "root"
#define SCRATCH "scratch"
#define PROC_VIEW "proc"
#define STAND_INS "stand-ins" /* the stage again, read-only */
#define BLANK_FILE "blank-file"
#define BLANK_FOLDER "blank-folder"

#define WRITABLE (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)
#define READ_ONLY (WRITABLE | MOUNT_ATTR_RDONLY)
/* Read-only stops chmod on a device, not writing to it. */
#define DEVICE (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC | MOUNT_ATTR_RDONLY)

/* An inode costs about 1 KiB that `size` does not count. */
#define BYTES_PER_INODE (4 * KIB)
#define MIN_INODES 1024

static const struct {
    const char *path;
    unsigned major, minor;
} device_nodes[] = {
    {"/dev/null", 1, 3},   {"/dev/zero", 1, 5},    {"/dev/full", 1, 7},
    {"/dev/random", 1, 8}, {"/dev/urandom", 1, 9}, {"/dev/tty", 5, 0},
};

static const struct {
    const char *path, *target;
} device_links[] = {
    {ROOT "/dev/fd", "/proc/self/fd"},       {ROOT "/dev/stdin", "/proc/self/fd/0"},
    {ROOT "/dev/stdout", "/proc/self/fd/1"}, {ROOT "/dev/stderr", "/proc/self/fd/2"},
    {ROOT "/dev/ptmx", "pts/ptmx"},
};

/* Secrets in /proc that uid 0 can read without any capability. */
static const char *const proc_hidden[] = {
    "keys",        "timer_list",  "kpageflags", "kpagecount",
    "kpagecgroup", "vmallocinfo", "slabinfo",   "vmcore",
};

static int checked(int result)
{
    return result < 0 ? -errno : result;
}

/* Where a mount goes: `name` inside `dir`, or `dir` itself if that is empty. */
struct spot {
    int dir;
    const char *name;
};

static int make_node(int root, const char *name, mode_t type)
{
    int result = S_ISDIR(type) ? mkdirat(root, name, 0755) : mknodat(root, name, S_IFREG, 0);

    return result < 0 && errno != EEXIST ? -errno : 0;
}

static int make_parents(int root, const char *path)
{
    char name[PATH_MAX];
    int result = snprintf(name, sizeof(name), "%s", path + 1) < PATH_MAX ? 0 : -ENAMETOOLONG;

    for (char *slash = name; result == 0 && (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        result = make_node(root, name, S_IFDIR);
    }
    return result;
}

/*
 * Makes an empty folder or file in the part of the tree that is our own. Nobody else can alter that
 * part, and the survey saw each name only once, so no folder on a real path is also a symlink here.
 */
static int make_inside(int root, const char *path, mode_t type)
{
    int result = path[1] ? make_node(root, path + 1, type) : 0;

    if (result != -ENOENT)
        return result;
    result = make_parents(root, path);
    return result < 0 ? result : make_node(root, path + 1, type);
}

static int write_new_file(int dir, const char *name, const char *text)
{
    CLEANUP_CLOSE int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);

    return fd < 0 ? -errno : io_write_all(fd, text, strlen(text));
}

/* Mounts a copy of what is at `from`. With no attributes it keeps its own. */
static int bind(struct spot from, struct spot to, uint64_t attributes)
{
    const unsigned whole = AT_EMPTY_PATH | AT_RECURSIVE;
    struct mount_attr change = {.attr_set = attributes};
    CLEANUP_CLOSE int tree =
        open_tree(from.dir, from.name, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | whole);

    if (tree < 0 || (attributes && mount_setattr(tree, "", whole, &change, sizeof(change)) < 0))
        return -errno;
    return checked(
        move_mount(tree, "", to.dir, to.name, MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH));
}

static struct spot by_path(const char *path)
{
    return (struct spot){AT_FDCWD, path};
}

static int place_plain(int root, const struct entry *entry)
{
    const char *name = entry->path + 1;
    int result = entry->kind == ENTRY_FOLDER ? make_inside(root, entry->path, S_IFDIR)
                                             : make_parents(root, entry->path);

    if (result == 0 && entry->kind == ENTRY_SYMLINK)
        result = checked(symlinkat(entry->text, root, name));
    else if (result == 0 && entry->kind == ENTRY_FILE)
        result = write_new_file(root, name, entry->text);
    /* These are conveniences: not worth failing for where space is tight or the name is taken. */
    return result == -EEXIST || result == -ENOSPC ? 0 : result;
}

/* The host's part of the tree can change under us. No symlink may take a mount elsewhere. */
static int open_in_host_part(int root, const struct entry *entry)
{
    CLEANUP_CLOSE int target =
        host_openat(root, entry->path + 1, O_PATH | O_NOFOLLOW, RESOLVE_NO_SYMLINKS);
    mode_t expected = entry->status.st_mode & S_IFMT;
    struct stat status;

    if (target < 0)
        return target;
    if (fstat(target, &status) < 0)
        return -errno;
    return !expected || (status.st_mode & S_IFMT) == expected ? fd_take(&target) : -ESTALE;
}

static int place_mount(int root, const struct layout *layout, const struct entry *entry)
{
    mode_t type = entry->kind == ENTRY_SCRATCH ? S_IFDIR : entry->status.st_mode;
    CLEANUP_CLOSE int opened = entry->own ? -1 : open_in_host_part(root, entry);
    const struct spot target = {entry->own ? root : opened, entry->own ? entry->path + 1 : ""};
    const struct spot source = {entry->source, ""};
    char name[32];

    int result = entry->own ? make_inside(root, entry->path, type) : opened;
    if (result < 0)
        return result;
    switch (entry->kind) {
    case ENTRY_SCRATCH:
        snprintf(name, sizeof(name), SCRATCH "/%td", entry - layout->entries);
        if (mkdir(name, layout->home == entry->path ? 0700 : 01777) < 0)
            return -errno;
        return bind(by_path(name), target, 0);
    case ENTRY_REPLACED:
        snprintf(name, sizeof(name), "%td", entry - layout->entries);
        result = write_new_file(AT_FDCWD, name, entry->text);
        return result < 0 ? result : bind(by_path(name), target, READ_ONLY);
    case ENTRY_WRITABLE:
        return bind(source, target, entry->frozen ? READ_ONLY : WRITABLE);
    case ENTRY_DEVICE:
        return bind(source, target, DEVICE);
    case ENTRY_PINNED:
        return bind(target, target, 0);
    case ENTRY_PROTECTED:
        return bind(target, target, READ_ONLY);
    case ENTRY_HIDDEN:
        return bind(by_path(S_ISDIR(type) ? STAND_INS "/" BLANK_FOLDER : STAND_INS "/" BLANK_FILE),
                    target, 0);
    default:
        return bind(source, target, READ_ONLY);
    }
}

static int mount_scratch(int64_t bytes)
{
    char options[96] = "size=0,nr_inodes=0";

    if (bytes > 0)
        snprintf(options, sizeof(options), "size=%" PRId64 ",nr_inodes=%" PRId64, bytes,
                 MIN(MAX(bytes / BYTES_PER_INODE, MIN_INODES), INT32_MAX));
    if (mkdir(SCRATCH, 0700) < 0)
        return -errno;
    return checked(mount("tmpfs", SCRATCH, "tmpfs", MS_NOSUID | MS_NODEV, options));
}

/* A read-only view of `source` in the stage, for covers to inherit that from. */
static int stage_read_only(const char *source, const char *name)
{
    struct mount_attr read_only = {.attr_set = READ_ONLY};

    if (mkdir(name, 0700) < 0 || mount(source, name, NULL, MS_BIND, NULL) < 0)
        return -errno;
    return checked(mount_setattr(AT_FDCWD, name, 0, &read_only, sizeof(read_only)));
}

/* Leaves us in the stage, and returns the new root. */
static int set_stage(int64_t scratch_bytes)
{
    if (mount("tmpfs", STAGE, "tmpfs", MS_NOSUID, "mode=0700") < 0 || chdir(STAGE) < 0 ||
        mknod(BLANK_FILE, S_IFREG, 0) < 0 || mkdir(BLANK_FOLDER, 0555) < 0 ||
        mkdir(ROOT, 0755) < 0 || mount(ROOT, ROOT, NULL, MS_BIND, NULL) < 0)
        return -errno;
    int result = stage_read_only(".", STAND_INS);
    if (result == 0)
        result = mount_scratch(scratch_bytes);
    return result < 0 ? result : checked(open(ROOT, O_PATH | O_DIRECTORY | O_CLOEXEC));
}

static int add_device_node(int root, const char *path, dev_t number)
{
    if (mknodat(root, path + 1, S_IFCHR | 0666, number) == 0)
        return 0;
    if (errno != EPERM)
        return -errno;
    /* A container may not let us make nodes, but it has these. */
    int result = make_inside(root, path, S_IFREG);
    return result < 0 ? result : bind(by_path(path), (struct spot){root, path + 1}, DEVICE);
}

static int add_dev(int root)
{
    int result = 0;

    if (mkdir(ROOT "/dev", 0755) < 0 || mkdir(ROOT "/dev/pts", 0755) < 0)
        return -errno;
    for (size_t i = 0; result == 0 && i < ARRAY_LENGTH(device_nodes); i++)
        result = add_device_node(root, device_nodes[i].path,
                                 makedev(device_nodes[i].major, device_nodes[i].minor));
    for (size_t i = 0; result == 0 && i < ARRAY_LENGTH(device_links); i++)
        result = checked(symlink(device_links[i].target, device_links[i].path));
    /* The machine has few terminals to give, and one job must not take them all. */
    return result < 0 ? result
                      : checked(mount("devpts", ROOT "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC,
                                      "newinstance,ptmxmode=0666,mode=0600,max=256"));
}

static bool is_hidden_in_proc(const char *name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(proc_hidden); i++)
        if (strcmp(name, proc_hidden[i]) == 0)
            return true;
    return false;
}

/* By path, which is several times quicker: nobody else can alter these. */
static int cover_in_proc(const char *name)
{
    char source[sizeof(PROC_VIEW "/") + NAME_MAX] = STAND_INS "/" BLANK_FILE;
    char target[sizeof(ROOT "/proc/") + NAME_MAX];

    if (!is_hidden_in_proc(name))
        snprintf(source, sizeof(source), PROC_VIEW "/%s", name);
    snprintf(target, sizeof(target), ROOT "/proc/%s", name);
    return mount(source, target, NULL, MS_BIND, NULL) < 0 && errno != ENOENT ? -errno : 0;
}

/*
 * Uid 0 owns the kernel's settings, the init's, and the modes of these files, which every /proc on
 * the machine shares. So all that is there before the job becomes read-only.
 */
static int cover_proc(void)
{
    int result = stage_read_only(ROOT "/proc", PROC_VIEW);
    DIR *listing = result < 0 ? NULL : opendir(PROC_VIEW);

    if (!listing)
        return result < 0 ? result : -errno;
    while (result == 0) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry) {
            result = -errno;
            break;
        }
        if (entry->d_type != DT_LNK && entry->d_name[0] != '.')
            result = cover_in_proc(entry->d_name);
    }
    closedir(listing);
    return result;
}

static int add_proc(uid_t uid)
{
    if (mkdir(ROOT "/proc", 0555) < 0 ||
        mount("proc", ROOT "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return -errno;
    /* Anyone else is kept out by the files' own modes. */
    return uid == 0 ? cover_proc() : 0;
}

/* pivot_root(".", ".") leaves the old root on top of the new, to be taken off. */
static int enter(int root)
{
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};

    if (mount_setattr(root, "", AT_EMPTY_PATH, &read_only, sizeof(read_only)) < 0 ||
        fchdir(root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0)
        return -errno;
    return checked(chdir("/"));
}

int mounts_build(const struct layout *layout, struct error *error)
{
    CLEANUP_CLOSE int root = set_stage(layout->plan->confinement.tmp_bytes);

    if (root < 0)
        return error_system(error, -root, "cannot make the sandbox's root");
    int result = add_dev(root);
    if (result < 0)
        return error_system(error, -result, "cannot make the sandbox's /dev");
    result = add_proc(layout->plan->user.uid);
    if (result < 0)
        return error_system(error, -result, "cannot mount the sandbox's /proc");
    for (size_t i = 0; i < layout->count; i++) {
        const struct entry *entry = &layout->entries[i];

        if (entry->dropped)
            continue;
        result = entry->kind < ENTRY_SCRATCH ? place_plain(root, entry)
                                             : place_mount(root, layout, entry);
        if (result < 0)
            return error_system(error, -result, "cannot put %s in the sandbox", entry->path);
    }
    result = enter(root);
    return result < 0 ? error_system(error, -result, "cannot enter the sandbox's root") : 0;
}
