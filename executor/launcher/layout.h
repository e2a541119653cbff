/*
 * The list of what a sandbox's file tree is made of. Everything goes at its real host path, and the
 * symlinks on the way to it are made again, so that a path works however it is spelled.
 */
#pragma once

#include "executor/launcher/host.h"
#include "executor/sandbox/wire.h"
#include "executor/workspace/guard_order.h"

/* Of two at one path, the later kind goes on top. From ENTRY_SCRATCH on, each is a mount. */
enum entry_kind {
    ENTRY_FOLDER,  /* these three are made only where the tree is our own */
    ENTRY_SYMLINK, /* `text` is its target */
    ENTRY_FILE,    /* `text` is its content */
    ENTRY_SCRATCH, /* private and writable; `text` names its folder in the sandbox's tmpfs */
    ENTRY_CACHE,   /* the same, but it lasts; `text` names its folder in the layout's `cache` */
    ENTRY_WAY,     /* read-only, and empty but for the way to the mounts below it */
    ENTRY_SYSTEM,  /* these four are the host's path `text`, open at `source`; see public.h */
    ENTRY_READ_ONLY,
    ENTRY_WRITABLE,
    ENTRY_DEVICE,
    ENTRY_REPLACED,  /* a read-only host file, covered by `text` */
    ENTRY_PINNED,    /* cannot be renamed or removed: see place_writable() in mounts.c */
    ENTRY_VETTED,    /* served by the guard; `text` is the work tree of a git folder */
    ENTRY_PROTECTED, /* mounted on itself, read-only */
    ENTRY_HIDDEN,
};

#define SCRATCH_HOME "home"

struct entry {
    enum entry_kind kind;
    const char *path;
    const char *text;
    int source;
    struct stat status; /* of what is at `path` on the host; a zero mode if that is not known */
    const struct symlink *symlinks;
    const char *in_scratch; /* its path from the top of the tmpfs, if it lands there */
    bool frozen;       /* ENTRY_WRITABLE, but not for this job: the workspace in mode `read_only` */
    bool sockets;      /* the policy named it, so socket files in it may be connected to */
    bool granted;      /* or active, so the next job of a named sandbox may not have it */
    bool keeps_owners; /* ENTRY_SYSTEM, where root's files must show as root's */
    bool own;          /* it lands in our own tree, where its mount point has to be made */
    bool in_system;    /* it lands in an ENTRY_SYSTEM */
    bool in_cache;     /* it lands in an ENTRY_CACHE, or in something that does */
    bool placed;       /* ENTRY_PINNED, once it is */
    bool doubled;      /* ENTRY_WRITABLE, by a second mount that covers its pins */
    bool dropped;
};

/* A folder of the scratch space in which a job's files must not be lost. */
struct stray_place {
    const char *path;       /* in the sandbox; NULL if there is none */
    const char *in_scratch; /* from the top of the tmpfs */
    bool is_tools;          /* as ~/.config is: only what was moved there counts */
};

/* What git's files lead to, as it is spelled there. It need not exist. */
enum git_named {
    GIT_NAMED_FILES, /* that git takes settings from, or runs */
    GIT_NAMED_HOOKS,
    GIT_NAMED_RELATIVE_HOOKS, /* the user's core.hooksPath, if it is in each work tree */
    GIT_NAMED_UNSEEN_FOLDERS, /* these two are out of sight */
    GIT_NAMED_UNSEEN_OBJECTS,
    GIT_NAMED_KINDS
};

struct layout {
    struct arena *arena;
    struct host_files *host;
    const struct plan *plan;
    const char *workspace; /* real paths */
    const char *home;
    const char *other_home; /* or NULL, as may the next: see home.h */
    const char *second_home;
    int real_home;               /* open if a home is the workspace, else -1 */
    struct stray_place beside;   /* the workspace's parent, if that is private and writable */
    struct strings mount_points; /* the host's, parents first */
    bool may_lag;                /* once mounted: some of it is seen through an overlay's cache */
    struct strings overlays;     /* of a spare: those, from the stage */
    const char *fuse;            /* the guard's mount, from the stage, or NULL */
    const char *user_store;      /* see layout_user_store() */
    struct strings roots;        /* the workspace_roots that exist */
    int cache;                   /* the workspace's, or -1: see caches.h */
    const char *cache_by_name;   /* the way from it to itself */
    struct strings unfilled_caches; /* its folders that the real offline_paths stand in for */
    struct dot_links *dot_links;    /* or NULL: see dot_links.h */
    struct patterns *patterns;      /* or NULL: see patterns.h */
    struct piece *furniture;        /* of a template: see furniture_record() */
    const char *outer_git;          /* the workspace's git folder if that is outside it, or NULL */
    int undo_store, undo_workspace, undo_git; /* with `undo`: on the host's mounts; else negative */
    struct strings left_out;                  /* a sentence on each grant or cache that is */
    struct entry *entries;
    size_t count, capacity;
    struct strings named_by_git[GIT_NAMED_KINDS];
    struct strings usual_git_lists; /* see git_settings_find_lists() */
    struct guard_order guards;
    bool can_serve; /* there is FUSE, for ENTRY_VETTED */
};

/* Adds an entry with no source. After host_overspent(), layout_finish() will fail. */
struct entry *layout_add(struct layout *layout, enum entry_kind kind, const char *path);
/* Makes the way to `place` exist in the sandbox. */
void layout_add_way(struct layout *layout, const struct place *place);
/* Opens a host path and shows it. */
int layout_add_source(struct layout *layout, enum entry_kind kind, const struct place *place,
                      struct entry **added);
void layout_pin_links(struct layout *layout, const struct symlink *link);
/* Pins, protects or hides whatever is at `path`. Returns -ENOENT if nothing is. */
int layout_guard(struct layout *layout, enum entry_kind kind, const char *path);
/* As user_store_path(), but a lookup that fails makes the build fail. */
const char *layout_user_store(struct layout *layout);
/* True if the plan has no workspace_roots, or the real `path` is inside one. */
bool layout_within_roots(const struct layout *layout, const char *path);

/* Adds the pins, sorts parents first, and marks what has no effect as dropped. */
int layout_finish(struct layout *layout, struct error *error);
