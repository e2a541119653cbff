/*
 * Shows the files and folders that git's settings name, read-only. A job can write some settings
 * and plant links, so what is `trusted` is shown, and otherwise only a file whose own name says
 * that it holds ignore patterns or attributes.
 */
#pragma once

#include "executor/launcher/git_keys.h"
#include "executor/launcher/layout.h"

struct git_files {
    struct layout *layout;
    struct strings withheld; /* real paths that git must not take for missing */
};

/* True if the last part of `path` says that it is a file of that kind. */
bool git_files_is_named_for(enum git_key_kind kind, const char *path);

/*
 * Returns false if `place`, which exists, stays out of sight. Sets `path` to where git should look:
 * the real path, unless that lies under a cover. The way to it is the caller's to make.
 */
bool git_files_show(struct git_files *files, enum git_key_kind kind, const struct place *place,
                    bool trusted, const char **path);

/*
 * Git passes over a missing ignore file or hook without a word, and would commit what that keeps
 * out. So this puts a folder in the place of each that was withheld, at which git stops.
 */
void git_files_finish(struct git_files *files);
