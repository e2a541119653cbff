/* What a sweep does with one control, once it has been found. */
#pragma once

#include <sys/stat.h>

#include "executor/workspace/controls.h"

/* A control as a sweep left it. */
struct noted {
    const char *path;
    enum control_kind kind;
    struct stat status;
    struct bytes text; /* a symlink's is its target; `data` is NULL if it could not be read */
    const char *unit;  /* as in struct control */
    uint64_t removal;  /* see activity_removal(); only if its role is that it must stay */
    uint64_t seen_at;  /* the count of events when a GUARD_FOLLOW last found it so, or 0 */
    bool is_shut_away; /* so it is an earlier sweep's, and the user may have changed it since */
};

struct inventory {
    struct arena arena;
    void *by_path, *by_inode; /* tsearch() trees of struct noted */
    struct strings folders;   /* each is a git folder, or has a `.git` */
    struct timespec since;
};

struct sweep {
    struct guard *guard;
    struct inventory *last, *next;
    struct arena *scratch;
    bool judges;   /* a job has run since the last one */
    bool follows;  /* as GUARD_FOLLOW: it only amends `last` */
    bool traced;   /* events tell who did what */
    bool by_lulls; /* failing that, lulls may */
    bool hindered; /* by a locked folder or an error, since this was last cleared */
    struct unlocked *unlocked;
    /* Most paths start as the last did. These are NULL at first. */
    const char *walked; /* a folder with no symlink on the way, all of which is minded */
    const char *minded; /* the folder last given to sweep_mind() */
};

/* Why a path is a control. */
struct role {
    enum control_kind kind;
    const char *unit;       /* as in struct control; NULL for the path itself */
    const char *top;        /* the work tree, bare repository or workspace that makes it one */
    const char *git_folder; /* or NULL */
    bool must_stay;         /* a job may not remove it either */
    const char *main_top;   /* of a linked work tree; else NULL */
};

/* Judges what is at the real `path`, and returns what is there afterwards, or NULL. */
const struct noted *sweep_judge(struct sweep *sweep, const char *path, const struct role *role);
/* Puts back each file that had to stay, and that a job has removed. */
void sweep_restore_removed(struct sweep *sweep);
/* Keeps the last notes of what is now in a locked folder, which a job may open. */
void sweep_keep_shut_away(struct sweep *sweep);
/* From now on the host's writes to that name are news. */
void sweep_mind(struct sweep *sweep, const char *folder, const char *name);
/* True if a job of a newer sandbox may write it: see guard_series.h. */
bool sweep_is_lent(const struct sweep *sweep, const struct noted *noted);
/* True for a repository that a job has just made. */
bool sweep_is_jobs_own(struct sweep *sweep, const char *folder);
/* True if vetfs.h stands between jobs and `path`. `*control` is then classified. */
bool sweep_is_served(struct sweep *sweep, const char *path, struct control *control);
/* The path that a `.git` file or a `commondir` names, as it is spelled. */
const char *sweep_pointer_target(struct sweep *sweep, const struct noted *pointer);

/* A job may have locked folders on the way. They are the caller's, so this can open them. */
bool sweep_unlock(struct sweep *sweep, const char *folder);
void sweep_lock_again(struct sweep *sweep);
/* As lstat(), after unlocking if need be. */
int sweep_stat(struct sweep *sweep, const char *path, struct stat *status);
/* Tells the job's caller that `path` may be unguarded. */
void sweep_complain(struct sweep *sweep, const char *path, int code);

/* A tsearch() tree whose items are in an arena. */
void sweep_free_tree(void *tree);
void inventory_free(struct inventory *inventory);
