#include "executor/launcher/proc.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "executor/launcher/credentials.h"
#include "executor/launcher/stage.h"
#include "lib/io.h"

#define PROC ROOT "/proc"
#define VIEW "proc-view"   /* in the stage, read-only */
#define OUTER "outer-proc" /* in the stage too */
#define SEGMENT_LIST "sysvipc/shm"
#define MAX_FIRST_PID 900000

/* Root's own files further down, where looking at every mode would take milliseconds. */
static const char *const deep_secrets[] = {
    PROC "/{keys,tty/driver/}",
    PROC "/sys/{kernel/cad_pid,kernel/usermodehelper/,vm/mmap_rnd_bits,vm/mmap_rnd_compat_bits}",
    PROC "/sys/net/{ipv4/tcp_fastopen_key,ipv6/conf/*/stable_secret}",
    ROOT "/sys/kernel/mm/{damon,page_idle}/",
    ROOT "/sys/devices/system/cpu/{cpu[0-9]*/crash_notes*,cpufreq/*/cpuinfo_cur_freq}",
};

/* By path, which is several times quicker: nobody else can alter these. */
static int cover(const char *source, const char *target)
{
    return mount(source, target, NULL, MS_BIND, NULL) < 0 && errno != ENOENT ? -errno : 0;
}

static int cover_top_entry(int view, const struct dirent *entry)
{
    char source[sizeof(VIEW "/") + NAME_MAX] = STAND_INS "/" BLANK_FILE;
    char target[sizeof(PROC "/") + NAME_MAX];
    struct stat status;

    if (fstatat(view, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -errno;
    if (S_ISDIR(status.st_mode) || (status.st_mode & S_IROTH))
        snprintf(source, sizeof(source), VIEW "/%s", entry->d_name);
    snprintf(target, sizeof(target), PROC "/%s", entry->d_name);
    return cover(source, target);
}

/*
 * Uid 0 can write /proc/sys and the init's files, and its chmod() here would reach every /proc on
 * the machine. So all but the jobs' own folders become read-only, or hidden.
 */
static int cover_top(void)
{
    int result = stage_read_only(PROC, VIEW);
    CLEANUP_DIR DIR *listing = result < 0 ? NULL : opendir(VIEW);

    if (!listing)
        return result < 0 ? result : -errno;
    for (const struct dirent *entry; result == 0 && (entry = io_next_entry(listing));) {
        bool is_job = strtol(entry->d_name, NULL, 10) > 1;

        if (entry->d_type != DT_LNK && entry->d_name[0] != '.' && !is_job)
            result = cover_top_entry(dirfd(listing), entry);
    }
    return result < 0 ? result : -errno;
}

static int hide_matches(const char *pattern)
{
    glob_t found = {0};
    int result =
        glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &found) == GLOB_NOSPACE ? -ENOMEM : 0;

    for (size_t i = 0; result == 0 && i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];

        result = cover(path[strlen(path) - 1] == '/' ? STAND_INS "/" BLANK_FOLDER
                                                     : STAND_INS "/" BLANK_FILE,
                       path);
    }
    globfree(&found);
    return result;
}

/* If every job began at pid 2, the pid file that a killed one left would name the next. */
static int scatter_pids(int proc)
{
    char number[16];

    ssize_t length = io_read_small(proc, "sys/kernel/pid_max", number, sizeof(number));
    if (length < 0)
        return (int)length;
    uint32_t range = (uint32_t)MIN(strtoul(number, NULL, 10), MAX_FIRST_PID);
    snprintf(number, sizeof(number), "%u", arc4random_uniform(range));
    int result = io_write_small(proc, "sys/kernel/ns_last_pid", number);
    return result == -ENOENT ? 0 : result; /* a kernel without CONFIG_CHECKPOINT_RESTORE */
}

/* Left open for observer/stores.c's pidfd_getfd(). A kernel may have no System V IPC. */
static int hold_segment_list(int dir, const char *path)
{
    return openat(dir, path, O_RDONLY | O_CLOEXEC) < 0 && errno != ENOENT ? -errno : 0;
}

int proc_explain(int code, const char *what, struct error *error)
{
    return error_system(error, code, "cannot %s%s", what,
                        code == EPERM ? " (without root, a container's /proc must be unmasked: "
                                        "--security-opt unmask=ALL, or systempaths=unconfined)"
                                      : "");
}

int proc_set(const char *name, const char *value)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "/proc/%s", name);
    int result = io_write_small(AT_FDCWD, path, value);
    if (result != -EROFS)
        return result;
    CLEANUP_CLOSE int context = fsopen("proc", FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -errno;
    CLEANUP_CLOSE int fresh = fsmount(context, FSMOUNT_CLOEXEC, 0);
    return fresh < 0 ? -errno : io_write_small(fresh, name, value);
}

int proc_mount_fresh(const char *path)
{
    if ((mkdir(path, 0555) < 0 && errno != EEXIST) ||
        mount("proc", path, "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return -errno;
    CLEANUP_CLOSE int proc = open(path, O_PATH | O_CLOEXEC);
    int result = proc < 0 ? -errno : scatter_pids(proc);

    return result < 0 ? result : hold_segment_list(proc, SEGMENT_LIST);
}

int proc_open_outer(int host_root)
{
    /* Only root may mount a /proc of the host's PID namespace. */
    if (credentials_are_rootless())
        return checked(openat(host_root, "proc", O_PATH | O_CLOEXEC));
    if (mkdir(OUTER, 0555) < 0 ||
        mount("proc", OUTER, "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, "subset=pid") < 0)
        return -errno;
    return checked(open(OUTER, O_PATH | O_CLOEXEC));
}

static int mount_anchors(void)
{
    if ((mkdir(PROC, 0555) < 0 && errno != EEXIST) || mount(PIDS, PROC, NULL, MS_BIND, NULL) < 0)
        return -errno;
    return hold_segment_list(AT_FDCWD, PROC "/" SEGMENT_LIST);
}

int proc_mount(const struct plan *plan)
{
    uid_t uid = plan->user.uid;
    int result = plan->use == SANDBOX_SHARED ? mount_anchors() : proc_mount_fresh(PROC);

    /* Anyone else is kept out by the files' own modes. */
    if (result == 0 && uid == 0)
        result = cover_top();
    for (size_t i = 0; result == 0 && uid == 0 && i < ARRAY_LENGTH(deep_secrets); i++)
        result = hide_matches(deep_secrets[i]);
    return result;
}
