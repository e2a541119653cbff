#include "executor/observer/folders.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <time.h>

#include "executor/observer/diagnosis/procfs.h"

#define SEARCH_MS 600 /* well within PROBE_TIMEOUT_MS */
#define DEPTH_MAX 128

struct search {
    uid_t caller;
    const struct mount_classes *mounts;
    int64_t since_ms; /* in real time, as time stamps are */
    int64_t until_ms;
    struct buffer tops; /* the mount and the inode of each that has been searched */
    enum folder_finding finding;
};

/* It asks no FUSE server, and so does not wait at a mount point of one. */
static bool examine(int folder, const char *name, struct statx *status)
{
    return statx(folder, name,
                 AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC,
                 STATX_BASIC_STATS | STATX_MNT_ID, status) == 0;
}

/* As for eBPF, a change to an empty file may be only a retry loop's `>out`. */
static bool has_changed(const struct search *search, const struct statx *status)
{
    int64_t changed_ms = status->stx_ctime.tv_sec * 1000 + status->stx_ctime.tv_nsec / 1000000;

    return changed_ms >= search->since_ms &&
           (S_ISDIR(status->stx_mode) || (S_ISREG(status->stx_mode) && status->stx_size > 0));
}

/* The verdict must not tell a caller of changes that it could not see for itself. */
static bool may_enter(const struct search *search, const struct statx *status)
{
    return S_ISDIR(status->stx_mode) &&
           (search->caller == 0 || search->caller == geteuid() ||
            search->caller == status->stx_uid || (~status->stx_mode & (S_IROTH | S_IXOTH)) == 0);
}

static void visit(struct search *search, int folder, const char *name, int depth)
{
    struct statx status;

    if (!examine(folder, name, &status) ||
        (depth > 0 && status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return;
    if (has_changed(search, &status)) {
        search->finding = FOLDERS_CHANGED;
        return;
    }
    if (!may_enter(search, &status))
        return;
    int fd = openat(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    CLEANUP_DIR DIR *list = io_list_folder(fd < 0 ? -errno : fd);

    if (!list) {
        if (errno != EACCES)
            search->finding = FOLDERS_UNKNOWN;
        return;
    }
    for (const struct dirent *entry;
         search->finding != FOLDERS_CHANGED && (entry = io_next_entry(list));) {
        if (depth == DEPTH_MAX || clock_now_ms() > search->until_ms) {
            search->finding = FOLDERS_UNKNOWN;
            return;
        }
        visit(search, dirfd(list), entry->d_name, depth + 1);
    }
}

static void search_from(struct search *search, const char *path, bool whole_mount)
{
    CLEANUP_CLOSE int top = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct statx status;
    struct statfs usage;

    if (search->finding == FOLDERS_CHANGED || top < 0 || !examine(top, "", &status))
        return;
    if (!mount_classes_is_local(search->mounts, (int64_t)status.stx_mnt_id)) {
        search->finding = FOLDERS_UNKNOWN;
        return;
    }
    if (statfs(path, &usage) < 0 || (usage.f_flags & ST_RDONLY))
        return;
    for (int i = 0;
         whole_mount && i < DEPTH_MAX && !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT); i++) {
        CLEANUP_CLOSE int below = top;

        top = openat(below, "..", O_PATH | O_CLOEXEC);
        if (top < 0 || !examine(top, "", &status))
            return;
    }
    const uint64_t key[] = {status.stx_mnt_id, status.stx_ino};

    if (search->tops.length && memmem(search->tops.data, search->tops.length, key, sizeof key))
        return;
    buffer_append(&search->tops, key, sizeof key);
    visit(search, top, ".", 0);
}

static void search_each_tmpfs(struct search *search, pid_t tid)
{
    CLEANUP_BUFFER struct buffer table = {0};
    struct mount_line mount;

    proc_read_whole(tid, "mountinfo", &table);
    for (char *cursor = table.data, path[PATH_MAX]; mountinfo_next(&cursor, &mount);) {
        if (!mount.writable || strcmp(mount.type, "tmpfs") != 0)
            continue;
        snprintf(path, sizeof path, "/proc/%d/root%s", tid, mount.point);
        search_from(search, path, false);
    }
}

enum folder_finding folders_search(const struct task_table *table, uid_t caller,
                                   const struct mount_classes *mounts, int64_t since_ms)
{
    struct search search = {caller, mounts, .until_ms = clock_now_ms() + SEARCH_MS};
    pid_t first = table->threads->history.tid;
    bool sandboxed = proc_has_own_namespace(first, "ns/mnt");
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    search.since_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000 - (clock_now_ms() - since_ms);
    if (sandboxed)
        search_each_tmpfs(&search, first);
    for (size_t i = 0; i < table->process_count; i++) {
        char path[32];

        snprintf(path, sizeof path, "/proc/%d/cwd",
                 table->threads[table->processes[i].first_thread].history.tid);
        search_from(&search, path, sandboxed);
    }
    buffer_free(&search.tops);
    return search.finding;
}
