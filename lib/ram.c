#include "lib/ram.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "lib/io.h"

int64_t ram_bytes(void)
{
    int64_t least = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    char text[PATH_MAX];

    io_read_small(AT_FDCWD, "/proc/self/cgroup", text, sizeof(text));
    char *cgroup = strstr(text, "0::/");
    if (!cgroup)
        return least;
    cgroup += strlen("0::");
    for (char *end = strchrnul(cgroup, '\n'); end; end = strrchr(cgroup, '/')) {
        char path[PATH_MAX + 32], number[32];

        *end = '\0';
        snprintf(path, sizeof(path), "/sys/fs/cgroup%s/memory.max", cgroup);
        io_read_small(AT_FDCWD, path, number, sizeof(number));
        int64_t limit = strtoll(number, NULL, 10);
        if (limit > 0 && limit < least)
            least = limit;
    }
    return least;
}
