/*
 * Which files in .sandglass-kept are still just as a named sandbox made them, and so may be
 * replaced by a newer copy. Any change moves a file's ctime, which no program can set back.
 */
#pragma once

#include <sys/stat.h>

#include "lib/buffer.h"

struct copies {
    int list; /* in the scratch space; -1 if there is none, and then no file is ours */
    struct buffer known;
};

/* Knows of those that were recorded before this call. */
struct copies copies_open(int scratch);
void copies_close(struct copies *copies);

void copies_record(const struct copies *copies, int dir, const char *name);
bool copies_include(const struct copies *copies, const struct stat *status);
