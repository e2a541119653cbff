/* Which of a user's git settings a job gets: those that git and git-lfs know, less credentials. */
#pragma once

#include "executor/launcher/git_config.h"

enum git_key_kind {
    GIT_KEY_DROPPED,
    GIT_KEY_PLAIN,
    GIT_KEY_SECRET_COMMAND, /* it holds a credential, and git must not go on as if it were unset */
    GIT_KEY_INCLUDE,        /* from here on, the value is a path */
    GIT_KEY_EXCLUDES,
    GIT_KEY_ATTRIBUTES,
    GIT_KEY_FILE,
    GIT_KEY_HOOKS,
    GIT_KEY_TEMPLATES,
};

/* The condition of an includeIf is not looked at, and may hold a credential. */
enum git_key_kind git_keys_classify(const struct git_setting *setting);
