#include "policy/spec.h"

#include <string.h>

const char *const sandbox_mode_names[] = {"read_only", "sandboxed", "none", NULL};
const char *const network_names[] = {"none", "host", NULL};
const char *const liveness_names[] = {"activity", "strict", "output", NULL};
const char *const on_stall_names[] = {"kill", "notify", NULL};
const char *const timeout_mode_names[] = {"inherit", "unbounded", "extend", "iterations", NULL};

#define CALL(name, type, member, ...) FIELD(name, type, struct call, member, __VA_ARGS__)

const struct field confinement_fields[] = {
    CALL("profile", FIELD_STRING, profile, "A profile of the policy; `default`."),
    CALL("workspace", FIELD_STRING, workspace, "The writable folder, at its host path."),
    CALL("user", FIELD_WORD, user, "For root callers: the name or uid to run as."),
    CALL("sandbox_mode", FIELD_CHOICE, sandbox_mode, "No wider than the profile's.",
         .choices = sandbox_mode_names),
    CALL("network", FIELD_CHOICE, network, "No wider than the profile's.",
         .choices = network_names),
    CALL("hidden_paths", FIELD_STRINGS, hidden_paths, "Paths to hide, besides the profile's."),
    CALL("tmp_size", FIELD_SIZE, limits.tmp_bytes, "The limit on temporary space."),
    CALL("caller_env", FIELD_ENV, caller_env, "Passed on as far as the profile allows."),
    {0},
};

const struct field job_fields[] = {
    CALL("argv", FIELD_STRINGS, argv, "A program and its arguments, or a tool's arguments."),
    CALL("command", FIELD_STRING, command, "A shell line, in place of `argv`."),
    CALL("tool", FIELD_STRING, tool, "A tool of the policy; `shell`."),
    CALL("cwd", FIELD_STRING, cwd, "Where to start; the workspace."),
    CALL("timeout", FIELD_DURATION, timeout_ms, "Time from the start, by the tool's mode."),
    CALL("stall", FIELD_DURATION, stall_ms, "How long it may go without progress."),
    CALL("on_stall", FIELD_CHOICE, on_stall, "What a stall leads to.", .choices = on_stall_names),
    CALL("liveness", FIELD_CHOICE, liveness, "What counts as progress.", .choices = liveness_names),
    CALL("memory", FIELD_SIZE, limits.memory_bytes, "The limit on memory."),
    CALL("pids", FIELD_COUNT, limits.pids, "The limit on processes and threads."),
    CALL("cpus", FIELD_CPUS, limits.cpu_millis, "The limit on the rate of CPU use."),
    CALL("cpu_time", FIELD_DURATION, limits.cpu_time_ms, "The limit on CPU time in all."),
    CALL("max_iterations", FIELD_COUNT, max_iterations, "Lowers the profile's."),
    CALL("max_output", FIELD_SIZE, max_output_bytes, "Bytes kept of each stream."),
    CALL("max_result_chars", FIELD_COUNT, max_result_chars, "The longest `text`."),
    CALL("merge_output", FIELD_BOOL, merge_output, "Send stderr to stdout, in order."),
    CALL("env", FIELD_ENV, env, "Variables to add."),
    CALL("stdin_open", FIELD_BOOL, stdin_open, "Keep stdin open for job.write."),
    CALL("pty", FIELD_BOOL, pty, "Run on a terminal."),
    CALL("background", FIELD_BOOL, background,
         "As a server: it may idle, and in a named sandbox it lives while any of its processes "
         "does."),
    CALL("sandbox", FIELD_STRING, sandbox, "The named sandbox to run in."),
    {0},
};

const struct field detach_fields[] = {
    CALL("detach", FIELD_BOOL, detach, "Outlive the connection."),
    {0},
};

const struct field *const call_tables[] = {confinement_fields, job_fields, detach_fields, NULL};

#define CONFINED(type, member) FIELD(#member, type, struct confinement, member, NULL)

const struct field *const confinement_tables[] = {
    (const struct field[]){
        CONFINED(FIELD_COUNT, mode),
        CONFINED(FIELD_COUNT, network),
        CONFINED(FIELD_STRING, workspace),
        CONFINED(FIELD_STRINGS, workspace_roots),
        CONFINED(FIELD_STRINGS, read_only_paths),
        CONFINED(FIELD_STRINGS, writable_paths),
        CONFINED(FIELD_STRINGS, hidden_paths),
        CONFINED(FIELD_STRINGS, devices),
        CONFINED(FIELD_STRINGS, system_paths),
        CONFINED(FIELD_SIZE, tmp_bytes),
        {0},
    },
    NULL,
};

void call_init(struct call *call)
{
    *call = (struct call){0};
    fields_reset(call_tables, call);
}

void call_complete(struct call *call, const struct job_spec *sandbox)
{
    const struct confinement *confinement = &sandbox->confinement;

    if (!call->profile)
        call->profile = sandbox->profile;
    if (!call->workspace)
        call->workspace = confinement->workspace;
    /* Held against another profile, the rest would be denied as if the call had asked for it. */
    if (strcmp(call->profile, sandbox->profile) != 0)
        return;
    if (!call->hidden_paths.items)
        call->hidden_paths = sandbox->hidden_by_call;
    if (call->sandbox_mode == CALL_UNSET)
        call->sandbox_mode = confinement->mode;
    if (call->network == CALL_UNSET)
        call->network = confinement->network;
    if (call->limits.tmp_bytes == CALL_UNSET && confinement->tmp_bytes)
        call->limits.tmp_bytes = confinement->tmp_bytes;
}

bool identity_equal(const struct identity *a, const struct identity *b)
{
    if (a->uid != b->uid || a->gid != b->gid || a->group_count != b->group_count)
        return false;
    if (a->group_count && memcmp(a->groups, b->groups, a->group_count * sizeof(gid_t)) != 0)
        return false;
    return strcmp(a->name, b->name) == 0 && strcmp(a->home, b->home) == 0;
}

bool confinement_equal(const struct confinement *a, const struct confinement *b)
{
    return fields_equal(confinement_tables, a, b);
}

void job_spec_free(struct job_spec *spec)
{
    if (!spec)
        return;
    /* The spec lives in its own arena. */
    struct arena arena = spec->arena;

    arena_free(&arena);
}
