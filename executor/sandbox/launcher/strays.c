/*
 * Other jobs of a shared box can change both trees meanwhile, and a path through /proc/self/fd
 * leads out of the box. So each step is one name in an open folder, and no symlink is followed.
 */
#include "executor/sandbox/launcher/strays.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>
#include <time.h>

#include "lib/path.h"

#define KEPT_FOLDER ".sandglass-kept"
#define GO_CACHE "go/pkg" /* the one common cache with no dot in its path */
#define MAX_DEPTH 128
#define NAMES_TOLD 3
/* Longer than the coarsest tick of the clock that stamps files. */
#define CLOCK_TICK_US 11000
#define ONLY_LOOK (-1)

struct walk {
    const struct layout *layout;
    struct stray_place place;
    bool is_home;
    struct timespec since;
    char path[MAX_DEPTH * (NAME_MAX + 1)]; /* from the place */
    bool has_file, has_change;
    int64_t bytes_left; /* hard links could make the copy far larger than the tmpfs */
    int failure;        /* the first; the walk goes on past it */
};

/* Opens for reading what `handle` is, even if the job has taken away its owner's right to. */
static int reopen(int handle, const struct stat *status)
{
    mode_t needed = S_ISDIR(status->st_mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", handle);
    if ((status->st_mode & needed) != needed)
        chmod(path, (status->st_mode & ALLPERMS) | needed);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

static int open_handle(int dir, const char *name, struct stat *status)
{
    CLEANUP_CLOSE int handle = host_openat(dir, name, O_PATH | O_NOFOLLOW, RESOLVE_NO_SYMLINKS);

    return handle >= 0 && fstat(handle, status) < 0 ? -errno : fd_take(&handle);
}

static DIR *open_listing(int handle, const struct stat *status)
{
    CLEANUP_CLOSE int fd = reopen(handle, status);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);

    if (fd < 0)
        errno = -fd;
    if (listing)
        fd_take(&fd);
    return listing;
}

static const char *next_name(DIR *listing)
{
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry->d_name;
    return NULL;
}

static int make_folder(int dir, const char *name, mode_t mode)
{
    if (mkdirat(dir, name, mode) < 0 && errno != EEXIST)
        return -errno;
    return host_openat(dir, name, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
}

/* Holes stay holes. */
static int copy_data(struct walk *walk, int source, int copy, off_t size)
{
    for (off_t at = 0; at < size && (at = lseek(source, at, SEEK_DATA)) >= 0;) {
        off_t end = lseek(source, at, SEEK_HOLE);

        if (end < 0 || lseek(copy, at, SEEK_SET) < 0)
            return -errno;
        if ((walk->bytes_left -= end - at) < 0)
            return -EFBIG;
        for (ssize_t sent = 1; at < end && sent > 0;)
            if ((sent = sendfile(copy, source, &at, end - at)) < 0)
                return -errno;
    }
    return ftruncate(copy, size) < 0 ? -errno : 0;
}

static int copy_file(struct walk *walk, int handle, const struct stat *status, int to,
                     const char *name)
{
    CLEANUP_CLOSE int source = reopen(handle, status);

    if (source < 0)
        return source;
    CLEANUP_CLOSE int copy = openat(to, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int result = copy < 0 ? -errno : copy_data(walk, source, copy, status->st_size);
    if (result < 0)
        return result;
    /* Not every file system has modes and times. */
    fchmod(copy, (status->st_mode & ACCESSPERMS) | S_IRUSR);
    futimens(copy, (const struct timespec[]){status->st_atim, status->st_mtim});
    return 0;
}

static int copy_link(int handle, int to, const char *name)
{
    char target[PATH_MAX] = {0};

    if (readlinkat(handle, "", target, sizeof(target) - 1) < 0 || symlinkat(target, to, name) < 0)
        return -errno;
    return 0;
}

/* What the box itself put there: a mount point, or one of the layout's links and files. */
static bool is_furniture(const struct walk *walk, const struct stat *status)
{
    const struct layout *layout = walk->layout;

    if (status->st_mode == S_IFREG && status->st_size == 0)
        return true;
    for (const struct entry *at = layout->entries; at < layout->entries + layout->count; at++)
        if (at->kind == (S_ISLNK(status->st_mode) ? ENTRY_SYMLINK : ENTRY_FILE) &&
            path_within(at->path, walk->place.path) &&
            strcmp(at->path + strlen(walk->place.path), walk->path) == 0)
            return true;
    return false;
}

static bool has_changed(const struct walk *walk, const struct stat *status)
{
    if (status->st_ctim.tv_sec != walk->since.tv_sec)
        return status->st_ctim.tv_sec > walk->since.tv_sec;
    return status->st_ctim.tv_nsec >= walk->since.tv_nsec;
}

static void visit(struct walk *walk, int from, const char *name, int to, int depth);

static int visit_folder(struct walk *walk, int handle, const struct stat *status, int to,
                        const char *name, int depth)
{
    if (depth == MAX_DEPTH - 1)
        return -ENAMETOOLONG;
    CLEANUP_CLOSE int copy =
        to == ONLY_LOOK ? -1 : make_folder(to, name, (status->st_mode & ACCESSPERMS) | S_IRWXU);
    if (to != ONLY_LOOK && copy < 0)
        return copy;
    DIR *listing = open_listing(handle, status);
    if (!listing)
        return -errno;
    for (const char *inside; (inside = next_name(listing));)
        visit(walk, dirfd(listing), inside, copy, depth + 1);
    closedir(listing);
    return 0;
}

static int visit_entry(struct walk *walk, int from, const char *name, int to, int depth)
{
    struct stat status, kept;
    CLEANUP_CLOSE int handle = open_handle(from, name, &status);

    if (handle < 0)
        return handle == -ENOENT ? 0 : handle;
    /* A rename stamps only what was renamed, so a folder's change counts for all that it holds. */
    if (S_ISDIR(status.st_mode)) {
        walk->has_change |= has_changed(walk, &status);
        return visit_folder(walk, handle, &status, to, name, depth);
    }
    if (!(S_ISREG(status.st_mode) || S_ISLNK(status.st_mode)) || is_furniture(walk, &status))
        return 0;
    walk->has_file = true;
    walk->has_change |= has_changed(walk, &status);
    if (to == ONLY_LOOK ||
        (!has_changed(walk, &status) && fstatat(to, name, &kept, AT_SYMLINK_NOFOLLOW) == 0))
        return 0;
    if (unlinkat(to, name, 0) < 0 && errno != ENOENT)
        return -errno;
    return S_ISLNK(status.st_mode) ? copy_link(handle, to, name)
                                   : copy_file(walk, handle, &status, to, name);
}

static void visit(struct walk *walk, int from, const char *name, int to, int depth)
{
    size_t length = strlen(walk->path);

    snprintf(walk->path + length, sizeof(walk->path) - length, "/%s", name);
    bool is_cache = walk->is_home && strcmp(walk->path, "/" GO_CACHE) == 0;
    int result = is_cache ? 0 : visit_entry(walk, from, name, to, depth);
    if (result < 0 && !walk->failure)
        walk->failure = -result;
    walk->path[length] = '\0';
}

/* The next name in the place that needs keeping, or of which that cannot be ruled out. */
static const char *next_stray(struct walk *walk, DIR *top)
{
    for (const char *name; (name = next_name(top));) {
        if (walk->is_home && name[0] == '.')
            continue;
        walk->has_file = walk->has_change = false;
        walk->failure = 0;
        visit(walk, dirfd(top), name, ONLY_LOOK, 0);
        if (walk->failure || (walk->has_file && walk->has_change))
            return name;
    }
    return NULL;
}

/* Through the tmpfs itself, where none of the host's folders is mounted. Sets walk->failure. */
static DIR *start_walk(const struct strays *strays, bool is_home, struct walk *walk)
{
    const struct layout *layout = strays->layout;
    struct stat status;

    walk->layout = layout;
    walk->place = is_home ? (struct stray_place){layout->home, SCRATCH_HOME} : layout->beside;
    walk->is_home = is_home;
    walk->path[0] = '\0';
    walk->failure = 0;
    if (!walk->place.path)
        return NULL;
    if (fstat(strays->scratch, &status) < 0) {
        walk->failure = errno;
        return NULL;
    }
    walk->since = status.st_mtim;
    CLEANUP_CLOSE int top = open_handle(strays->scratch, walk->place.in_scratch, &status);
    if (top < 0 || !S_ISDIR(status.st_mode)) {
        walk->failure = top >= 0 || top == -ENOENT || top == -ENOTDIR || top == -ELOOP ? 0 : -top;
        return NULL;
    }
    DIR *listing = open_listing(top, &status);
    walk->failure = listing ? 0 : errno;
    return listing;
}

static bool place_has_strays(const struct strays *strays, bool is_home)
{
    struct walk walk;
    DIR *top = start_walk(strays, is_home, &walk);

    if (!top)
        return walk.failure;
    bool found = next_stray(&walk, top);
    closedir(top);
    return found;
}

bool strays_exist(const struct strays *strays)
{
    return place_has_strays(strays, true) || place_has_strays(strays, false);
}

/* Appends its path to `path`. It is named after the tmpfs, so a shared box has one for its life. */
static int open_destination(const struct strays *strays, struct walk *walk, struct buffer *path)
{
    /* In a home, no later job could see a dot-folder. */
    const char *top_name = strays->layout->real_home < 0 ? KEPT_FOLDER : &KEPT_FOLDER[1];
    struct statvfs tmpfs;
    char name[24];

    if (strays->layout->plan->confinement.mode == MODE_READ_ONLY)
        return -EROFS;
    if (fstatvfs(strays->scratch, &tmpfs) < 0)
        return -errno;
    walk->bytes_left = tmpfs.f_blocks ? (int64_t)(tmpfs.f_blocks * tmpfs.f_frsize) : INT64_MAX;
    snprintf(name, sizeof(name), "%08x%s", (unsigned)tmpfs.f_fsid, walk->is_home ? "" : "-beside");
    buffer_printf(path, "%s/%s/%s", strays->layout->workspace, top_name, name);

    CLEANUP_CLOSE int workspace =
        strays->layout->real_home >= 0
            ? fcntl(strays->layout->real_home, F_DUPFD_CLOEXEC, 0)
            : host_openat(AT_FDCWD, strays->layout->workspace, O_PATH, RESOLVE_NO_SYMLINKS);
    CLEANUP_CLOSE int top = workspace < 0 ? workspace : make_folder(workspace, top_name, 0700);
    if (top < 0)
        return top;
    CLEANUP_CLOSE int ignore =
        openat(top, ".gitignore", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (ignore >= 0)
        io_write_all(ignore, "*\n", 2);
    return make_folder(top, name, 0700);
}

/* Returns 0 or the first errno, and appends the first few names. */
static int keep_all(struct walk *walk, DIR *top, int destination, struct buffer *names)
{
    int failure = destination < 0 ? -destination : 0;
    size_t count = 0;

    for (const char *name; (name = next_stray(walk, top)); count++) {
        if (count < NAMES_TOLD)
            buffer_printf(names, "%s%s/%s", count ? ", " : "", walk->is_home ? "~" : "..", name);
        if (destination >= 0)
            visit(walk, dirfd(top), name, destination, 0);
        failure = failure ? failure : walk->failure;
    }
    if (count > NAMES_TOLD)
        buffer_printf(names, " and %zu more", count - NAMES_TOLD);
    return failure;
}

/* False if another try might keep more. */
static bool keep_place(const struct strays *strays, bool is_home, struct buffer *note)
{
    CLEANUP_BUFFER struct buffer names = {0}, path = {0};
    struct walk walk;

    if (!place_has_strays(strays, is_home))
        return true;
    DIR *top = start_walk(strays, is_home, &walk);
    int failure = walk.failure;
    if (top) {
        CLEANUP_CLOSE int destination = open_destination(strays, &walk, &path);

        failure = keep_all(&walk, top, destination, &names);
        closedir(top);
    }
    buffer_printf(note, "%sThe job left %s in %s, which ends with the sandbox. ",
                  note->length ? " " : "", names.length ? buffer_string(&names) : "files",
                  is_home ? "its private home" : "a private temporary folder");
    if (failure)
        buffer_printf(note, "Not all of that could be copied to %s: %s.",
                      path.length ? buffer_string(&path) : "the workspace", strerror(failure));
    else
        buffer_printf(note, "A copy is kept in %s.", buffer_string(&path));
    return !failure || failure == EROFS;
}

void strays_keep(const struct strays *strays, struct buffer *note)
{
    struct timespec began[2] = {{.tv_nsec = UTIME_OMIT}};

    /* So that all that was written up to now is stamped before `began`. */
    usleep(CLOCK_TICK_US);
    clock_gettime(CLOCK_REALTIME_COARSE, &began[1]);
    bool kept_home = keep_place(strays, true, note);
    if (keep_place(strays, false, note) && kept_home)
        utimensat(strays->scratch, ".", began, 0);
}
