/* What a profile grants, which a call may narrow and never widen. */
#include <limits.h>
#include <string.h>

#include "lib/path.h"
#include "policy/active.h"
#include "policy/path.h"
#include "policy/quantity.h"
#include "policy/reach.h"

#define MAX_CALL_HIDDEN_PATHS 256

static int narrow(struct resolver *resolver, enum key_id key, int64_t asked, int64_t *value)
{
    const struct setting *granted = &resolver->profile->settings[key];
    const char *name = keys[key].name;
    struct error range;

    *value = granted->number;
    resolver->sources[key] = granted->source;
    if (asked == CALL_UNSET)
        return 0;
    if (quantity_is_wider(key, asked, granted->number))
        return error_set(resolver->error, EACCES,
                         "%s %s is more than %s.%s allows: %s (%s); a call can only narrow its "
                         "profile",
                         name, quantity_text(key, asked).text, resolver->profile->path, name,
                         quantity_text(key, granted->number).text, granted->source);
    if (keys[key].type != TYPE_CHOICE && quantity_check(key, asked, &range) < 0)
        return error_set(resolver->error, EINVAL, "%s: %s", name, range.message);
    *value = asked;
    resolver->sources[key] = FROM_CALL;
    return 0;
}

/* Unlike a limit, a max_output that is too large is clamped and not denied. */
static void choose_max_output(struct resolver *resolver)
{
    const struct setting *usual = &resolver->profile->settings[KEY_MAX_OUTPUT];
    const struct setting *ceiling = &resolver->profile->settings[KEY_MAX_OUTPUT_CEILING];
    int64_t asked = resolver->call->max_output_bytes;
    int64_t wanted = asked == CALL_UNSET ? usual->number : asked;

    resolver->spec->max_output_bytes = MIN(wanted, ceiling->number);
    resolver->sources[KEY_MAX_OUTPUT] = asked == CALL_UNSET ? usual->source : FROM_CALL;
    if (wanted > ceiling->number)
        resolver->sources[KEY_MAX_OUTPUT] = ceiling->source;
    if (asked > ceiling->number)
        resolver_clamped(resolver, "max_output", units_size(asked).text,
                         units_size(ceiling->number).text, "the profile's max_output_ceiling");
}

#define JOB_LIMIT(type, member, name, help, key, ...) {key, call->member, &spec->limits.member},
#define SANDBOX_LIMIT(type, member, name, help, key, ...) {key, call->member, &confinement->member},

int grant_limits(struct resolver *resolver)
{
    const struct call *call = resolver->call;
    struct job_spec *spec = resolver->spec;
    struct confinement unused; /* without a sandbox, the spec's limits on one stay zero */
    struct confinement *confinement =
        spec->confinement.mode == MODE_NONE ? &unused : &spec->confinement;
    const struct {
        enum key_id key;
        int64_t asked, *value;
    } limits[] = {
        /* clang-format off */
        JOB_LIMITS(JOB_LIMIT)
        SANDBOX_LIMITS(SANDBOX_LIMIT)
        {KEY_MAX_RESULT_CHARS, call->max_result_chars, &spec->max_result_chars},
        {KEY_MAX_ITERATIONS, call->max_iterations, &resolver->max_iterations},
        /* clang-format on */
    };

    for (size_t i = 0; i < ARRAY_LENGTH(limits); i++) {
        int result = narrow(resolver, limits[i].key, limits[i].asked, limits[i].value);

        if (result < 0)
            return result;
    }
    choose_max_output(resolver);
    spec->max_spool_bytes = resolver->profile->settings[KEY_MAX_SPOOL].number;
    return 0;
}

static int resolve_folders(struct resolver *resolver)
{
    const struct call *call = resolver->call;
    struct job_spec *spec = resolver->spec;
    const char *workspace = call->workspace ? call->workspace : call->cwd;
    const char *cwd = call->cwd ? call->cwd : workspace;

    if (!workspace)
        return error_set(resolver->error, EINVAL, "workspace: it is missing");
    if (workspace[0] != '/')
        return error_set(resolver->error, EINVAL, "%s: \"%.200s\" is not an absolute path",
                         call->workspace ? "workspace" : "cwd", workspace);
    if (strlen(workspace) >= PATH_MAX || strlen(cwd) >= PATH_MAX)
        return error_set(resolver->error, EINVAL, "%s: it is longer than a path can be, %d bytes",
                         call->workspace && strlen(workspace) >= PATH_MAX ? "workspace" : "cwd",
                         PATH_MAX - 1);
    spec->confinement.workspace = path_under(&spec->arena, workspace, "");
    spec->cwd = cwd[0] == '/' ? path_under(&spec->arena, cwd, "")
                              : path_under(&spec->arena, workspace, cwd);
    return 0;
}

