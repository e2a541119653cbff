/*
 * What a caller asks for (struct call) and what policy makes of it (struct job_spec). The spec is
 * immutable, owns its memory, and is all that the rest of the daemon knows of policy.
 */
#pragma once

#include <sys/types.h>

#include "lib/fields.h"
#include "lib/grants.h"
#include "lib/options.h"

/* Each enum has a NULL-terminated table of the names that policy files and RPC use. */
enum sandbox_mode {
    MODE_READ_ONLY,
    MODE_SANDBOXED,
    MODE_NONE
}; /* narrowest first */
enum network {
    NETWORK_NONE,
    NETWORK_ALLOWLIST,
    NETWORK_HOST
}; /* narrowest first */
enum liveness {
    LIVENESS_ACTIVITY,
    LIVENESS_STRICT,
    LIVENESS_OUTPUT
};
enum on_stall {
    ON_STALL_KILL,
    ON_STALL_NOTIFY
};
enum timeout_mode {
    TIMEOUT_INHERIT,
    TIMEOUT_UNBOUNDED,
    TIMEOUT_EXTEND,
    TIMEOUT_ITERATIONS
};
extern const char *const sandbox_mode_names[];
extern const char *const network_names[];
extern const char *const liveness_names[];
extern const char *const on_stall_names[];
extern const char *const timeout_mode_names[];

struct identity {
    uid_t uid;
    gid_t gid;
    const gid_t *groups;
    size_t group_count;
    const char *name; /* the uid in digits if it has no name */
    const char *home; /* absolute */
    /*
     * In a spec: those of the caller's variables that say where its settings and its active
     * environment are, as sorted K=V. No rule of the policy's depends on them.
     */
    struct strings variables;
};

/* Declares the member for a row of lib/options.h or of CONFINEMENT_MEMBERS. */
#define MEMBER(type, member, ...) MEMBER_##type member;
#define MEMBER_BOOL bool
#define MEMBER_COUNT int64_t
#define MEMBER_DURATION int64_t
#define MEMBER_SIZE int64_t
#define MEMBER_CPUS int64_t
#define MEMBER_CHOICE int64_t
#define MEMBER_STRING const char *
#define MEMBER_WORD const char *
#define MEMBER_STRINGS struct strings
#define MEMBER_ENV struct strings

/* Zero is no limit. */
struct limits {
    JOB_LIMITS(MEMBER)
};

#define CALL_UNSET FIELD_UNSET

/*
 * A decoded request, which may hold any value that fields_unpack() accepts. What it leaves out is
 * NULL, a list whose `items` is NULL, or CALL_UNSET.
 */
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order of the lists
struct call {
    CONFINEMENT_OPTIONS(MEMBER, MEMBER, MEMBER)
    COMMAND_OPTIONS(MEMBER, MEMBER)
    BUDGET_OPTIONS(MEMBER, MEMBER, MEMBER)
    PROCESS_OPTIONS(MEMBER, MEMBER)
    DETACH_OPTIONS(MEMBER)
    struct grants grants;
    bool builtin;  /* `argv` is that of a job in lib/changes.h; no client can set this */
    bool transfer; /* likewise, for a job in lib/archive.h */
};

/*
 * The part of a spec that shapes a sandbox. Paths are absolute, with `~` expanded, and need not
 * exist. Add members only to the list, which also makes the table that confinement_equal() uses.
 */
