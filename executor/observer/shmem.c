#include "executor/observer/shmem.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "executor/observer/diagnosis/procfs.h"

#define BLOCK_BYTES 512
#define SEGMENT_NAME "/SYSV"

struct file {
    dev_t device;
    uint64_t inode;
    int64_t bytes;
};

static int compare_files(const void *left, const void *right)
{
    const struct file *a = left, *b = right;

    if (a->device != b->device)
        return a->device < b->device ? -1 : 1;
    return (a->inode > b->inode) - (a->inode < b->inode);
}

/* Every memfd, System V segment and shared anonymous mapping is on one hidden tmpfs. */
static dev_t find_memfd_device(void)
{
    CLEANUP_CLOSE int memfd = memfd_create("device", MFD_CLOEXEC);
    struct stat status;

    return memfd < 0 || fstat(memfd, &status) < 0 ? 0 : status.st_dev;
}

static bool is_open_for_writing(int folder, const char *fd)
{
    struct stat link;

    return fstatat(folder, fd, &link, AT_SYMLINK_NOFOLLOW) == 0 && (link.st_mode & S_IWUSR);
}

/* Returns whether the process holds a temporary file open for writing. */
static bool add_files_of(pid_t pid, dev_t tmpfs, struct shmem_files *found)
{
    CLEANUP_DIR DIR *list = proc_list(pid, "fd");
    bool writes = false;

    for (const struct dirent *entry; (entry = io_next_entry(list));) {
        struct statx status;

        /* With this flag no FUSE or NFS server is asked. */
        if (statx(dirfd(list), entry->d_name, AT_STATX_DONT_SYNC, STATX_INO | STATX_BLOCKS,
                  &status) < 0)
            continue;
        struct file file = {makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino,
                            (int64_t)status.stx_blocks * BLOCK_BYTES};
        bool written = file.device == tmpfs && is_open_for_writing(dirfd(list), entry->d_name);

        writes |= written;
        if (written || file.device == found->memfd_device)
            buffer_append(&found->files, &file, sizeof file);
    }
    return writes;
}

static int64_t bytes_written_by(pid_t pid)
{
    char text[512];

    return proc_read(pid, text, sizeof text, "io") < 0 ? 0 : io_keyed_number(text, "wchar");
}

void shmem_find_open(const struct buffer *pids, const struct stores *stores,
                     struct shmem_files *found)
{
    int64_t ever_written = 0;

    *found = (struct shmem_files){.memfd_device = find_memfd_device()};
    for (size_t i = 0; i < pids->length / sizeof(pid_t); i++) {
        pid_t pid = ((const pid_t *)pids->data)[i];

        if (add_files_of(pid, stores->tmpfs, found))
            ever_written += bytes_written_by(pid);
    }
    struct file *files = (struct file *)found->files.data;
    size_t count = found->files.length / sizeof *files;

    if (count > 1)
        qsort(files, count, sizeof *files, compare_files);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && compare_files(&files[i - 1], &files[i]) == 0)
            continue;
        if (files[i].device == found->memfd_device)
            found->memfd_bytes += files[i].bytes;
        else
            found->written_bytes += files[i].bytes;
    }
    found->written_bytes = MIN(found->written_bytes, ever_written);
}

static bool is_open(const struct shmem_files *open, const struct file *file)
{
    size_t count = open->files.length / sizeof *file;

    return count > 0 && bsearch(file, open->files.data, count, sizeof *file, compare_files);
}

/* The sum for a mapping, or NULL. `heading` is "RANGE MODE OFFSET MAJOR:MINOR INODE NAME". */
static int64_t *sum_for(char *heading, const struct stores *stores, const struct shmem_files *open,
                        struct shmem_mapped *mapped)
{
    strsep(&heading, " ");
    const char *mode = strsep(&heading, " ");
    strsep(&heading, " ");
    if (!heading)
        return NULL;
    int64_t *store = strchr(mode, 'w') && strchr(mode, 's') ? &mapped->writable_store_bytes
                                                            : &mapped->other_bytes;
    unsigned major = (unsigned)strtoul(heading, &heading, 16);
    unsigned minor = (unsigned)strtoul(heading + (*heading == ':'), &heading, 16);
    struct file file = {.device = makedev(major, minor), .inode = strtoull(heading, &heading, 10)};

    if (file.device == 0)
        return NULL;
    if (file.device == stores->tmpfs)
        return store;
    if (file.device != open->memfd_device)
        return NULL;
    /* A segment's inode number is its id, which a memfd's may equal. */
    if (strncmp(heading + strspn(heading, " "), SEGMENT_NAME, strlen(SEGMENT_NAME)) == 0)
        return stores->has_segments ? store : NULL;
    return is_open(open, &file) ? &mapped->other_bytes : NULL;
}

struct shmem_mapped shmem_find_mapped(pid_t pid, const struct stores *stores,
                                      const struct shmem_files *open)
{
    struct shmem_mapped mapped = {0};
    CLEANUP_FREE char *line = NULL;
    size_t capacity = 0;
    int64_t *sum = NULL, share_kib = 0;
    char path[32];

    snprintf(path, sizeof path, "/proc/%d/smaps", pid);
    FILE *maps = fopen(path, "re");

    if (!maps)
        return mapped;
    while (getline(&line, &capacity, maps) > 0) {
        if (line[strcspn(line, ":-")] == '-') {
            sum = sum_for(line, stores, open, &mapped);
        } else if (sum && *proc_field(line, "Pss")) {
            share_kib = io_keyed_number(line, "Pss");
        } else if (sum && *proc_field(line, "Anonymous")) {
            /* Pages that a MAP_PRIVATE mapping has copied are already in Pss_Anon. */
            share_kib -= io_keyed_number(line, "Anonymous");
            *sum += MAX(share_kib, 0) * KIB;
        }
    }
    (void)fclose(maps);
    return mapped;
}
