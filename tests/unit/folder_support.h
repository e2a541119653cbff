/* A test listed with IN_FOLDER() runs in an empty folder of its own, and has a loop in *state. */
#pragma once

#include "tests/unit/loop_support.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

static inline int enter_new_folder(void **state)
{
    char folder[] = "/tmp/sandglass-unit-XXXXXX";

    return mkdtemp(folder) && chdir(folder) == 0 ? make_loop(state) : -1;
}

static inline int remove_entry(const char *path, const struct stat *found, int type,
                               struct FTW *place)
{
    (void)found, (void)type, (void)place;
    return remove(path);
}

static inline int remove_the_folder(void **state)
{
    char folder[PATH_MAX];

    free_loop(state);
    if (!getcwd(folder, sizeof(folder)) || !strstr(folder, "/sandglass-unit-") || chdir("/") < 0)
        return -1;
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_new_folder, remove_the_folder)

static inline void put_file(const char *name, const char *text)
{
    CLEANUP_CLOSE int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    assert_int_equal(io_write_all(fd, text, strlen(text)), 0);
}

/* Stands in for a full disk. Lift it, with RLIM_INFINITY, before anything is asserted. */
static inline void limit_file_size(rlim_t bytes)
{
    struct rlimit limit;

    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    limit.rlim_cur = MIN(bytes, limit.rlim_max);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}
