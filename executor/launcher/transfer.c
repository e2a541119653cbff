#include "executor/launcher/transfer.h"

#include <limits.h>
#include <string.h>
#include <sys/prctl.h>

#include "lib/archive.h"
#include "lib/io.h"

static int write_output(void *owner, const void *data, size_t length, struct error *error)
{
    int result = io_write_all(STDOUT_FILENO, data, length);

    (void)owner;
    return result < 0 ? error_system(error, result, "cannot pass the file on") : 0;
}

static ssize_t read_input(void *owner, void *data, size_t capacity, struct error *error)
{
    ssize_t length = TEMP_FAILURE_RETRY(read(STDIN_FILENO, data, capacity));

    (void)owner;
    return length < 0 ? error_system(error, errno, "cannot receive the file") : length;
}

static int receive(const char *path, bool make_parents, struct arena *arena, struct error *error)
{
    struct archive_unpacking unpacking = {
        .path = path, .follows = true, .make_parents = make_parents, .read = read_input};
    char real[PATH_MAX];

    archive_tidy_on_signals();
    int result = archive_unpack(&unpacking, arena, error);
    if (result == 0 && realpath(unpacking.placed, real))
        io_write_all(STDOUT_FILENO, real, strlen(real));
    return result;
}

static bool has_option(char **argv, const char *option)
{
    for (argv += TRANSFER_PATH + 1; *argv; argv++)
        if (strcmp(*argv, option) == 0)
            return true;
    return false;
}

int transfer_main(char **argv)
{
    CLEANUP_ARENA struct arena arena = {0};
    const char *path = argv[TRANSFER_PATH], *home = getenv("HOME");
    struct error error;
    int result;

    prctl(PR_SET_NAME, argv[0]);
    if (home && path[0] == '~' && (!path[1] || path[1] == '/'))
        path = arena_printf(&arena, "%s%s", home, path + 1);
    if (strcmp(argv[TRANSFER_VERB], TRANSFER_WRITE) == 0)
        result = receive(path, has_option(argv, TRANSFER_PARENTS), &arena, &error);
    else
        result = archive_pack(&(struct archive_packing){.path = path,
                                                        .bare = !has_option(argv, TRANSFER_TREE),
                                                        .write = write_output},
                              &error);
    if (result < 0)
        log_line("%s", error.message);
    return -result;
}
