#include "executor/workspace/undo/store.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include "lib/changes.h"
#include "lib/path.h"
#include "lib/tree.h"
#include "lib/user_store.h"

#define REFLINK _IOW(0x94, 9, int) /* FICLONE, whose header clashes with sys/mount.h */

#define MAX_JOBS 1000
#define MAX_AGE_NS (INT64_C(1000000000) * 3600 * 24 * 7)
#define UNFINISHED_SPARED_S (INT64_C(3600) * 24)
/* The job waits for a copy, and so does the init. */
#define MAX_COPIED_BYTES (256 * MIB)
/* Such files are mostly sources. Build products must not use up the room before their turn. */
#define SMALL_BYTES MIB
#define DISK_RESERVE_BYTES (256 * MIB)
#define BLOCK_BYTES (4 * KIB)

struct number {
    char text[16];
};

static struct number name_of(uint32_t number)
{
    struct number name;

    snprintf(name.text, sizeof(name.text), "%u", number);
    return name;
}

static int64_t on_disk(int64_t size)
{
    return MIN(size, INT64_MAX / 4) / BLOCK_BYTES * BLOCK_BYTES + BLOCK_BYTES;
}

static int64_t size_limit(const struct layout *layout)
{
    return layout->plan->confinement.undo_bytes ?: INT64_MAX / 2;
}

/* Our own copies of the host's mounts come apart when the init leaves them. */
static int reopen_on_host(int host_root, const char *path, int ours)
{
    CLEANUP_CLOSE int theirs = host_openat(host_root, path, O_PATH, RESOLVE_IN_ROOT);
    struct stat first, second;

    if (ours < 0 || theirs < 0)
        return ours < 0 ? ours : theirs;
    if (fstat(ours, &first) < 0 || fstat(theirs, &second) < 0)
        return -errno;
    return first.st_dev == second.st_dev && first.st_ino == second.st_ino ? fd_take(&theirs)
                                                                          : -ESTALE;
}

static int open_root(int host_root, const char *path, int *folder, struct error *error)
{
    CLEANUP_CLOSE int ours = host_openat(AT_FDCWD, path, O_PATH, RESOLVE_NO_SYMLINKS);

    *folder = reopen_on_host(host_root, path, ours);
    if (*folder < 0)
        return error_system(error, -*folder, "cannot open %s for undo", path);
    version_add_root(path, *folder);
    return 0;
}

int store_open(struct layout *layout, int host_root, struct error *error)
{
    const char *top = layout_user_store(layout);
    const char *path = path_join(layout->arena, top, UNDO_STORE);
    CLEANUP_CLOSE int store = user_store_open(top, UNDO_STORE, true);
    struct place place;

    layout->undo_store = reopen_on_host(host_root, path, store);
    /* So that a sandbox is built again if the user deletes the store. */
    host_resolve(layout->host, path, &place);
    return open_root(host_root, layout->workspace, &layout->undo_workspace, error);
}

int store_open_git(struct layout *layout, int host_root, struct error *error)
{
    return layout->outer_git ? open_root(host_root, layout->outer_git, &layout->undo_git, error)
                             : 0;
}

