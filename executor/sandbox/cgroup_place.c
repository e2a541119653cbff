#include "executor/sandbox/cgroup_place.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "executor/sandbox/cgroup.h"
#include "executor/sandbox/mountinfo.h"
#include "lib/io.h"
#include "lib/path.h"
#include "lib/pids.h"
#include "lib/text.h"

#define LEAF "sandglass.leaf"
#define OUR_NAMES "sandglass" /* how the name of each of our programs starts */
#define RETRY_US 2000
/*
 * A runtime's `exec`, such as a health check, passes through a container's cgroup from outside its
 * PID namespace. The shorter wait is for where the stranger may be a shell that ran `unshare`.
 */
#define VISIT_MS 5000
#define DOUBTFUL_VISIT_MS 1000
#define PROCS_MAX_BYTES (32 * MIB)
#define OPEN_FOLDER (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

const char *cgroup_unified_path(const char *text)
{
    const char *line = strncmp(text, "0::", 3) == 0 ? text : strstr(text, "\n0::");

    return line ? strchr(line, '/') : NULL;
}

static bool has_word(int dir, const char *file, const char *word)
{
    char text[256];

    return io_read_small(dir, file, text, sizeof(text)) > 0 && text_has_word(text, " \n", word);
}

/* The true root, which has no cgroup.type, may have both processes and controllers. */
static bool is_occupied(int dir)
{
    char text[16];

    return faccessat(dir, "cgroup.type", F_OK, AT_EACCESS) == 0 &&
           io_read_small(dir, "cgroup.procs", text, sizeof(text)) != 0;
}

bool cgroup_withholds(int dir)
{
    return is_occupied(dir) && has_word(dir, "cgroup.controllers", "pids");
}

struct controllers cgroup_hand_down(int dir)
{
    struct controllers have = {0};
    const struct {
        const char *request;
        bool *have;
    } wanted[] = {{"+memory", &have.memory}, {"+pids", &have.pids}, {"+cpu", &have.cpu}};
    /* Asking in a cgroup that has processes would turn it threaded. */
    bool occupied = is_occupied(dir);

    for (size_t i = 0; i < ARRAY_LENGTH(wanted); i++) {
        const char *name = wanted[i].request + 1;

        *wanted[i].have = has_word(dir, "cgroup.subtree_control", name) ||
                          (!occupied && has_word(dir, "cgroup.controllers", name) &&
                           io_write_small(dir, "cgroup.subtree_control", wanted[i].request) == 0);
    }
    return have;
}

/* The cgroup that a process is in, or was in until a daemon moved it to the leaf. */
static bool read_home(const char *file, char home[PATH_MAX])
{
    CLEANUP_BUFFER struct buffer text = {0};
    const char *path = io_read_file(AT_FDCWD, file, MIB, &text) < 0
                           ? NULL
                           : cgroup_unified_path(buffer_string(&text));

    if (!path || snprintf(home, PATH_MAX, "%.*s", (int)strcspn(path, "\n"), path) >= PATH_MAX)
        return false;
    char *last = strrchr(home, '/');
    if (last && strcmp(last + 1, LEAF) == 0)
        last[last == home] = '\0';
    return true;
}

/* Whether every process in the cgroup is in our PID namespace, and one of our programs if asked. */
static bool holds_only(int dir, bool our_programs)
{
    CLEANUP_BUFFER struct buffer pids = {0};

    if (io_read_file(dir, "cgroup.procs", PROCS_MAX_BYTES, &pids) < 0)
        return false;
    for (char *cursor = pids.data, *pid; (pid = strsep(&cursor, "\n")) && *pid;) {
        char path[64], name[32];

        if (strcmp(pid, "0") == 0)
            return false;
        snprintf(path, sizeof(path), "/proc/%s/comm", pid);
        if (our_programs && (io_read_small(AT_FDCWD, path, name, sizeof(name)) < 0 ||
                             strncmp(name, OUR_NAMES, strlen(OUR_NAMES)) != 0))
            return false;
    }
    return true;
}

/*
 * A container's cgroup holds its PID namespace's init or, in a pod that shares one, is the root of
 * a cgroup namespace. Nothing from outside that PID namespace stays in it.
 */
static bool is_containers(int dir, const char *home, int64_t patience_ms)
{
    int64_t until_ms = clock_now_ms() + patience_ms;
    char inits[PATH_MAX];

    if (faccessat(dir, "cgroup.type", F_OK, AT_EACCESS) < 0 || !pids_namespaced())
        return false;
    if (strcmp(home, "/") != 0 && (!read_home("/proc/1/cgroup", inits) || strcmp(inits, home) != 0))
        return false;
    while (!holds_only(dir, false)) {
        if (clock_now_ms() >= until_ms)
            return false;
        usleep(RETRY_US);
    }
    return true;
}

static bool has_flag(int dir, const char *attribute)
{
    char flag;

    return fgetxattr(dir, attribute, &flag, 1) == 1 && flag == '1';
}

/*
 * A plain user is given a cgroup by chown(), and root by systemd's flag. Root leaves a user's
 * alone, flag or not.
 */
static bool is_delegated(int top, int dir)
{
    struct stat whole, own;

    return fstat(top, &whole) == 0 && fstat(dir, &own) == 0 && own.st_uid == geteuid() &&
           (own.st_uid != whole.st_uid || has_flag(dir, "trusted.delegate") ||
            has_flag(dir, "user.delegate"));
}

