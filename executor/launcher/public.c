#include "executor/launcher/public.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "executor/launcher/credentials.h"
#include "executor/launcher/process.h"
#include "executor/launcher/stage.h"

static int map_only_nobody(pid_t pid)
{
    char path[32], map[32];

    snprintf(path, sizeof(path), "/proc/%d", pid);
    snprintf(map, sizeof(map), "%d %d 1", NOBODY_ID, NOBODY_ID);
    CLEANUP_CLOSE int process = open(path, O_PATH | O_CLOEXEC);
    int result = process < 0 ? -errno : io_write_small(process, "uid_map", map);
    if (result == 0)
        result = io_write_small(process, "gid_map", map);
    return result < 0 ? result : checked(openat(process, "ns/user", O_RDONLY | O_CLOEXEC));
}

/* A user namespace needs a process in it until its maps are written and it is open. */
int public_open_namespace(void)
{
    pid_t parent = getpid();
    pid_t pid = process_clone(&(struct clone_args){.flags = CLONE_NEWUSER});

    if (pid == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
            pause();
        _exit(EXIT_FAILURE);
    }
    if (pid < 0)
        return pid;
    int result = map_only_nobody(pid);
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    return result;
}

int public_by_idmap(int folder, int user_namespace)
{
    const unsigned whole = AT_EMPTY_PATH | AT_RECURSIVE;
    struct mount_attr change = {.attr_set = READ_ONLY | MOUNT_ATTR_IDMAP,
                                .userns_fd = user_namespace};

    if (user_namespace < 0)
        return -EOPNOTSUPP;
    CLEANUP_CLOSE int tree = open_tree(folder, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | whole);
    if (tree < 0 || mount_setattr(tree, "", whole, &change, sizeof(change)) < 0)
        return -errno;
    return fd_take(&tree);
}

/* An overlay needs two layers. Linux 6.1 takes them only by path, so fchdir() makes the first ".".
 */
static int make_overlay(const char *empty)
{
    CLEANUP_CLOSE int context = fsopen("overlay", FSOPEN_CLOEXEC);
    char layers[64];

    snprintf(layers, sizeof(layers), ".:%s", empty);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "lowerdir", layers, 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -errno;
    return checked(fsmount(context, FSMOUNT_CLOEXEC, READ_ONLY));
}

int public_by_overlay(int folder, const char *empty)
{
    CLEANUP_CLOSE int before = open(".", O_PATH | O_CLOEXEC);

    if (before < 0 || fchdir(folder) < 0)
        return -errno;
    CLEANUP_CLOSE int tree = credentials_call_as_nobody(make_overlay, empty);
    return fchdir(before) < 0 ? -errno : fd_take(&tree);
}
