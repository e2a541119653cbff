#include "executor/sandbox/cgroup.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "executor/sandbox/cgroup_limits.h"
#include "executor/sandbox/cgroup_place.h"
#include "lib/io.h"

#define TREE_PREFIX "sandglass."
#define LAUNCHER_LEAF "launcher"
#define JOBS_BRANCH "jobs"
#define DAEMON_SHARE_DIVISOR 4
#define REMOVE_WAIT_MS 1000
#define REMOVE_RETRY_US 1000
#define CREATE_ATTEMPTS 16
#define OPEN_FOLDER (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

/* The length of the tree's name that `text` starts with, or 0. */
static size_t tree_name_length(const char *text)
{
    size_t at = strlen(TREE_PREFIX);

    if (strncmp(text, TREE_PREFIX, strlen(TREE_PREFIX)) != 0)
        return 0;
    size_t digits = strspn(text + at, "0123456789");
    if (digits == 0 || text[at + digits] != '.')
        return 0;
    at += digits + 1;
    digits = strspn(text + at, "0123456789abcdef");
    return digits > 0 ? at + digits : 0;
}

bool cgroup_path_inside_a_tree(const char *path)
{
    for (const char *slash = path; slash; slash = strchr(slash + 1, '/')) {
        size_t length = tree_name_length(slash + 1);

        if (length > 0 && slash[1 + length] == '/')
            return true;
    }
    return false;
}

bool cgroup_inside_a_tree(const char *text)
{
    return cgroup_path_inside_a_tree(cgroup_unified_path(text));
}

/* Gives "" for a file that cannot be read. */
static const char *read_control(int dir, const char *name, const char *file, char *text,
                                size_t capacity)
{
    char path[NAME_MAX * 2];

    snprintf(path, sizeof(path), "%s/%s", name, file);
    return io_read_small(dir, path, text, capacity) < 0 ? "" : text;
}

static int64_t read_number(int dir, const char *name, const char *file, const char *key)
{
    char buffer[1024];
    const char *text = read_control(dir, name, file, buffer, sizeof(buffer));
    int64_t number = key ? io_keyed_number(text, key) : strtoll(text, NULL, 10);

    return MAX(number, 0);
}

bool cgroup_populated(int dir, const char *name)
{
    char text[256];

    /* When we cannot look, for want of descriptors, it must not be taken for empty. */
    return faccessat(dir, name, F_OK, AT_EACCESS) == 0 &&
           io_keyed_number(read_control(dir, name, "cgroup.events", text, sizeof(text)),
                           "populated") != 0;
}

struct launch_usage cgroup_usage(const struct cgroup_tree *tree, const char *name)
{
    struct launch_usage usage = {
        .cpu_ms = read_number(tree->dir, name, "cpu.stat", "usage_usec") / 1000,
    };

    if (tree->controllers.memory) {
        usage.memory_peak = read_number(tree->dir, name, "memory.peak", NULL);
        usage.oom_kills = read_number(tree->dir, name, "memory.events", "oom_kill");
        usage.oom_at_own_limit =
            usage.oom_kills > 0 && read_number(tree->dir, name, "memory.events.local", "oom") > 0;
    }
    if (tree->controllers.pids)
        usage.refused_forks = read_number(tree->dir, name, "pids.events", "max");
    return usage;
}

int64_t cgroup_room_for_pids(const struct cgroup_tree *tree, int64_t total)
{
    int64_t limit = tree->controllers.pids ? read_number(tree->parent, ".", "pids.max", NULL) : 0;
    int64_t room = limit - limit / DAEMON_SHARE_DIVISOR;

    return room > 0 && (total == 0 || room < total) ? room : total;
}

int64_t cgroup_refused_by_totals(const struct cgroup_tree *tree, uid_t uid)
{
    char user[LAUNCH_CGROUP_NAME_BYTES];

    if (!tree->controllers.pids)
        return 0;
    cgroup_name_for_user(uid, user);
    return read_number(tree->dir, ".", "pids.events.local", "max") +
           read_number(tree->dir, user, "pids.events.local", "max");
}

/* Deepest first: an unconfined job of root's may have made cgroups of its own. */
static int remove_cgroups(int parent, const char *name)
{
    if (unlinkat(parent, name, AT_REMOVEDIR) == 0 || errno == ENOENT)
        return 0;
    DIR *listing =
        errno == EBUSY ? io_list_folder(checked(openat(parent, name, OPEN_FOLDER))) : NULL;
    if (!listing)
        return -errno;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (entry->d_type == DT_DIR && entry->d_name[0] != '.')
            remove_cgroups(dirfd(listing), entry->d_name);
    closedir(listing);
    return unlinkat(parent, name, AT_REMOVEDIR) < 0 ? -errno : 0;
}

static void destroy_tree(int parent, const char *name, int dir, int64_t until_ms)
{
    while (remove_cgroups(parent, name) == -EBUSY) {
        io_write_small(dir, "cgroup.kill", "1");
        if (clock_now_ms() >= until_ms)
            return;
        usleep(REMOVE_RETRY_US);
    }
}

static void sweep(int parent)
{
    int64_t until_ms = clock_now_ms() + REMOVE_WAIT_MS;
    CLEANUP_DIR DIR *listing = io_list_folder(checked(openat(parent, ".", OPEN_FOLDER)));

    for (const struct dirent *entry; (entry = io_next_entry(listing));) {
        size_t length = tree_name_length(entry->d_name);

        if (length == 0 || entry->d_name[length] != '\0')
            continue;
        CLEANUP_CLOSE int dir = openat(parent, entry->d_name, OPEN_FOLDER);
        if (dir >= 0 && flock(dir, LOCK_EX | LOCK_NB) == 0)
            destroy_tree(parent, entry->d_name, dir, until_ms);
    }
}

