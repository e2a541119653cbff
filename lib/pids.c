#include "lib/pids.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "lib/io.h"

#define MAX_LIST_BYTES (32 * MIB)
#define PID_LIMIT (4 * 1024 * 1024) /* the kernel's PID_MAX_LIMIT */
#define HOST_NAMESPACE 0xEFFFFFFCU  /* the kernel's PROC_PID_INIT_INO */

bool pids_namespaced(void)
{
    struct stat namespace;

    return stat("/proc/self/ns/pid", &namespace) == 0 && namespace.st_ino != HOST_NAMESPACE;
}

/* A process outside our namespace is listed as 0, which kill() must never get. */
void pids_parse(const char *text, struct buffer *pids)
{
    for (char *end; *text; text = end + (*end != '\0')) {
        pid_t pid = (pid_t)strtol(text, &end, 10);

        if (pid > 0 && pid < PID_LIMIT && *end)
            buffer_append(pids, &pid, sizeof(pid));
    }
}

int pids_add_children(int proc, pid_t pid, struct buffer *pids)
{
    char path[NAME_MAX + sizeof("/children")];
    int result = -ESRCH;

    snprintf(path, sizeof(path), "%d/task", pid);
    CLEANUP_DIR DIR *threads =
        io_list_folder(checked(openat(proc, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)));

    for (const struct dirent *thread; (thread = io_next_entry(threads));) {
        CLEANUP_BUFFER struct buffer text = {0};

        snprintf(path, sizeof(path), "%s/children", thread->d_name);
        if (io_read_file(dirfd(threads), path, MAX_LIST_BYTES, &text) < 0)
            continue;
        pids_parse(buffer_string(&text), pids);
        result = 0;
    }
    return result;
}

/* A process that is reparented during the walk is listed by two parents. */
void pids_add_descendants(int proc, struct buffer *pids)
{
    static uint8_t listed[PID_LIMIT / 8];
    CLEANUP_BUFFER struct buffer queue = *pids;

    *pids = (struct buffer){0};
    for (size_t i = 0; i < pids_count(&queue); i++) {
        pid_t pid = pids_at(&queue, i);

        if (listed[pid / 8] & 1 << pid % 8)
            continue;
        listed[pid / 8] |= (uint8_t)(1 << pid % 8);
        buffer_append(pids, &pid, sizeof(pid));
        pids_add_children(proc, pid, &queue);
    }
    for (size_t i = 0; i < pids_count(&queue); i++)
        listed[pids_at(&queue, i) / 8] = 0;
}