static void add_path(struct resolver *resolver, struct strings *list, const char *path)
{
    struct job_spec *spec = resolver->spec;

    strings_add(&spec->arena, list,
                path_expand(&spec->arena, path, resolver->context->user->home,
                            spec->confinement.workspace));
}

static void add_paths(struct resolver *resolver, struct strings *list, enum key_id key)
{
    const struct setting *setting = &resolver->profile->settings[key];

    resolver->sources[key] = setting->source;
    for (size_t i = 0; i < setting->list.count; i++)
        if (active_is_item(setting->list.items[i]))
            active_add(resolver, setting->list.items[i]);
        else
            add_path(resolver, list, setting->list.items[i]);
}

bool shows_only_public(const struct resolver *resolver, const struct setting *shown, size_t index)
{
    return resolver->spec->user.uid == 0 && shown->list.items[index][0] == '/' &&
           strcmp(shown->item_sources.items[index], BUILT_IN) == 0;
}

static void add_system_paths(struct resolver *resolver)
{
    const struct setting *shown = &resolver->profile->settings[KEY_READ_ONLY_PATHS];

    for (size_t i = 0; i < shown->list.count; i++)
        if (shows_only_public(resolver, shown, i))
            add_path(resolver, &resolver->spec->confinement.system_paths, shown->list.items[i]);
}

static int add_hidden_by_call(struct resolver *resolver)
{
    const struct strings *paths = &resolver->call->hidden_paths;

    if (paths->count > MAX_CALL_HIDDEN_PATHS)
        return error_set(resolver->error, EINVAL, "hidden_paths: a call can add at most %d",
                         MAX_CALL_HIDDEN_PATHS);
    for (size_t i = 0; i < paths->count; i++) {
        struct error fault;
        const char *path;
        int result = path_clean_pattern(&resolver->spec->arena, paths->items[i], &path, &fault);

        if (result < 0)
            return error_set(resolver->error, -result, "hidden_paths: %s", fault.message);
        add_path(resolver, &resolver->spec->confinement.hidden_paths, path);
        strings_add(&resolver->spec->arena, &resolver->spec->asked.hidden_paths,
                    arena_string(&resolver->spec->arena, paths->items[i]));
    }
    return 0;
}

/* A read-only job must leave nothing for a later one to run. */
static void add_caches(struct resolver *resolver)
{
    const struct setting *listed = &resolver->profile->settings[KEY_CACHE_PATHS];
    struct job_spec *spec = resolver->spec;

    resolver->sources[KEY_CACHE_PATHS] = listed->source;
    for (size_t i = 0; spec->confinement.mode == MODE_SANDBOXED && i < listed->list.count; i++)
        strings_add(&spec->arena, &spec->confinement.cache_paths,
                    arena_string(&spec->arena, listed->list.items[i]));
    spec->confinement.cache_bytes =
        resolver->policy->sections[SCOPE_DAEMON]->settings[KEY_CALLER_CACHE].number;
}

/* The client looks for the daemon beside itself first. */
static void protect_programs(struct resolver *resolver)
{
    static const char *const names[] = {"bin/sandglass", "bin/sandglassd", "sbin/sandglassd"};
    const char *prefix = resolver->context->prefix;

    for (size_t i = 0; prefix && i < ARRAY_LENGTH(names); i++)
        add_path(resolver, &resolver->spec->confinement.protected_paths,
                 path_join(&resolver->spec->arena, prefix, names[i]));
}

static int resolve_paths(struct resolver *resolver)
{
    const struct setting *granted = resolver->profile->settings;
    struct confinement *confinement = &resolver->spec->confinement;
    const char *state_dir = resolver->context->state_dir;
    bool made_read_only = confinement->mode == MODE_READ_ONLY &&
                          granted[KEY_SANDBOX_MODE].number != confinement->mode;

    add_paths(resolver, &confinement->read_only_paths, KEY_READ_ONLY_PATHS);
    add_system_paths(resolver);
    /* Test the profile's network: a call that turns its own off must not gain offline_paths. */
    if (granted[KEY_NETWORK].number == NETWORK_NONE)
        add_paths(resolver, &confinement->offline_paths, KEY_OFFLINE_PATHS);
    add_paths(resolver,
              made_read_only ? &confinement->read_only_paths : &confinement->writable_paths,
              KEY_WRITABLE_PATHS);
    add_paths(resolver, &confinement->protected_paths, KEY_PROTECTED_PATHS);
    protect_programs(resolver);
    add_paths(resolver, &confinement->hidden_paths, KEY_HIDDEN_PATHS);
    /* Above the workspace, it is out of sight anyway. */
    if (resolver->spec->user.uid == resolver->context->state_owner && state_dir &&
        !path_within(path_parent(&resolver->spec->arena, confinement->workspace), state_dir))
        add_path(resolver, &confinement->hidden_paths, state_dir);
    add_paths(resolver, &confinement->devices, KEY_DEVICES);
    add_caches(resolver);
    confinement->report_syscalls = granted[KEY_REPORT_SYSCALLS].number;
    confinement->nested_namespaces = granted[KEY_NESTED_NAMESPACES].number;
    return add_hidden_by_call(resolver);
}