int store_open_folder(int store, const char *id)
{
    return host_openat(store, id, O_RDONLY | O_DIRECTORY, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

static int create(int folder, const char *name)
{
    return checked(openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
}

static void write_at(struct keeper *keeper, const struct iovec *parts, int count, int64_t place)
{
    size_t length = parts[0].iov_len + (count > 1 ? parts[1].iov_len : 0);

    if (pwritev(keeper->journal, parts, count, place) != (ssize_t)length)
        keeper->header.gaps |= GAP_UNWRITTEN;
}

static void write_header(struct keeper *keeper)
{
    write_at(keeper, &(struct iovec){&keeper->header, sizeof(keeper->header)}, 1, 0);
}

int store_begin(struct keeper *keeper, const struct layout *layout, const char *id)
{
    int store = layout->undo_store;

    *keeper = (struct keeper){
        .layout = layout,
        .folder = -1,
        .journal = -1,
        .header = {JOURNAL_MAGIC, JOURNAL_VERSION, .began_ns = journal_now_ns(),
                   .limit = size_limit(layout)},
        .journal_bytes = sizeof(keeper->header),
    };
    int result = store < 0 ? store : checked(mkdirat(store, id, 0700));
    if (result == 0)
        result = keeper->folder = store_open_folder(store, id);
    if (result >= 0)
        result = checked(flock(keeper->folder, LOCK_EX | LOCK_NB));
    if (result >= 0)
        result = checked(symlinkat(layout->workspace, keeper->folder, UNDO_WORKSPACE_LINK));
    if (result >= 0)
        result = keeper->journal = create(keeper->folder, JOURNAL_NAME);
    write_header(keeper);
    return MIN(result, 0);
}

int64_t store_append(struct keeper *keeper, const struct change *change)
{
    const struct iovec parts[] = {{(void *)&change->entry, sizeof(change->entry)},
                                  {(void *)change->path, change->entry.path_bytes}};
    int64_t place = keeper->journal_bytes;

    /* After a hole, nothing could be read. */
    if (keeper->header.gaps & GAP_UNWRITTEN)
        return -1;
    write_at(keeper, parts, 2, place);
    keeper->journal_bytes += (int64_t)(parts[0].iov_len + parts[1].iov_len);
    return keeper->header.gaps & GAP_UNWRITTEN ? -1 : place;
}

void store_update(struct keeper *keeper, const struct change *change, int64_t place)
{
    if (place >= 0)
        write_at(keeper, &(struct iovec){(void *)&change->entry, sizeof(change->entry)}, 1, place);
}

void store_note_gap(struct keeper *keeper, enum gap gap)
{
    if (keeper->header.gaps & gap)
        return;
    keeper->header.gaps |= gap;
    write_header(keeper);
}

static int check_room(const struct keeper *keeper, int64_t size)
{
    int64_t limit = size_limit(keeper->layout);
    struct statvfs disk;

    if (keeper->header.gaps & GAP_UNWRITTEN)
        return -ENXIO;
    if (keeper->header.bytes + keeper->journal_bytes + on_disk(size) >
        (size > SMALL_BYTES ? limit - limit / 4 : limit))
        return -EDQUOT;
    /* On a full disk, a job that deletes large files must get the space. */
    if (size > SMALL_BYTES && fstatvfs(keeper->folder, &disk) == 0 && disk.f_blocks &&
        (int64_t)(disk.f_bavail * disk.f_frsize) < DISK_RESERVE_BYTES + MIN(size, MAX_COPIED_BYTES))
        return -ENOSPC;
    return 0;
}

int store_copy(int from, int to, int64_t size, int64_t max_bytes)
{
    if (size == 0 || ioctl(to, REFLINK, from) == 0)
        return 0;
    if (size > max_bytes)
        return -EFBIG;
    for (off_t done = 0; done < size;) {
        ssize_t sent = sendfile(to, from, &done, size - done);

        if (sent <= 0)
            return sent < 0 ? -errno : 0;
    }
    return 0;
}

bool store_copy_attributes(int from, int to)
{
    static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    ssize_t length = flistxattr(from, names, sizeof(names));
    struct stat old, new;
    bool kept = fstat(from, &old) < 0 || fstat(to, &new) < 0 || old.st_gid == new.st_gid ||
                fchown(to, (uid_t)-1, old.st_gid) == 0;

    for (const char *name = names; name < names + MAX(length, 0); name += strlen(name) + 1) {
        ssize_t size = fgetxattr(from, name, value, sizeof(value));

        if (size >= 0 && fsetxattr(to, name, value, size, 0) < 0 && errno == EINVAL)
            kept = false;
    }
    return kept;
}

static int copy_target(int link, int to)
{
    char target[PATH_MAX];
    ssize_t length = readlinkat(link, "", target, sizeof(target));

    return length < 0 ? -errno : io_write_all(to, target, length);
}

/* With `exactly`, a copy that cannot have the file's group and ACL fails. */
static int save_copy(struct keeper *keeper, const char *path, const struct version *now,
                     const char *name, bool exactly)
{
    CLEANUP_CLOSE int from =
        S_ISLNK(now->mode) ? version_open_any(path, O_PATH | O_NOFOLLOW) : version_open(path);
    CLEANUP_CLOSE int to = from < 0 ? from : create(keeper->folder, name);

    if (to < 0)
        return to;
    int result = S_ISLNK(now->mode) ? copy_target(from, to)
                                    : store_copy(from, to, now->size, MAX_COPIED_BYTES);
    if (result == 0 && S_ISREG(now->mode) && !store_copy_attributes(from, to) && exactly)
        result = -ENOTSUP;
    if (result < 0)
        unlinkat(keeper->folder, name, 0);
    return result;
}

/* link() follows symlinks on the way, and the job may just have made one. */
static bool save_link(struct keeper *keeper, const char *path, const struct version *now,
                      const char *name)
{
    struct version linked;

    if (!S_ISREG(now->mode) || version_link(path, keeper->folder, name) < 0)
        return false;
    CLEANUP_CLOSE int file = openat(keeper->folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (version_of(file, &linked) == 0 && linked.inode == now->inode)
        return true;
    unlinkat(keeper->folder, name, 0);
    return false;
}

void store_save(struct keeper *keeper, const char *path, const struct version *now, bool doomed,
                struct journal_entry *entry)
{
    struct number name = name_of(entry->saved_as = ++keeper->files);
    int result = check_room(keeper, now->size);
    /* A link can be written through another name, and keeps IN_DELETE_SELF from a watcher. */
    bool link_first = doomed && now->links == 1 && now->size > SMALL_BYTES;

    entry->content = CONTENT_LINKED;
    if (result == 0 && !(link_first && save_link(keeper, path, now, name.text))) {
        result = save_copy(keeper, path, now, name.text, doomed && now->links == 1);
        if (result < 0 && doomed && !link_first && save_link(keeper, path, now, name.text)) {
            result = 0;
        } else {
            result = result == -ENOTSUP ? save_copy(keeper, path, now, name.text, false) : result;
            entry->content = CONTENT_COPIED;
        }
    }
    entry->failure = -result;
    if (result < 0)
        entry->content = CONTENT_UNSAVED;
    else
        keeper->header.bytes += on_disk(entry->before.size);
}

void store_discard(struct keeper *keeper, const struct journal_entry *entry)
{
    if ((entry->content == CONTENT_COPIED || entry->content == CONTENT_LINKED) &&
        unlinkat(keeper->folder, name_of(entry->saved_as).text, 0) == 0)
        keeper->header.bytes -= on_disk(entry->before.size);
}

int store_open_saved(int folder, const struct journal_entry *entry)
{
    const int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    struct number name = name_of(entry->saved_as);
    int file = checked(openat(folder, name.text, flags));

    /* A link has the file's own mode. */
    if (file == -EACCES && fchmodat(folder, name.text, S_IRUSR, 0) == 0)
        file = checked(openat(folder, name.text, flags));
    return file;
}

int store_read_header(int folder, struct journal_header *header)
{
    CLEANUP_CLOSE int journal = openat(folder, JOURNAL_NAME, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

    return read(journal, header, sizeof(*header)) == sizeof(*header) &&
                   header->version == JOURNAL_VERSION
               ? 0
               : -EBADMSG;
}

struct kept_job {
    char id[UNDO_ID_BYTES];
    int64_t ended_ns, bytes, limit;
};

static int newest_first(const void *left, const void *right)
{
    const struct kept_job *a = left, *b = right;

    return (a->ended_ns < b->ended_ns) - (a->ended_ns > b->ended_ns);
}

/* A job whose init was killed has no figures in its header. False for one that still runs. */
static bool measure(int store, struct kept_job *job)
{
    CLEANUP_CLOSE int folder = store_open_folder(store, job->id);
    struct journal_header header;
    struct version version;

    if (store_read_header(folder, &header) < 0)
        header = (struct journal_header){0};
    job->ended_ns = header.ended_ns;
    job->limit = header.limit ?: INT64_MAX;
    job->bytes = MAX(MIN(header.bytes, INT64_MAX / 4), 0);
    if (job->ended_ns)
        return true;
    /* An empty one may be about to be locked. */
    if (faccessat(folder, UNDO_WORKSPACE_LINK, F_OK, AT_SYMLINK_NOFOLLOW) == 0 &&
        flock(folder, LOCK_SH | LOCK_NB) < 0)
        return false;
    job->bytes = MAX(tree_bytes(store, job->id), 0);
    job->ended_ns = version_of(folder, &version) == 0 ? version.mtime_ns : 0;
    return job->ended_ns != 0;
}

static void evict(int proc, int store, const char *id)
{
    CLEANUP_CLOSE int folder = store_open_folder(store, id);
    struct stat status;

    if (flock(folder, LOCK_EX | LOCK_NB) < 0 ||
        (fstatat(folder, STORE_UNFINISHED, &status, 0) == 0 &&
         status.st_mtime > time(NULL) - UNFINISHED_SPARED_S))
        return;
    /* First, so that a removal that is cut short leaves nothing that seems whole. */
    unlinkat(folder, JOURNAL_NAME, 0);
    tree_remove(proc, store, id);
}

static void prune(const struct layout *layout, int proc)
{
    CLEANUP_DIR DIR *listing = io_list_folder(store_open_folder(layout->undo_store, "."));
    CLEANUP_BUFFER struct buffer found = {0};
    int64_t held = 0, oldest_ns = journal_now_ns() - MAX_AGE_NS;

    for (const struct dirent *entry; (entry = io_next_entry(listing));) {
        struct kept_job job;

        if (!changes_id_is_valid(entry->d_name))
            continue;
        memcpy(job.id, entry->d_name, strlen(entry->d_name) + 1);
        if (measure(layout->undo_store, &job))
            buffer_append(&found, &job, sizeof(job));
    }
    struct kept_job *jobs = (struct kept_job *)found.data;
    size_t count = found.length / sizeof(*jobs);
    if (count > 0)
        qsort(jobs, count, sizeof(*jobs), newest_first);
    for (size_t i = 0; i < count; i++) {
        held = MIN(held + jobs[i].bytes, INT64_MAX / 2);
        /* By its own limit, or one call with a small one would cost the user every other job. */
        if (i >= MAX_JOBS || held > jobs[i].limit || jobs[i].ended_ns < oldest_ns)
            evict(proc, layout->undo_store, jobs[i].id);
    }
}

void store_end(struct keeper *keeper, int proc, const char *id, bool kept)
{
    keeper->header.ended_ns = journal_now_ns();
    keeper->header.bytes += keeper->journal_bytes;
    write_header(keeper);
    fd_close(&keeper->journal);
    /* With the lock still held, which spares this job. */
    if (keeper->folder >= 0 && kept)
        prune(keeper->layout, proc);
    else if (keeper->folder >= 0)
        tree_remove(proc, keeper->layout->undo_store, id);
    /* A stub that was cloned meanwhile may not have closed its copy yet. */
    flock(keeper->folder, LOCK_UN);
    fd_close(&keeper->folder);
}
