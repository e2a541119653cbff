/* The files that one set-up changes: read, edited in memory, then all written or none. */
#pragma once

#include <sys/stat.h>

#include "tools/setup/document.h"

struct draft {
    const char *path;
    const char *target;       /* where its symlinks lead */
    struct stat status;       /* when it was read; st_mode is 0 if it did not exist */
    struct buffer original;   /* likewise */
    struct document document; /* what it is to hold. The caller parses it. */
    bool exists;              /* is to exist */
    const char *temporary;    /* the new version, beside it */
    struct draft *next;
};

/* A zeroed struct is empty. */
struct drafts {
    struct arena arena;
    struct draft *first;
};

/* The file at `path`, which is read on first use. It need not exist. */
int drafts_get(struct drafts *drafts, const char *path, struct draft **file, struct error *error);
bool draft_has_changed(const struct draft *file);

/*
 * Writes each changed file by rename(), with its owner, mode and attributes. A new one is the
 * user's alone, and executable if it is a script. If one fails, those before it are put back.
 */
int drafts_write(struct drafts *drafts, struct error *error);
void drafts_free(struct drafts *drafts);
