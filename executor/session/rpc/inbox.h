/* Cuts what a client sends into lines, and keeps no more of a line than the limit. */
#pragma once

#include "lib/buffer.h"

struct inbox {
    struct buffer bytes;
    size_t handled, searched; /* offsets into the bytes */
    bool skipping;            /* the rest of a line that was too long */
    bool ended;               /* so a last line needs no newline */
};

/* Less its newline. It stays valid until the inbox is next used. */
struct line {
    const char *data;
    size_t length; /* 0 if there is nothing to answer: it is blank, or was refused earlier */
    bool whole;    /* else this is only the start of one that is too long */
};

/* False if there is no line yet. */
bool inbox_take(struct inbox *inbox, size_t max_bytes, struct line *line);