static bool move_to_leaf(int dir)
{
    CLEANUP_BUFFER struct buffer pids = {0};

    if ((mkdirat(dir, LEAF, 0755) < 0 && errno != EEXIST) ||
        io_read_file(dir, "cgroup.procs", PROCS_MAX_BYTES, &pids) < 0)
        return false;
    for (char *cursor = pids.data, *pid; (pid = strsep(&cursor, "\n")) && *pid;) {
        int result = io_write_small(dir, LEAF "/cgroup.procs", pid);

        if (result < 0 && result != -ESRCH)
            return false;
    }
    return true;
}

/*
 * Until a controller is on, a fork or a runtime's `exec` can add a process. From then on runc and
 * crun put theirs beside the container's init.
 */
static void vacate(int dir, bool our_programs)
{
    int64_t until_ms = clock_now_ms() + VISIT_MS;

    for (bool again = false; is_occupied(dir) && clock_now_ms() < until_ms; again = true) {
        if (again)
            usleep(RETRY_US);
        if ((our_programs && !holds_only(dir, true)) || !move_to_leaf(dir))
            return;
        cgroup_hand_down(dir);
    }
}

/*
 * Runtimes mount a container's cgroup read-only unless it is privileged. This copy of the mount is
 * in no namespace, so the container's other processes still cannot write there.
 */
static int reopen_writable(int dir)
{
    struct mount_attr writable = {.attr_clr = MOUNT_ATTR_RDONLY};
    CLEANUP_CLOSE int copy =
        open_tree(dir, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);

    if (copy < 0 || mount_setattr(copy, "", AT_EMPTY_PATH, &writable, sizeof(writable)) < 0)
        return -EROFS;
    return checked(openat(copy, ".", OPEN_FOLDER));
}

/* To start a process in a cgroup takes the right to move one out of the common ancestor. */
static int check_writable(int dir)
{
    return faccessat(dir, ".", W_OK, AT_EACCESS) < 0 ||
                   faccessat(dir, "cgroup.procs", W_OK, AT_EACCESS) < 0
               ? -errno
               : 0;
}

static int explain(int code, const char *point, const char *home, struct error *error)
{
    if (code == EROFS)
        return error_set(error, EROFS,
                         "the cgroup v2 tree at %s is read-only: remount it read-write, or give "
                         "the container CAP_SYS_ADMIN and a PID namespace of its own",
                         point);
    if (code != EACCES && code != EPERM)
        return error_system(error, code, "cannot open the cgroup %s in %s", home, point);
    return error_set(error, EACCES,
                     "the cgroup %s is not ours to write: start Sandglass under `systemd-run "
                     "--user --scope -p Delegate=yes`",
                     home);
}

static int open_home(int top, const struct mount_line *line, const char *home, struct error *error)
{
    const char *below = home + strlen(line->root);
    CLEANUP_CLOSE int dir =
        checked(openat(top, *below ? below + (*below == '/') : ".", OPEN_FOLDER));
    int result = dir < 0 ? dir : check_writable(dir);
    bool was_read_only = result == -EROFS;

    if (was_read_only) {
        CLEANUP_CLOSE int read_only = dir;

        dir = reopen_writable(read_only);
        result = dir < 0 ? dir : check_writable(dir);
        if (result < 0 || !is_containers(dir, home, VISIT_MS))
            result = -EROFS;
    }
    if (result < 0)
        return explain(-result, line->point, home, error);
    /* A job's cgroup belongs to the daemon that runs it. */
    if (!cgroup_path_inside_a_tree(home)) {
        bool in_container = was_read_only ||
                            is_containers(dir, home, cgroup_withholds(dir) ? DOUBTFUL_VISIT_MS : 0);

        if (in_container || is_delegated(top, dir))
            vacate(dir, !in_container);
    }
    cgroup_hand_down(dir);
    return fd_take(&dir);
}

int cgroup_place_open(struct error *error)
{
    CLEANUP_BUFFER struct buffer table = {0};
    struct mount_line line;
    char home[PATH_MAX];

    int result = io_read_file(AT_FDCWD, MOUNTINFO_PATH, MOUNTINFO_MAX_BYTES, &table);
    if (result < 0)
        return error_system(error, -result, "cannot read " MOUNTINFO_PATH " (is /proc mounted?)");
    result = error_set(error, ENOENT,
                       "no cgroup v2 tree is mounted: boot with systemd.unified_cgroup_hierarchy=1,"
                       " or run `mount -t cgroup2 none /sys/fs/cgroup`");
    if (!read_home("/proc/self/cgroup", home))
        return result;
    for (char *cursor = table.data; result < 0 && mountinfo_next(&cursor, &line);) {
        if (strcmp(line.type, "cgroup2") != 0)
            continue;
        CLEANUP_CLOSE int top = open(line.point, OPEN_FOLDER);
        if (top < 0 || faccessat(top, "cgroup.controllers", F_OK, AT_EACCESS) < 0)
            continue; /* covered by a later mount */
        /* The kernel writes a cgroup outside our cgroup namespace with "..". */
        if (path_is_normal(home) && path_within(home, line.root))
            result = open_home(top, &line, home, error);
        else if (result == -ENOENT)
            result = error_set(error, EACCES,
                               "cannot find our own cgroup in the tree at %s, which was mounted "
                               "for another cgroup namespace: mount cgroup2 afresh",
                               line.point);
    }
    return result;
}
