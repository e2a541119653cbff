/* Reads the text of /proc/PID/mountinfo. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "lib/util.h"

#define MOUNTINFO_PATH "/proc/self/mountinfo"
#define MOUNTINFO_MAX_BYTES (64 * MIB)

struct mount_line {
    int64_t id;       /* as mnt_id in /proc/PID/fdinfo */
    const char *root; /* the folder of the file system that is mounted */
    const char *point;
    const char *type;
    bool writable;
};

/* Parses the line at *cursor in place, and moves on. False at the end; `*cursor` may be NULL. */
bool mountinfo_next(char **cursor, struct mount_line *line);
