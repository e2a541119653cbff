#include "executor/launcher/sysfs.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>

#include "executor/launcher/credentials.h"
#include "executor/launcher/furniture.h"
#include "executor/launcher/stage.h"
#include "lib/path.h"

#define VIEW "sysfs" /* in the stage. It lists the interfaces of its mounter's namespace. */
#define CLASS "/class/net"
#define VIRTUAL "/devices/virtual/net"
#define FROM_CLASS "../.."

static bool is_taken(const struct layout *layout, const char *path)
{
    for (const struct entry *at = layout->entries; at < layout->entries + layout->count; at++)
        if (!at->dropped && (path_within(path, at->path) || path_within(at->path, path)) &&
            at->kind != ENTRY_FOLDER)
            return true;
    return false;
}

static int show(int root, struct layout *layout, const char *below, const char *as)
{
    const char *path = arena_printf(layout->arena, "/sys%s", as);

    if (is_taken(layout, path))
        return 0;
    CLEANUP_CLOSE int target = furniture_open_node(root, layout->arena, path, S_IFDIR);
    if (target < 0)
        return target;
    CLEANUP_CLOSE int tree = open_tree(AT_FDCWD, arena_printf(layout->arena, VIEW "%s", below),
                                       OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (tree < 0)
        return errno == ENOENT ? 0 : -errno;
    return checked(
        move_mount(tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH));
}

static int show_cards(int root, struct layout *layout)
{
    CLEANUP_DIR DIR *listing = opendir(VIEW CLASS);
    int result = 0;

    for (const struct dirent *entry; result == 0 && (entry = io_next_entry(listing));) {
        char target[PATH_MAX] = {0};
        const char *below = target + strlen(FROM_CLASS);

        if (readlinkat(dirfd(listing), entry->d_name, target, sizeof(target) - 1) > 0 &&
            path_is_normal(below) && !path_within(below, VIRTUAL))
            result = show(root, layout, below, below);
    }
    return result;
}

/* Only root may mount a sysfs of the host's network. */
static int bind_hosts(const char *name)
{
    struct mount_attr read_only = {.attr_set = READ_ONLY};

    if (mount("/sys", name, NULL, MS_BIND | MS_REC, NULL) < 0)
        return -errno;
    return checked(mount_setattr(AT_FDCWD, name, 0, &read_only, sizeof(read_only)));
}

int sysfs_mount(const struct plan *plan, const char *name)
{
    if (mkdir(name, 0555) < 0 && errno != EEXIST)
        return -errno;
    int result = plan->confinement.network == NETWORK_HOST && credentials_are_rootless()
                     ? bind_hosts(name)
                     : checked(mount("sysfs", name, "sysfs",
                                     MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL));

    /* A container may not let us mount one. The job then only sees less. */
    if (result == -EPERM || result == -EACCES || result == -ENOENT)
        return 0;
    return result < 0 ? result : 1;
}

int sysfs_show_interfaces(int root, struct layout *layout)
{
    int result = sysfs_mount(layout->plan, VIEW);

    if (result <= 0)
        return result;
    /* With only a loopback, one mount will do. */
    if (layout->plan->confinement.network != NETWORK_HOST)
        return show(root, layout, VIRTUAL, CLASS);
    result = show(root, layout, CLASS, CLASS);
    if (result == 0)
        result = show(root, layout, VIRTUAL, VIRTUAL);
    return result < 0 ? result : show_cards(root, layout);
}
