/* Turns a call into a spec, step by step. */
#include <string.h>

#include "policy/path.h"
#include "policy/resolver.h"

void resolver_clamped(struct resolver *resolver, const char *name, const char *asked,
                      const char *given, const char *bound)
{
    struct job_spec *spec = resolver->spec;

    strings_add(
        &spec->arena, &spec->clamped,
        arena_printf(&spec->arena, "%s %s was clamped to %s, %s", name, asked, given, bound));
}

static bool locates_settings(const char *variable)
{
    static const char *const starts[] = {
        "HOME=",
        "GIT_CONFIG_GLOBAL=",
        "GIT_CONFIG_SYSTEM=",
        "GIT_CONFIG_COUNT=",
        "GIT_CONFIG_KEY_",
        "GIT_CONFIG_VALUE_",
        "XDG_CONFIG_HOME=",
        "XDG_DATA_HOME=",
        "XDG_STATE_HOME=",
        "ZDOTDIR=",
        "HISTFILE=",
        "BASH_ENV=",
        "GNUPGHOME=",
        "KUBECONFIG=",
        "DOCKER_CONFIG=",
        "GH_CONFIG_DIR=",
        "AWS_SHARED_CREDENTIALS_FILE=",
        "CLAUDE_CONFIG_DIR=",
        "CODEX_HOME=",
    };

    for (size_t i = 0; i < ARRAY_LENGTH(starts); i++)
        if (strncmp(variable, starts[i], strlen(starts[i])) == 0)
            return strchr(variable, '=');
    return false;
}

/* Omits HOME and XDG_CONFIG_HOME at their defaults, so that callers without them compare equal. */
static void copy_variables(const struct strings *offered, struct job_spec *spec)
{
    struct strings *kept = &spec->user.variables;
    const char *home = arena_printf(&spec->arena, "HOME=%s", spec->user.home);
    const char *config = arena_printf(&spec->arena, "XDG_CONFIG_HOME=%s/.config", spec->user.home);
    bool is_at_home = strings_contain(offered, home);

    spec->knows_variables = offered->count > 0;
    for (size_t i = 0; i < offered->count; i++) {
        const char *variable = offered->items[i];

        if (locates_settings(variable) &&
            !(is_at_home && (strcmp(variable, home) == 0 || strcmp(variable, config) == 0)))
            strings_add(&spec->arena, kept, arena_string(&spec->arena, variable));
    }
    strings_sort(kept);
}

static int copy_identity(struct resolver *resolver)
{
    const struct identity *user = resolver->context->user;
    struct job_spec *spec = resolver->spec;
    gid_t *groups = arena_alloc(&spec->arena, user->group_count + 1, sizeof(*groups));

    for (size_t i = 0; i < user->group_count; i++)
        groups[i] = user->groups[i];
    spec->user = *user;
    spec->user.groups = groups;
    spec->user.variables = (struct strings){0}; /* `user` may be that of a named sandbox's spec */
    spec->user.name = arena_string(&spec->arena, user->name);
    spec->user.home = arena_string(&spec->arena, user->home);
    copy_variables(&resolver->call->caller_env, spec);
    return 0;
}

static int check_command(struct resolver *resolver, bool fixed)
{
    const struct call *call = resolver->call;

    if (call->command && fixed)
        return error_set(resolver->error, EINVAL,
                         "command: tool \"%s\" runs a fixed program and takes no shell line; give "
                         "its arguments in argv",
                         resolver->tool->name);
    if (call->command && call->argv.count > 0)
        return error_set(resolver->error, EINVAL, "argv and command: give only one of them");
    if (fixed || call->command || resolver->explaining)
        return 0;
    if (call->argv.count == 0 || !*call->argv.items[0])
        return error_set(resolver->error, EINVAL,
                         "argv or command: tool \"%s\" needs a program or a shell line to run",
                         resolver->tool->name);
    return 0;
}

