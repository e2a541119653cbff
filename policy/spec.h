/*
 * What a caller asks for (struct call) and what policy makes of it (struct job_spec). The spec is
 * immutable, owns its memory, and is all that the rest of the daemon knows of policy.
 */
#pragma once

#include <sys/types.h>

#include "lib/fields.h"

/* Each enum has a NULL-terminated table of the names that policy files and RPC use. */
enum sandbox_mode {
    MODE_READ_ONLY,
    MODE_SANDBOXED,
    MODE_NONE
}; /* narrowest first */
enum network {
    NETWORK_NONE,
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
     * In a spec: those of the caller's variables that say where its settings are, as sorted K=V.
     * No rule of the policy's depends on them.
     */
    struct strings variables;
};

/* Zero is no limit. */
struct limits {
    int64_t memory_bytes;
    int64_t pids;
    int64_t cpu_millis; /* thousandths of one CPU */
    int64_t cpu_time_ms;
    int64_t tmp_bytes;
};

#define CALL_UNSET FIELD_UNSET

/* A decoded request. What it leaves out is NULL, a list whose `items` is NULL, or CALL_UNSET. */
struct call {
    const char *tool, *profile;
    const char *user, *sandbox;
    struct strings argv;
    const char *command;
    const char *workspace, *cwd; /* at least one; a relative `cwd` is inside the workspace */
    struct strings env;          /* K=V, all passed on */
    struct strings caller_env;   /* K=V, passed on where the profile allows K */
    struct strings hidden_paths; /* added to the profile's */
    int64_t sandbox_mode, network, liveness, on_stall;
    int64_t timeout_ms, stall_ms, max_iterations, max_output_bytes, max_result_chars;
    struct limits limits;
    bool pty, detach, background, stdin_open, merge_output;
};

/* The part of a spec that shapes a sandbox. Paths are absolute, with `~` expanded. */
struct confinement {
    int64_t mode, network;          /* enum sandbox_mode, enum network */
    const char *workspace;          /* as the caller spelled it; may pass through symlinks */
    struct strings workspace_roots; /* if any, the real workspace must be inside one */
    struct strings read_only_paths, writable_paths, hidden_paths, devices; /* may not exist */
    struct strings system_paths; /* for root: the read_only_paths where it reads only as anyone */
    int64_t tmp_bytes;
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
    const char *tool, *profile;
    const char *rule; /* what admitted the caller, for the audit log */
    struct identity user;
    struct strings argv; /* argv[0] is looked up in the job's own PATH */
    bool shell_line;     /* argv is {"bash", "-c", LINE, ...}; sh stands in for a missing bash */
    struct strings env;  /* the job's whole environment */
    const char *cwd;
    mode_t umask;
    struct confinement confinement;
    struct strings hidden_by_call; /* which each job of a named sandbox must repeat */
    struct limits limits;
    struct deadlines deadlines;
    int64_t max_output_bytes, max_result_chars, max_spool_bytes;
    struct slots tool_slots;
    int64_t approval_ms;  /* how long to wait for approval; 0 if none is needed */
    bool knows_variables; /* the call had a `caller_env` */
    bool pty, stdin_open;
    bool background;        /* it lives while any of its processes does */
    bool merge_output;      /* stderr goes where stdout does */
    struct strings clamped; /* a sentence for each value that was changed to fit its bounds */
};

/* The tables of struct call: what a job shares with a named sandbox, the rest, and `detach`. */
extern const struct field confinement_fields[], job_fields[], detach_fields[];
/* All three. */
extern const struct field *const call_tables[];
/* That of struct confinement. */
extern const struct field *const confinement_tables[];

/* Marks every field as left out. */
void call_init(struct call *call);
/* Fills in what a call for a job in the named sandbox of that spec leaves out. */
void call_complete(struct call *call, const struct job_spec *sandbox);
bool identity_equal(const struct identity *a, const struct identity *b);
bool confinement_equal(const struct confinement *a, const struct confinement *b);
void job_spec_free(struct job_spec *spec);