static struct strings copy_list(struct resolver *resolver, enum key_id key)
{
    resolver->sources[key] = resolver->profile->settings[key].source;
    return strings_copy(&resolver->spec->arena, &resolver->profile->settings[key].list);
}

/* To name only hosts that the profile reaches anyway can mean nothing but "no others". */
static bool asks_for_fewer_hosts(const struct resolver *resolver)
{
    const struct strings *asked = &resolver->call->grants.of[GRANT_HOST];
    const struct setting *granted = resolver->profile->settings;
    bool reached = granted[KEY_NETWORK].number != NETWORK_NONE;

    for (size_t i = 0; granted[KEY_NETWORK].number == NETWORK_ALLOWLIST && i < asked->count; i++)
        reached &= reach_lists_host(&granted[KEY_ALLOWED_HOSTS].list, asked->items[i]);
    return asked->count > 0 && (reached || (resolver->call->network == NETWORK_ALLOWLIST &&
                                            !resolver->context->sandbox));
}

static int resolve_network(struct resolver *resolver)
{
    int64_t granted = resolver->profile->settings[KEY_NETWORK].number;
    struct confinement *confinement = &resolver->spec->confinement;
    struct asked *asked = &resolver->spec->asked;

    asked->fewer_hosts = asks_for_fewer_hosts(resolver);
    asked->network = resolver->call->network;
    if (asked->network == CALL_UNSET && asked->fewer_hosts && granted == NETWORK_HOST)
        asked->network = NETWORK_ALLOWLIST;
    /* An empty allow-list is no more than none. Its hosts are grants, and judged later. */
    int result =
        narrow(resolver, KEY_NETWORK,
               asked->network == NETWORK_ALLOWLIST ? MIN(granted, asked->network) : asked->network,
               &confinement->network);

    if (result < 0 || confinement->network == NETWORK_HOST)
        return result;
    confinement->denied_hosts = copy_list(resolver, KEY_DENIED_HOSTS);
    if (confinement->network == NETWORK_ALLOWLIST)
        confinement->allowed_hosts = copy_list(resolver, KEY_ALLOWED_HOSTS);
    if (asked->network != NETWORK_NONE || granted == NETWORK_NONE)
        confinement->host_ports = copy_list(resolver, KEY_HOST_PORTS);
    return 0;
}

#define RETURN_IF_ASKED(type, member, name, ...)                                                   \
    if (call->member > 0)                                                                          \
        return name;

/* The first option of the call that only a sandbox can honour, or NULL. */
static const char *find_sandbox_option(const struct call *call)
{
    if (call->network == NETWORK_NONE)
        return "network none";
    if (call->network == NETWORK_ALLOWLIST || call->grants.of[GRANT_HOST].count > 0)
        return "an allow-list";
    if (call->hidden_paths.count > 0)
        return "hidden_paths";
    if (call->undo)
        return "undo";
    SANDBOX_LIMITS(RETURN_IF_ASKED)
    return NULL;
}

/* Such an option is refused, never ignored. */
static int refuse_without_sandbox(struct resolver *resolver)
{
    const char *name = find_sandbox_option(resolver->call);

    if (!name)
        return 0;
    return error_set(resolver->error, EACCES,
                     "%s needs a sandbox, and %s.sandbox_mode is none: ask for sandbox_mode "
                     "sandboxed too",
                     name, resolver->profile->path);
}

int grant_confinement(struct resolver *resolver)
{
    struct confinement *confinement = &resolver->spec->confinement;
    int result =
        narrow(resolver, KEY_SANDBOX_MODE, resolver->call->sandbox_mode, &confinement->mode);

    if (result == 0)
        result = resolve_folders(resolver);
    if (result == 0)
        result = resolve_network(resolver);
    if (result < 0)
        return result;
    add_paths(resolver, &confinement->workspace_roots, KEY_WORKSPACE_ROOTS);
    confinement->undo = confinement->mode != MODE_NONE &&
                        (resolver->call->undo || resolver->profile->settings[KEY_UNDO].number);
    return confinement->mode == MODE_NONE ? refuse_without_sandbox(resolver)
                                          : resolve_paths(resolver);
}