static int resolve_command(struct resolver *resolver)
{
    const struct call *call = resolver->call;
    const struct strings none = {0};
    const struct strings *fixed = &resolver->tool->settings[KEY_COMMAND].list;
    struct job_spec *spec = resolver->spec;
    struct arena *arena = &spec->arena;

    spec->builtin = call->builtin;
    if (call->builtin && (call->command || call->sandbox || call->cwd || !call->undo))
        return error_set(resolver->error, EINVAL, "a built-in job needs a sandbox of its own");
    if (call->builtin)
        fixed = &none;
    /* Whoever may run only fixed programs may not read or write whatever those could. */
    spec->transfer = call->transfer;
    if (call->transfer && fixed->count > 0)
        return error_set(resolver->error, EACCES,
                         "to copy files takes a tool that runs any program, and tool \"%s\" has a "
                         "fixed command (%s)",
                         resolver->tool->name, resolver->tool->settings[KEY_COMMAND].source);
    int result = check_command(resolver, fixed->count > 0);
    if (result < 0)
        return result;
    if (call->command) {
        spec->shell_line = true;
        strings_add(arena, &spec->argv, "bash");
        strings_add(arena, &spec->argv, "-c");
        strings_add(arena, &spec->argv, arena_string(arena, call->command));
    }
    for (size_t i = 0; i < fixed->count; i++)
        strings_add(arena, &spec->argv,
                    i == 0 && path_in_home(fixed->items[0])
                        ? path_expand(arena, fixed->items[0], resolver->context->user->home, "/")
                        : arena_string(arena, fixed->items[i]));
    for (size_t i = 0; i < call->argv.count; i++)
        strings_add(arena, &spec->argv, arena_string(arena, call->argv.items[i]));
    return 0;
}

static int resolve_waiting(struct resolver *resolver)
{
    const struct setting *tool = resolver->tool->settings;
    struct job_spec *spec = resolver->spec;

    spec->tool_slots = (struct slots){tool[KEY_SLOTS].number, tool[KEY_EXTRA_SLOTS].number};
    spec->approval_ms = tool[KEY_APPROVAL].number ? tool[KEY_APPROVAL_TIMEOUT].number : 0;
    return 0;
}

static const struct {
    int (*run)(struct resolver *resolver);
    bool job_only;
} steps[] = {
    {admit_profile, false},   {admit_tool, true},         {resolve_command, true},
    {copy_identity, false},   {grant_confinement, false}, {grant_limits, false},
    {widen_by_grants, false}, {clocks_resolve, true},     {environment_resolve, true},
    {resolve_waiting, true},
};

int resolver_run(struct resolver *resolver, bool for_job)
{
    struct arena arena = {0};
    struct job_spec *spec = arena_alloc(&arena, 1, sizeof(*spec));
    int result = 0;

    spec->arena = arena;
    spec->called_by_root = resolver->context->caller->uid == 0;
    spec->asked.grants_of = arena_string(&spec->arena, resolver->call->grants_of);
    spec->pty = resolver->call->pty;
    spec->trace = resolver->call->trace;
    spec->stdin_open = resolver->call->stdin_open;
    spec->background = resolver->call->background;
    spec->keep_leftovers = resolver->call->keep_leftovers;
    spec->umask = resolver->context->umask;
    spec->merge_output = resolver->call->merge_output;
    spec->deadlines.cap_ms = resolver->policy->daemon.cap_ms;
    spec->deadlines.grace_ms = resolver->policy->daemon.grace_ms;
    resolver->spec = spec;
    for (size_t i = 0; i < ARRAY_LENGTH(steps) && result == 0; i++)
        if (for_job || !steps[i].job_only)
            result = steps[i].run(resolver);
    if (result < 0) {
        job_spec_free(spec);
        resolver->spec = NULL;
    }
    return result;
}

int policy_resolve(const struct policy *policy, const struct call_context *context,
                   const struct call *call, struct job_spec **spec, struct error *error)
{
    struct resolver resolver = {.policy = policy, .context = context, .call = call, .error = error};
    int result = resolver_run(&resolver, true);

    *spec = resolver.spec;
    return result;
}

int policy_resolve_sandbox(const struct policy *policy, const struct call_context *context,
                           const struct call *call, struct job_spec **spec, struct error *error)
{
    struct resolver resolver = {.policy = policy, .context = context, .call = call, .error = error};
    int result = resolver_run(&resolver, false);

    *spec = resolver.spec;
    return result;
}
