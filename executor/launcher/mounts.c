#include "executor/launcher/mounts.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "executor/launcher/furniture.h"
#include "executor/launcher/proc.h"
#include "executor/launcher/public.h"
#include "executor/launcher/stage.h"
#include "executor/launcher/sysfs.h"
#include "executor/workspace/guard_survey.h"
#include "lib/path.h"

/* Read-only stops chmod on a device, not writing to it. */
#define DEVICE (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC | MOUNT_ATTR_RDONLY)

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

/* Where a mount goes: `name` inside `dir`, or `dir` itself if that is empty. */
struct spot {
    int dir;
    const char *name;
};

static int attach(int tree, struct spot to)
{
    return checked(
        move_mount(tree, "", to.dir, to.name, MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH));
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
    return attach(tree, to);
}

static struct spot by_path(const char *path)
{
    return (struct spot){AT_FDCWD, path};
}

int mounts_bind(const char *path, int target)
{
    return bind(by_path(path), (struct spot){target, ""}, 0);
}

int mounts_open_point(int root, const struct entry *entry)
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

/* A spare's template needs a name for it that no mount covers, and that the host cannot move. */
static int note_overlay(struct layout *layout, struct spot overlay)
{
    layout->may_lag = true;
    if (layout->plan->use != SANDBOX_SPARE)
        return 0;
    const char *name = arena_printf(layout->arena, OVERLAY "%zu", layout->overlays.count);

    strings_add(layout->arena, &layout->overlays, name);
    return checked(mkdir(name, 0700)) ?: bind(overlay, by_path(name), 0);
}

static int place_public(struct layout *layout, int user_namespace, int source, struct spot target,
                        bool *by_overlay)
{
    CLEANUP_CLOSE int tree = public_by_idmap(source, user_namespace);

    *by_overlay = tree < 0;
    if (tree < 0)
        tree = public_by_overlay(source, STAGE "/" BLANK_FOLDER);
    int result = tree < 0 ? tree : attach(tree, target);

    return result == 0 && *by_overlay ? note_overlay(layout, (struct spot){tree, ""}) : result;
}

/* A mount that an overlay left out. One that not everyone can read stays out. */
static int place_submount(int root, struct layout *layout, int user_namespace, const char *path)
{
    CLEANUP_CLOSE int source = host_openat(AT_FDCWD, path, O_PATH, RESOLVE_NO_SYMLINKS);
    CLEANUP_CLOSE int target = host_openat(root, path + 1, O_PATH, RESOLVE_NO_SYMLINKS);
    int failure = MIN(source, target);
    struct stat status;
    bool by_overlay;

    if (failure < 0)
        return failure == -EACCES || failure == -ENOENT || failure == -ENOTDIR ? 0 : failure;
    if (fstat(source, &status) < 0)
        return -errno;
    if (!(status.st_mode & (S_ISDIR(status.st_mode) ? S_IXOTH : S_IROTH)))
        return 0;
    if (!S_ISDIR(status.st_mode))
        return bind((struct spot){source, ""}, (struct spot){target, ""}, READ_ONLY);
    int result =
        place_public(layout, user_namespace, source, (struct spot){target, ""}, &by_overlay);
    /* Nor can an overlay hold every file system: autofs, for one. */
    return result == -EINVAL ? 0 : result;
}

static int place_system(int root, struct layout *layout, int user_namespace,
                        const struct entry *entry, struct spot target)
{
    bool by_overlay;
    int result = place_public(layout, entry->keeps_owners ? -1 : user_namespace, entry->source,
                              target, &by_overlay);

    if (!by_overlay)
        return result;
    for (size_t i = 0; result == 0 && i < layout->mount_points.count; i++) {
        const char *point = layout->mount_points.items[i];

        if (path_within(point, entry->path) && strcmp(point, entry->path) != 0)
            result = place_submount(root, layout, user_namespace, point);
    }
    return result;
}

