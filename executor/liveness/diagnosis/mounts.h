/* A job's mount table, which says what kind of file system a file is on without touching it. */
#pragma once

#include "lib/io.h"

/* In rising order of doubt. */
enum filesystem_class {
    FILESYSTEM_PLAIN,   /* the eBPF sampler sees its changes on any kernel */
    FILESYSTEM_STAMPED, /* it sees them from Linux 6.13 */
    FILESYSTEM_OPAQUE,
    FILESYSTEM_REMOTE, /* a server answers for it, or does not */
};

struct mount_entry {
    int64_t id;
    enum filesystem_class class;
    bool writable;
    char point[128];
    char type[24];
};

/* Reads the table that `pid` sees. */
int mounts_read(pid_t pid, struct buffer *table);
/* Parses the entry at *cursor, which starts at buffer_string(table). False after the last. */
bool mounts_next(const char **cursor, struct mount_entry *entry);

bool mounts_find_id(const struct buffer *table, int64_t id, struct mount_entry *found);
/* By the spelling of an absolute path: symbolic links are not followed. */
bool mounts_find_path(const struct buffer *table, const char *path, struct mount_entry *found);
