/*
 * Loads policy, and resolves a call against it. A loaded policy never changes; a reload makes a
 * new one. Nothing here makes a system call once the files are read.
 */
#pragma once

#include "lib/buffer.h"
#include "lib/error.h"
#include "policy/spec.h"

#define DEFAULT_PROFILE "default"
#define DEFAULT_TOOL "shell"

struct policy;

/* What policy says of the daemon as a whole. */
struct daemon_policy {
    int64_t tool_timeout_ms, cap_ms, grace_ms;
    struct slots slots;
    int64_t caller_slots; /* jobs that one uid may run at once; 0 for no limit */
    int64_t caller_spool_bytes;
    int64_t max_output_bytes; /* the highest max_output_ceiling of any profile */
    int64_t sandbox_idle_ms;  /* a named sandbox without jobs is closed after this */
    struct limits totals;     /* for all jobs together */
    const char *audit_log;    /* NULL for audit.jsonl in the state folder */
};

/*
 * Overlays the built-in default with `file`, or with the files in /etc/sandglass if that is NULL.
 * `file` may also be a folder laid out as that one is.
 * On failure, returns a negative errno and appends every mistake to `report`, one a line.
 */
int policy_load(const char *file, struct policy **policy, struct buffer *report);
void policy_free(struct policy *policy);

const struct daemon_policy *policy_daemon(const struct policy *policy);
/* The files that overlay the built-in policy, in order. */
const struct strings *policy_files(const struct policy *policy);
bool policy_may_approve(const struct policy *policy, const struct identity *caller);

/* What a call is resolved against, besides the policy. */
struct call_context {
    const struct identity *caller; /* who asks: decides the profiles on offer */
    const struct identity *user;   /* whom the job runs as: the caller, unless root chose another */
    int64_t global_timeout_ms;     /* in force now, for tools that inherit */
    mode_t umask;                  /* the caller's */
    const struct job_spec
        *sandbox;               /* that of the named sandbox which is to hold the job, or NULL */
    const struct grants *saved; /* the caller's for this workspace, or NULL */
    const char *saved_fault;    /* why those could not be read, or NULL */
    const char
        *state_dir; /* which holds them, and which its owner's jobs must not reach; or NULL */
    uid_t state_owner;
    const char *prefix; /* where a plain user has installed our programs, or NULL */
};

/*
 * Returns 0 and a spec; -EACCES if policy refuses the call, naming the rule; or -EINVAL if the
 * call makes no sense, naming the field.
 */
int policy_resolve(const struct policy *policy, const struct call_context *context,
                   const struct call *call, struct job_spec **spec, struct error *error);

/* The same for a named sandbox: no tool or command, so `tool`, `argv` and `env` stay empty. */
int policy_resolve_sandbox(const struct policy *policy, const struct call_context *context,
                           const struct call *call, struct job_spec **spec, struct error *error);

/* 0 if a call like that of `spec` could have this grant too; else the reason why not. */
int policy_would_grant(const struct policy *policy, const struct job_spec *spec,
                       enum grant_kind kind, const char *value, struct error *error);
/* 0 if the call's grants could be used with some profile of the caller's that has a sandbox. */
int policy_check_grants(const struct policy *policy, const struct call_context *context,
                        const struct call *call, struct error *error);
