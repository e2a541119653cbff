#include "executor/workspace/lulls.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "executor/workspace/calls.h"
#include "lib/io.h"

#define PAUSE_MS 20
#define CHECK_AGAIN_MS 200
#define THREADS_PER_PRUNING 256
#define SECOND_NS INT64_C(1000000000)
#define ZFS_SUPER_MAGIC 0x2fc12fc1

static int64_t now_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

/* The file says "running", or starts with the number of the call in which the thread is blocked. */
static bool may_be_in_call(int proc, pid_t thread)
{
    char path[32], text[16], *end;

    snprintf(path, sizeof(path), "%d/syscall", thread);
    if (io_read_small(proc, path, text, sizeof(text)) <= 0)
        return kill(thread, 0) == 0 || errno != ESRCH;
    long number = strtol(text, &end, 10);
    return end == text || calls_may_change((int)number);
}

static void prune(struct buffer *threads, int proc)
{
    pid_t *list = (pid_t *)threads->data;
    size_t kept = 0;

    for (size_t i = 0; i < threads->length / sizeof(*list); i++)
        if (may_be_in_call(proc, list[i]))
            list[kept++] = list[i];
    buffer_truncate(threads, kept * sizeof(*list));
}

void lulls_note_call(struct lull_watch *watch, int proc, pid_t thread)
{
    struct lull_history *history = watch->history;
    size_t count = watch->threads.length / sizeof(thread);

    /* A time stamp is never behind the coarse clock, nor ahead of the fine one. */
    if (!watch->check_ms && history->count > 0)
        history->ring[(history->count - 1) % LULLS_KEPT].to_ns = now_ns(CLOCK_REALTIME_COARSE);
    watch->check_ms = clock_now_ms() + PAUSE_MS;
    for (size_t i = count; i-- > 0;)
        if (((const pid_t *)watch->threads.data)[i] == thread)
            return;
    if (count % THREADS_PER_PRUNING == THREADS_PER_PRUNING - 1)
        prune(&watch->threads, proc);
    if (thread > 0)
        buffer_append(&watch->threads, &thread, sizeof(thread));
}

int64_t lulls_check(struct lull_watch *watch, int proc, int64_t now_ms)
{
    struct lull_history *history = watch->history;

    if (watch->check_ms && watch->check_ms <= now_ms) {
        prune(&watch->threads, proc);
        watch->check_ms = watch->threads.length > 0 ? now_ms + CHECK_AGAIN_MS : 0;
        if (!watch->check_ms)
            history->ring[history->count++ % LULLS_KEPT] =
                (struct lull){now_ns(CLOCK_REALTIME), INT64_MAX};
    }
    return watch->check_ms ?: INT64_MAX;
}

static int64_t in_ns(struct statx_timestamp time)
{
    return time.tv_sec * SECOND_NS + time.tv_nsec;
}

/* These stamp by our clock, to the nanosecond, and also stamp what is moved. */
static bool read_stamps(const char *path, struct statx *status)
{
    static const unsigned trusted[] = {EXT4_SUPER_MAGIC,     XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                       F2FS_SUPER_MAGIC,     ZFS_SUPER_MAGIC, TMPFS_MAGIC,
                                       OVERLAYFS_SUPER_MAGIC};
    CLEANUP_CLOSE int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct statfs system;

    if (fd < 0 || fstatfs(fd, &system) < 0 ||
        statx(fd, "", AT_EMPTY_PATH, STATX_TYPE | STATX_CTIME | STATX_BTIME, status) < 0 ||
        !(status->stx_mask & STATX_BTIME))
        return false;
    for (size_t i = 0; i < ARRAY_LENGTH(trusted); i++)
        if (trusted[i] == (unsigned)system.f_type)
            return true;
    return false;
}

int64_t lulls_find(const struct lull_history *history, const char *path)
{
    struct statx status;

    /* The broker does not see bind(). */
    if (history->count == 0 || !read_stamps(path, &status) || S_ISSOCK(status.stx_mode))
        return 0;
    int64_t born_ns = in_ns(status.stx_btime), changed_ns = in_ns(status.stx_ctime);

    for (size_t i = 0; i < MIN(history->count, LULLS_KEPT); i++)
        if (history->ring[i].from_ns < born_ns && born_ns <= changed_ns &&
            changed_ns < history->ring[i].to_ns)
            return history->ring[i].to_ns;
    return 0;
}

bool lulls_folder_predates(const char *folder, int64_t time_ns)
{
    struct statx status;

    return read_stamps(folder, &status) && in_ns(status.stx_ctime) < time_ns;
}