/* It is made read-only once the mount points in it have been made. */
static int place_way(struct entry *entry, const char *name, struct spot target)
{
    if (mkdir(name, 0755) < 0)
        return -errno;
    entry->source = checked(open_tree(AT_FDCWD, name, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
    return entry->source < 0 ? entry->source : attach(entry->source, target);
}

/*
 * A name cannot be renamed or removed while any mount in the namespace stands on it. So the pins go
 * on one copy of the folder, which a second covers: rename() across a pin in sight would give
 * EXDEV.
 */
static int place_writable(int root, struct layout *layout, struct entry *entry, struct spot target)
{
    const struct spot source = {entry->source, ""};
    int result = bind(source, target, entry->frozen ? READ_ONLY : WRITABLE);

    for (struct entry *pin = layout->entries;
         result == 0 && !entry->frozen && pin < layout->entries + layout->count; pin++) {
        if (pin->kind != ENTRY_PINNED || pin->dropped || pin->placed ||
            !path_within(pin->path, entry->path))
            continue;
        CLEANUP_CLOSE int place = mounts_open_point(root, pin);
        result = place < 0 ? place : bind((struct spot){place, ""}, (struct spot){place, ""}, 0);
        entry->doubled = pin->placed = true;
    }
    return result == 0 && entry->doubled ? bind(source, target, WRITABLE) : result;
}

/* In a named sandbox, an earlier job may have left a link on the way to it. */
static int place_scratch_part(struct layout *layout, const struct entry *entry, struct spot target)
{
    const char *path = arena_printf(layout->arena, "/" SCRATCH "/%s", entry->text);
    CLEANUP_CLOSE int folder = furniture_open_node(AT_FDCWD, layout->arena, path, S_IFDIR);

    return folder < 0 ? folder : bind((struct spot){folder, ""}, target, 0);
}

static int place_vetted(const struct entry *entry, struct spot target)
{
    CLEANUP_CLOSE int tree =
        checked(open_tree(AT_FDCWD, entry->text, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
    int result = tree < 0 ? tree : attach(tree, target);

    for (const char *const *name = guard_order_unserved(guard_survey_is_git_folder(entry));
         result == 0 && *name; name++) {
        CLEANUP_CLOSE int folder =
            host_openat(target.dir, *name, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS);

        if (folder >= 0)
            result = bind((struct spot){folder, ""}, (struct spot){tree, *name}, 0);
        else if (folder != -ENOENT && folder != -ENOTDIR && folder != -ELOOP && folder != -EACCES)
            result = folder;
    }
    return result;
}

mode_t mounts_type_of(const struct entry *entry)
{
    return entry->kind <= ENTRY_WAY ? S_IFDIR : entry->status.st_mode;
}

static int place_mount(int root, struct layout *layout, int user_namespace, struct entry *entry)
{
    CLEANUP_CLOSE int opened =
        entry->own ? furniture_open_node(root, layout->arena, entry->path, mounts_type_of(entry))
                   : mounts_open_point(root, entry);
    const struct spot target = {opened, ""};
    const struct spot source = {entry->source, ""};
    char name[32];
    int result;

    /* Behind a folder that the job cannot enter either. */
    entry->dropped = opened == -EACCES && (entry->in_system || entry->in_cache);
    if (opened < 0)
        return entry->dropped ? 0 : opened;
    snprintf(name, sizeof(name), "%td", entry - layout->entries);
    switch (entry->kind) {
    case ENTRY_SCRATCH:
        if (strchr(entry->text, '/'))
            return place_scratch_part(layout, entry, target);
        snprintf(name, sizeof(name), SCRATCH "/%s", entry->text);
        if (mkdir(name, strcmp(entry->text, SCRATCH_HOME) == 0 ? 0700 : 01777) < 0 &&
            errno != EEXIST)
            return -errno;
        return mounts_bind(name, opened);
    case ENTRY_CACHE:
        return bind((struct spot){layout->cache, entry->text}, target, WRITABLE);
    case ENTRY_WAY:
        return place_way(entry, name, target);
    case ENTRY_SYSTEM:
        return place_system(root, layout, user_namespace, entry, target);
    case ENTRY_REPLACED:
        result = furniture_write_file(AT_FDCWD, name, entry->text);
        return result < 0 ? result : bind(by_path(name), target, READ_ONLY);
    case ENTRY_WRITABLE:
        return place_writable(root, layout, entry, target);
    case ENTRY_DEVICE:
        return bind(source, target, DEVICE);
    case ENTRY_VETTED:
        return place_vetted(entry, target);
    case ENTRY_PROTECTED:
        return bind(target, target, READ_ONLY);
    case ENTRY_HIDDEN:
        return mounts_bind(stage_stand_in(mounts_type_of(entry)), opened);
    default:
        return bind(source, target, READ_ONLY);
    }
}

static int add_device_node(int root, const char *path, dev_t number)
{
    if (mknodat(root, path + 1, S_IFCHR | 0666, number) == 0)
        return 0;
    if (errno != EPERM)
        return -errno;
    /* A container may not let us make nodes, but it has these. */
    int result = furniture_make_node(root, path + 1, S_IFREG);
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
    return result;
}

/* Leaves the mounts below it as they are. */
static int make_read_only(int mount)
{
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};

    return checked(mount_setattr(mount, "", AT_EMPTY_PATH, &read_only, sizeof(read_only)));
}

static int explain(const struct entry *entry, int code, struct error *error)
{
    if (entry->kind != ENTRY_SYSTEM)
        return error_system(error, code, "cannot put %s in the sandbox", entry->path);
    return error_system(error, code,
                        "cannot show %s to root's job without root's private files, which takes "
                        "an idmapped mount or overlayfs (run the job as another user, or list the "
                        "folder in the policy's read_only_paths to show it whole)",
                        entry->path);
}

int mounts_build(struct layout *layout, int user_namespace, struct error *error)
{
    CLEANUP_CLOSE int root = open(ROOT, O_PATH | O_DIRECTORY | O_CLOEXEC);

    int result = root < 0 ? -errno : add_dev(root);
    if (result < 0)
        return error_system(error, -result, "cannot make the sandbox's /dev");
    for (size_t i = 0; i < layout->count; i++) {
        struct entry *entry = &layout->entries[i];

        if (entry->dropped || entry->kind == ENTRY_PINNED)
            continue;
        result = entry->kind < ENTRY_SCRATCH ? furniture_place(root, layout->arena, entry)
                                             : place_mount(root, layout, user_namespace, entry);
        if (result < 0 && !(result == -EACCES && entry->in_cache && entry->kind < ENTRY_SCRATCH))
            return explain(entry, -result, error);
    }
    for (const struct entry *at = layout->entries; at < layout->entries + layout->count; at++)
        if (at->kind == ENTRY_WAY && !at->dropped && (result = make_read_only(at->source)) < 0)
            return explain(at, -result, error);
    return 0;
}

int mounts_enter(struct layout *layout, struct error *error)
{
    CLEANUP_CLOSE int root = open(ROOT, O_PATH | O_DIRECTORY | O_CLOEXEC);

    /* The machine has few terminals to give, and one job must not take them all. */
    if (root < 0 || mount("devpts", ROOT "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC,
                          "newinstance,ptmxmode=0666,mode=0600,max=256") < 0)
        return error_system(error, errno, "cannot make the sandbox's /dev");
    int result = sysfs_show_interfaces(root, layout);
    if (result < 0)
        return error_system(error, -result, "cannot make the sandbox's /sys/class/net");
    result = proc_mount(layout->plan);
    if (result < 0)
        return proc_explain(-result, "mount the sandbox's /proc", error);
    result = make_read_only(root) ?: checked(fchdir(root)) ?: stage_leave();
    return result < 0 ? error_system(error, -result, "cannot enter the sandbox's root") : 0;
}

static bool stands(const struct entry *entry)
{
    struct statx status;

    if (statx(AT_FDCWD, entry->path, AT_SYMLINK_NOFOLLOW | AT_STATX_DONT_SYNC,
              entry->kind == ENTRY_CACHE ? STATX_MODE | STATX_NLINK : 0, &status) < 0 ||
        !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return false;
    /* The user may have removed it, or a job locked it. A new survey mends both. */
    return entry->kind != ENTRY_CACHE ||
           (status.stx_nlink > 0 && (status.stx_mode & S_IRWXU) == S_IRWXU);
}

bool mounts_stand(const struct layout *layout)
{
    for (const struct entry *at = layout->entries; at < layout->entries + layout->count; at++) {
        /* Nothing else can reach a mount point in the tree of a sandbox for one job. */
        if (at->own && !at->in_cache && at->kind != ENTRY_CACHE &&
            layout->plan->use != SANDBOX_SHARED)
            continue;
        if (at->kind >= ENTRY_SCRATCH && at->kind != ENTRY_PINNED && !at->dropped && !stands(at))
            return false;
    }
    return true;
}
