/*
 * What `sandglass allow` saves: a file in the state folder for each calling uid. It says what was
 * asked for, and never what is allowed: policy judges each grant again at each call.
 * The file, grants.UID.json, has `version`, and `workspaces` as grants.list gives them.
 */
#pragma once

#include "executor/monitor/state_file.h"
#include "lib/fields.h"
#include "lib/grants.h"

#define MAX_GRANTED_WORKSPACES 256

struct workspace_grants {
    const char *workspace;
    struct grants grants;
};

struct grants_file {
    struct arena arena;
    struct workspace_grants *entries; /* with room for one more */
    size_t count;
};

/* -EBADMSG if it is damaged, and -ENOTSUP if it is of a later version. Free the arena anyway. */
int grants_file_parse(struct bytes text, struct grants_file *file, struct error *error);
/* Puts the member "workspaces": all of them, or only `workspace` if that is not NULL. */
void grants_file_put(const struct grants_file *file, const char *workspace, struct buffer *out);
/* NULL if nothing is saved for it. */
const struct grants *grants_file_find(const struct grants_file *file, const char *workspace);

struct saved_grants;

struct saved_grants *saved_grants_open(struct loop *loop, const char *state_dir);
void saved_grants_free(struct saved_grants *saved);

/* As the file is now, until the next call. It is empty on failure. */
int saved_grants_read(struct saved_grants *saved, uid_t uid, const struct grants_file **file,
                      struct error *error);

struct grants_change {
    struct state_change state; /* the owner sets its `done` */
    struct saved_grants *saved;
    uid_t uid;
    struct workspace_grants subject;
    enum grants_action {
        GRANTS_ADD,
        GRANTS_REMOVE,
        GRANTS_REMOVE_ALL
    } action;
};

void saved_grants_change(struct saved_grants *saved, struct grants_change *change);
