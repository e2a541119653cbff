/* What an init tells its guard about the sandbox. Paths are real ones, unless stated. */
#pragma once

#include "lib/fields.h"

struct guard_order {
    struct strings areas;  /* the host's folders that jobs can write; sorted */
    struct strings closed; /* what they cannot write inside those; sorted */
    struct strings hidden; /* sorted */
    struct strings pinned; /* what must stay where it is; sorted */
    /* The files and folders that vetfs.h serves. For each, a git folder's work tree, or "". */
    struct strings served, tops;
    struct strings protected;      /* they need not exist */
    struct strings hook_folders;   /* likewise */
    struct strings watched;        /* what the last two were spelled as, links and all */
    struct strings unsettled;      /* see unsettled.h; sorted */
    struct strings project_paths;  /* those of `protected` that are in the workspace, from there */
    struct strings relative_hooks; /* core.hooksPath in the user's own settings, as it is spelled */
    struct strings allowed; /* the grants to write, each of which lifts a guard that it names */
    const char *home;
    const char *store; /* see user_store.h; as it is spelled */
};

extern const struct field *const guard_order_tables[];

/* The names of folders in a served one that are mounted over it again, as they are. */
const char *const *guard_order_unserved(bool is_git_folder);

/* The member of a sorted list that is `path`, or the deepest folder above it; or NULL. */
const char *guard_order_holder(const struct strings *sorted, const char *path);
/* True if a job can write at `path`, guards aside. */
bool guard_order_writable(const struct guard_order *order, const char *path);
/* True if the guard on `unit`, a file or folder, is lifted for `path` in it. */
bool guard_order_allows(const struct guard_order *order, const char *unit, const char *path);
/* The index of the deepest served path that serves `path`, or -1. */
int guard_order_server(const struct guard_order *order, const char *path);
