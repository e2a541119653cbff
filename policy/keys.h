/* Every key of a policy file. One table drives validation, suggestions and `policy show`. */
#pragma once

#include "policy/spec.h"

enum scope {
    SCOPE_DAEMON, /* the top of a file */
    SCOPE_TOTALS,
    SCOPE_APPROVERS,
    SCOPE_TOOL,
    SCOPE_PROFILE,
    SCOPE_CALLERS,
    SCOPE_COUNT,
};

struct scope_info {
    const char *table; /* its name in a file; NULL for the top */
    const char *where; /* for messages: "under [tools.NAME]" */
    bool named;        /* one of many: [tools.NAME] */
};

extern const struct scope_info scopes[SCOPE_COUNT];

/* A table's keys take effect in this order, whatever their order in the file. */
enum key_id {
    KEY_DESCRIPTION,
    KEY_ENABLED,
    KEY_EXTENDS,
    KEY_TOOL_TIMEOUT,
    KEY_SANDBOX_CAP,
    KEY_GRACE,
    KEY_SANDBOX_IDLE,
    KEY_AUDIT_LOG,
    KEY_CALLER_SPOOL,
    KEY_COMMAND,
    KEY_TIMEOUT,
    KEY_MAX_TIMEOUT,
    KEY_BASE_TIMEOUT,
    KEY_MAX_EXTENSIONS,
    KEY_SLOTS,
    KEY_EXTRA_SLOTS,
    KEY_CALLER_SLOTS,
    KEY_APPROVAL,
    KEY_APPROVAL_TIMEOUT,
    KEY_SANDBOX_MODE,
    KEY_NETWORK,
    KEY_TOOLS,
    KEY_EXTRA_TOOLS,
    KEY_DISALLOWED_TOOLS,
    KEY_STALL,
    KEY_MAX_STALL,
    KEY_ON_STALL,
    KEY_LIVENESS,
    KEY_MEMORY,
    KEY_PIDS,
    KEY_CPUS,
    KEY_CPU_TIME,
    KEY_TMP_SIZE,
    KEY_MAX_OUTPUT,
    KEY_MAX_OUTPUT_CEILING,
    KEY_MAX_SPOOL,
    KEY_MAX_RESULT_CHARS,
    KEY_MAX_ITERATIONS,
    KEY_WORKSPACE_ROOTS,
    KEY_READ_ONLY_PATHS,
    KEY_OFFLINE_PATHS,
    KEY_WRITABLE_PATHS,
    KEY_HIDDEN_PATHS,
    KEY_DEVICES,
    KEY_ENV_ALLOW,
    KEY_ENV_ACCEPT,
    KEY_ENV_LOCKED,
    KEY_ENV,
    KEY_USERS,
    KEY_GROUPS,
    KEY_PROFILES,
    KEY_COUNT,
};

/* What a value is, or each item of a list. Those before TYPE_TEXT are held as numbers. */
enum value_type {
    TYPE_BOOLEAN,
    TYPE_CHOICE,
    TYPE_DURATION,
    TYPE_SIZE,
    TYPE_CPUS,
    TYPE_COUNT,
    TYPE_TEXT,
    TYPE_PATH,          /* absolute, under ~, or inside the workspace */
    TYPE_ROOTED_PATH,   /* absolute, or under ~ */
    TYPE_ABSOLUTE_PATH, /* the daemon's own */
    TYPE_DEVICE,
    TYPE_PATTERN,  /* a name, which may end in a star */
    TYPE_VARIABLE, /* K=V */
};

enum key_flag {
    KEY_LIST = 1 << 0,
    KEY_ADDS = 1 << 1,      /* a list that adds to the one it inherits; "!ITEM" takes away */
    KEY_LIMIT = 1 << 2,     /* "none" and 0 mean no limit */
    KEY_OWN = 1 << 3,       /* not passed on by `extends` */
    KEY_PRESET = 1 << 4,    /* is `preset` until a file sets it */
    KEY_RAM_SHARE = 1 << 5, /* may be "50%" */
};

struct key {
    const char *name;
    unsigned scopes; /* a bit for each enum scope */
    enum value_type type;
    unsigned flags;
    int64_t min, max, preset;
    const char *const *choices;
    const char *hint; /* added to a complaint about its value */
};

extern const struct key keys[KEY_COUNT];

bool key_in_scope(enum key_id key, enum scope scope);

/* KEY_COUNT if there is no such key in any scope. */
enum key_id key_find(const char *name);