/* Whoever owns the parent could have put a folder of theirs in the place of ours. */
static int check_tree(const struct cgroup_tree *tree, struct error *error)
{
    struct stat status;
    char type[32];

    if (fstat(tree->dir, &status) < 0 || status.st_uid != geteuid())
        return error_set(error, EEXIST, "another user has replaced the cgroup %s", tree->name);
    if (faccessat(tree->dir, "cgroup.kill", F_OK, AT_EACCESS) < 0)
        return error_set(error, ENOSYS, "this kernel has no cgroup.kill: use Linux 6.1 or later");
    if (strcmp(read_control(tree->dir, ".", "cgroup.type", type, sizeof(type)), "domain\n") != 0)
        return error_set(error, EACCES,
                         "our cgroup is threaded, so no job can have one below it: start "
                         "Sandglass in another");
    return 0;
}

/* -EAGAIN if another daemon's sweep took the folder between our making it and locking it. */
static int create_tree(struct cgroup_tree *tree)
{
    snprintf(tree->name, sizeof(tree->name), TREE_PREFIX "%d.%08x", getpid(), arc4random());
    /* Whoever could open it could hold the lock, and keep a dead daemon's tree from the sweep. */
    if (mkdirat(tree->parent, tree->name, 0700) < 0)
        return errno == EEXIST ? -EAGAIN : -errno;
    tree->lock = openat(tree->parent, tree->name, OPEN_FOLDER);
    if (tree->lock >= 0 && flock(tree->lock, LOCK_EX | LOCK_NB) == 0)
        tree->dir = openat(tree->parent, tree->name, OPEN_FOLDER);
    if (tree->dir >= 0)
        return 0;
    int result = errno == ENOENT || errno == ENODEV ? -EAGAIN : -errno;
    unlinkat(tree->parent, tree->name, AT_REMOVEDIR);
    fd_close(&tree->lock);
    return result;
}

/*
 * To start a job takes the right to write the cgroup.procs that is above both it and its init, who
 * has uid 0 but no capability. After `sudo` in a desktop's terminal, ours is the user's. The inits
 * then go in the tree too, but apart from the jobs, so as to outlive them.
 */
static int make_room_for_launcher(struct cgroup_tree *tree, struct error *error)
{
    struct stat status;

    if (geteuid() != 0 ||
        (fstatat(tree->parent, "cgroup.procs", &status, 0) == 0 && status.st_uid == 0))
        return 0;
    tree->holds_launcher = true;
    cgroup_hand_down(tree->lock);
    fd_close(&tree->dir);
    if (mkdirat(tree->lock, LAUNCHER_LEAF, 0755) < 0 ||
        mkdirat(tree->lock, JOBS_BRANCH, 0755) < 0 ||
        (tree->dir = openat(tree->lock, JOBS_BRANCH, OPEN_FOLDER)) < 0)
        return error_system(error, errno, "cannot make a cgroup in %s", tree->name);
    return 0;
}

int cgroup_tree_open(struct cgroup_tree *tree, struct error *error)
{
    *tree = (struct cgroup_tree){.parent = cgroup_place_open(error), .dir = -1, .lock = -1};
    if (tree->parent < 0)
        return tree->parent;
    sweep(tree->parent);

    int result = -EAGAIN;
    for (int attempt = 0; attempt < CREATE_ATTEMPTS && result == -EAGAIN; attempt++)
        result = create_tree(tree);
    if (result < 0) {
        fd_close(&tree->parent);
        return error_system(error, -result, "cannot make the cgroup %s", tree->name);
    }
    result = check_tree(tree, error);
    if (result == 0)
        result = make_room_for_launcher(tree, error);
    if (result < 0) {
        cgroup_tree_close(tree);
        return result;
    }
    tree->controllers = cgroup_hand_down(tree->dir);
    return 0;
}

int cgroup_admit_launcher(const struct cgroup_tree *tree, pid_t launcher, struct error *error)
{
    char pid[16];

    if (!tree->holds_launcher)
        return 0;
    snprintf(pid, sizeof(pid), "%d", launcher);
    int result = io_write_small(tree->lock, LAUNCHER_LEAF "/cgroup.procs", pid);
    return result < 0 ? error_system(error, -result, "cannot give the launcher a cgroup") : 0;
}

int cgroup_open_branch(const struct cgroup_tree *tree, const char *name, struct error *error)
{
    const struct controllers *wanted = &tree->controllers;
    bool exists = mkdirat(tree->dir, name, 0755) == 0 || errno == EEXIST;
    CLEANUP_CLOSE int dir = exists ? openat(tree->dir, name, OPEN_FOLDER) : -1;

    if (dir < 0)
        return error_system(error, errno, "cannot make the cgroup %s", name);
    struct controllers have = cgroup_hand_down(dir);
    if (have.memory != wanted->memory || have.pids != wanted->pids || have.cpu != wanted->cpu)
        return error_set(error, EIO, "cannot turn on the controllers in the cgroup %s", name);
    return fd_take(&dir);
}

bool cgroup_is_dispensable(int result)
{
    return geteuid() != 0 && (result == -EACCES || result == -EROFS || result == -ENOENT);
}

void cgroup_tree_close(struct cgroup_tree *tree)
{
    destroy_tree(tree->parent, tree->name, tree->lock, clock_now_ms() + REMOVE_WAIT_MS);
    fd_close(&tree->dir);
    fd_close(&tree->lock);
    fd_close(&tree->parent);
}
