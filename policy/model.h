/* A loaded policy, as the files of this folder share it. Nothing outside includes this. */
#pragma once

#include "policy/keys.h"
#include "policy/patterns.h"
#include "policy/policy.h"

#define BUILT_IN "built-in"
#define POLICY_MAX_ITEMS 1024    /* in one list */
#define POLICY_MAX_SECTIONS 1024 /* of one scope */

struct place {
    const char *file;
    unsigned line; /* 0 for the file as a whole */
};

struct setting {
    const char *source; /* "FILE:LINE", or several for a list that adds up; NULL if not set */
    struct place place; /* the last of them */
    int64_t number;
    const char *text;
    struct strings list;
    struct strings item_sources; /* of each item, in a list that adds up */
    struct patterns patterns;    /* `list` again, once a list of patterns is merged */
};

/* One `key = value` of one file. */
struct assignment {
    struct assignment *next;
    enum key_id key;
    struct setting setting;
    unsigned *lines; /* of each item of a list */
};

/* The users and groups of a [callers.NAME] or of [approvers]. */
struct roster {
    id_t *uids, *gids;
    size_t uid_count, gid_count;
    bool everyone;
};

/* A tool, a profile or another table, over all the files. */
struct section {
    struct section *next;
    enum scope scope;
    const char *name; /* "" unless the scope is named */
    const char *path; /* "tools.shell" */
    struct place place;
    struct assignment *assignments, **last_assignment;
    enum {
        SECTION_PARSED,
        SECTION_MERGING,
        SECTION_MERGED
    } stage;
    bool refused[KEY_COUNT];            /* its value was a mistake: skip checks that depend on it */
    struct setting settings[KEY_COUNT]; /* what the assignments come to */
    struct roster members;
};

struct policy {
    struct arena arena;
    struct strings files;
    struct section *sections[SCOPE_COUNT]; /* by name; exactly one where the scope is not named */
    struct daemon_policy daemon;
    struct patterns steering; /* for steering_includes() */
};

/* A profile or tool by name, or NULL. */
struct section *section_find(const struct policy *policy, enum scope scope, const char *name);

bool roster_includes(const struct roster *members, const struct identity *caller);
