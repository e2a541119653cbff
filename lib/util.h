/* Small idioms that every file uses: array length, embedded structs and scoped clean-up. */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#define KIB INT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

/* A system call's result, with a failure as a negative errno. */
static inline int checked(int result)
{
    return result < 0 ? -errno : result;
}

/* As strcmp(). */
static inline int time_compare(struct timespec a, struct timespec b)
{
    if (a.tv_sec != b.tv_sec)
        return a.tv_sec < b.tv_sec ? -1 : 1;
    return (a.tv_nsec > b.tv_nsec) - (a.tv_nsec < b.tv_nsec);
}

/* Closes *fd if it is open and marks it closed. errno is kept. */
static inline void fd_close(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

/* Moves a descriptor out of a variable that would close it. */
static inline int fd_take(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}

static inline void pointer_free(void *address)
{
    free(*(void **)address);
}

#define CLEANUP_CLOSE __attribute__((cleanup(fd_close)))
#define CLEANUP_FREE __attribute__((cleanup(pointer_free)))