#define CONFINEMENT_MEMBERS(X)                                                                     \
    X(COUNT, mode)              /* enum sandbox_mode */                                            \
    X(COUNT, network)           /* enum network */                                                 \
    X(STRING, workspace)        /* as the caller spelled it; may pass through symlinks */          \
    X(STRINGS, workspace_roots) /* if any, the real workspace must be inside one */                \
    X(STRINGS, read_only_paths)                                                                    \
    X(STRINGS, writable_paths)                                                                     \
    X(STRINGS, hidden_paths)                                                                       \
    X(STRINGS, cache_paths) /* each starts with "~/" */                                            \
    X(COUNT, cache_bytes)   /* for all of the user's workspaces */                                 \
    X(COUNT, report_syscalls)                                                                      \
    X(COUNT, nested_namespaces)                                                                    \
    X(STRINGS, protected_paths)                                                                    \
    X(STRINGS, devices)                                                                            \
    X(STRINGS, system_paths)  /* read_only_paths in which root gets only what others can read */   \
    X(STRINGS, offline_paths) /* more read_only_paths */                                           \
    X(STRINGS, granted_read)                                                                       \
    X(STRINGS, granted_write)                                                                      \
    X(STRINGS,                                                                                     \
      grant_bounds) /* for each of those two in turn, a folder that must really hold it */         \
    X(STRINGS, allowed_hosts) /* as host_rule_format() spells them */                              \
    X(STRINGS, denied_hosts)                                                                       \
    X(BOOL, undo)                                                                                  \
    X(STRINGS, host_ports)                                                                         \
    SANDBOX_LIMITS(X)

struct confinement {
    CONFINEMENT_MEMBERS(MEMBER)
};

struct deadlines {
    enum timeout_mode mode;
    int64_t timeout_ms;     /* 0 for none; in `extend` mode, the base */
    int64_t max_timeout_ms; /* how far job.extend or `extend` mode may take it */
    int64_t max_extensions;
    int64_t cap_ms, grace_ms, stall_ms;
    enum liveness liveness;
    enum on_stall on_stall;
    enum on_stall on_stall_detached; /* takes over once the job is detached */
};

/* A bound on jobs that run at once. */
struct slots {
    int64_t count; /* 0 for no bound */
    int64_t extra; /* beyond `count`, each for a caller that holds no other */
};

struct job_spec {
    struct arena arena;
    const char *id; /* set by the monitor, as it makes the job */
    const char *tool, *profile;
    const char *rule; /* what admitted the caller, for the audit log */
    struct identity user;
    struct strings argv;    /* argv[0] is looked up in the job's own PATH */
    bool builtin, transfer; /* see struct call */
    bool shell_line;        /* argv is {"bash", "-c", LINE, ...}; sh stands in for a missing bash */
    struct strings env;     /* the job's whole environment */
    const char *cwd;
    mode_t umask;
    struct confinement confinement;
    struct confinement ungranted; /* as it would be with no grant */
    struct grants grants;         /* all that it has: asked for, and saved */
    /* What its call said, and a job in a named sandbox takes over. */
    struct asked {
        int64_t network;
        struct strings hidden_paths;
        struct grants grants;
        const char *grants_of;
        bool fewer_hosts; /* its `allow_hosts` replace the profile's */
    } asked;
    struct limits limits;
    struct deadlines deadlines;
    int64_t max_output_bytes, max_result_chars, max_spool_bytes;
    struct slots tool_slots;
    int64_t approval_ms;  /* how long to wait for approval; 0 if none is needed */
    bool knows_variables; /* the call had a `caller_env` */
    bool called_by_root;
    bool pty, stdin_open, trace;
    bool background;        /* it lives while any of its processes does */
    bool keep_leftovers;    /* likewise, and it is detached once its main process has gone */
    bool merge_output;      /* stderr goes where stdout does */
    struct strings clamped; /* a sentence for each value that was changed to fit its bounds */
};

/* The tables of struct call: what a job shares with a named sandbox, the rest, and `detach`. */
extern const struct field confinement_fields[], job_fields[], detach_fields[];
/* Those three tables. */
extern const struct field *const call_tables[];
/* The table of struct confinement. */
extern const struct field *const confinement_tables[];

/* Marks every field as left out. */
void call_init(struct call *call);
/* Fills in what a call for a job in the named sandbox of that spec leaves out. */
void call_complete(struct call *call, const struct job_spec *sandbox);
bool identity_equal(const struct identity *a, const struct identity *b);
bool confinement_equal(const struct confinement *a, const struct confinement *b);
void job_spec_free(struct job_spec *spec);
