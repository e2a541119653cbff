/*
 * An archive that comes out of a sandbox. Whatever its bytes, it makes nothing outside its
 * destination, sets no setuid, setgid or sticky bit, and leaves no temporary file.
 */
#include <fcntl.h>
#include <ftw.h>

#include "lib/archive.h"
#include "lib/fields.h"
#include "lib/io.h"
#include "lib/path.h"
#include "lib/tree.h"
#include "tests/fuzz/fuzz.h"

static char top[] = "/tmp/sandglass-fuzz-XXXXXX";
static const char *destination;

static ssize_t give(void *owner, void *data, size_t capacity, struct error *error)
{
    struct bytes *rest = owner;
    size_t length = MIN(capacity, rest->length);

    (void)error;
    memcpy(data, rest->data, length);
    *rest = (struct bytes){rest->data + length, rest->length - length};
    return (ssize_t)length;
}

static int check(const char *path, const struct stat *status, int type, struct FTW *place)
{
    REQUIRE(path_within(path, destination) || path_within(destination, path));
    REQUIRE(type == FTW_NS || !(status->st_mode & (S_ISUID | S_ISGID | S_ISVTX)));
    REQUIRE(strncmp(path + place->base, ".sandglass-", strlen(".sandglass-")) != 0);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP_ARENA struct arena arena = {0};
    CLEANUP_CLOSE int proc = open("/proc", O_PATH | O_CLOEXEC);
    struct bytes rest = {(const char *)data, size};

    /* No link may lead out of `top`, in case one were followed; and no name may pass for ours. */
    if (memmem(data, size, "\0/", 2) || memmem(data, size, "../..", 5) ||
        memmem(data, size, ".sandglass-", strlen(".sandglass-")))
        return -1;
    memset(top + strlen(top) - 6, 'X', 6);
    REQUIRE(mkdtemp(top) != NULL);
    const char *folder = path_join(&arena, top, "a/b");
    io_make_folders(folder, S_IRWXU);
    destination = path_join(&arena, folder, "copy");
    archive_unpack(
        &(struct archive_unpacking){.path = folder, .name = "copy", .read = give, .owner = &rest},
        &arena, &(struct error){0});
    nftw(top, check, 16, FTW_PHYS);
    REQUIRE(tree_remove(proc, AT_FDCWD, top) == 0);
    return 0;
}
