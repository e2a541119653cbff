#include "executor/launcher/copies.h"

#include <fcntl.h>
#include <string.h>

#include "executor/launcher/furniture.h"
#include "lib/io.h"

#define LIST RECORDS_FOLDER "/copies"
#define MAX_LIST_BYTES (64 * MIB)

struct mark {
    uint64_t inode;
    int64_t bytes, seconds, nanoseconds;
};

static struct mark mark_of(const struct stat *status)
{
    return (struct mark){status->st_ino, status->st_size, status->st_ctim.tv_sec,
                         status->st_ctim.tv_nsec};
}

static int compare_marks(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct mark));
}

struct copies copies_open(int scratch)
{
    struct copies copies = {
        .list = openat(scratch, LIST, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600)};

    /* A list that has grown too long starts afresh, which at worst keeps more. */
    if (io_read_file(scratch, LIST, MAX_LIST_BYTES, &copies.known) < 0) {
        buffer_free(&copies.known);
        if (ftruncate(copies.list, 0) < 0)
            fd_close(&copies.list);
    }
    if (copies.known.length > 0)
        qsort(copies.known.data, copies.known.length / sizeof(struct mark), sizeof(struct mark),
              compare_marks);
    return copies;
}

void copies_close(struct copies *copies)
{
    fd_close(&copies->list);
    buffer_free(&copies->known);
}

void copies_record(const struct copies *copies, int dir, const char *name)
{
    struct stat status;

    if (copies->list < 0 || fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    const struct mark mark = mark_of(&status);
    io_write_all(copies->list, &mark, sizeof(mark));
}

bool copies_include(const struct copies *copies, const struct stat *status)
{
    const struct mark mark = mark_of(status);
    size_t count = copies->known.length / sizeof(mark);

    return count > 0 && bsearch(&mark, copies->known.data, count, sizeof(mark), compare_marks);
}
