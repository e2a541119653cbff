#include "policy/spec.h"

#include <string.h>

const char *const sandbox_mode_names[] = {"read_only", "sandboxed", "none", NULL};
const char *const network_names[] = {"none", "host", NULL};
const char *const liveness_names[] = {"activity", "strict", "output", NULL};
const char *const on_stall_names[] = {"kill", "notify", NULL};
const char *const timeout_mode_names[] = {"inherit", "unbounded", "extend", "iterations", NULL};

void call_init(struct call *call)
{
    *call = (struct call){
        .sandbox_mode = CALL_UNSET,
        .network = CALL_UNSET,
        .liveness = CALL_UNSET,
        .on_stall = CALL_UNSET,
        .timeout_ms = CALL_UNSET,
        .stall_ms = CALL_UNSET,
        .max_iterations = CALL_UNSET,
        .max_output_bytes = CALL_UNSET,
        .max_result_chars = CALL_UNSET,
        .limits = {CALL_UNSET, CALL_UNSET, CALL_UNSET, CALL_UNSET, CALL_UNSET},
    };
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
    return a->mode == b->mode && a->network == b->network && a->tmp_bytes == b->tmp_bytes &&
           strcmp(a->workspace, b->workspace) == 0 &&
           strings_equal(&a->workspace_roots, &b->workspace_roots) &&
           strings_equal(&a->read_only_paths, &b->read_only_paths) &&
           strings_equal(&a->system_paths, &b->system_paths) &&
           strings_equal(&a->writable_paths, &b->writable_paths) &&
           strings_equal(&a->hidden_paths, &b->hidden_paths) &&
           strings_equal(&a->devices, &b->devices);
}

void job_spec_free(struct job_spec *spec)
{
    if (!spec)
        return;
    /* The spec lives in its own arena. */
    struct arena arena = spec->arena;

    arena_free(&arena);
}
