/* Who may use which profile, and which tools a profile offers. */
#include <string.h>

#include "policy/resolver.h"

static bool is_enabled(const struct section *section)
{
    return section->settings[KEY_ENABLED].number;
}

static bool lists(const struct section *owner, enum key_id key, const struct section *item)
{
    return patterns_match(&owner->settings[key].patterns, item->name, strlen(item->name));
}

const char *admit_rule(const struct policy *policy, const struct identity *caller,
                       const struct section *profile)
{
    const struct section *rules = policy->sections[SCOPE_CALLERS];
    bool named = false;

    if (!is_enabled(profile))
        return NULL;
    for (const struct section *rule = rules; rule; rule = rule->next) {
        if (!roster_includes(&rule->members, caller))
            continue;
        if (lists(rule, KEY_PROFILES, profile))
            return rule->path;
        named = true;
    }
    if (caller->uid == 0 && !named)
        return "root";
    return rules ? NULL : "anyone";
}

bool admit_offers(const struct section *profile, const struct section *tool)
{
    return is_enabled(tool) && !lists(profile, KEY_DISALLOWED_TOOLS, tool) &&
           (lists(profile, KEY_TOOLS, tool) || lists(profile, KEY_EXTRA_TOOLS, tool));
}

/* Ends the error's message with the names that would have worked. */
static int list_valid(struct resolver *resolver, enum scope scope, int result)
{
    CLEANUP_BUFFER struct buffer names = {0};
    struct error cause = *resolver->error;

    for (const struct section *each = resolver->policy->sections[scope]; each; each = each->next)
        if (scope == SCOPE_TOOL
                ? admit_offers(resolver->profile, each)
                : admit_rule(resolver->policy, resolver->context->caller, each) != NULL)
            buffer_printf(&names, "%s%s", names.length ? ", " : "", each->name);
    return error_set(resolver->error, -result, "%s; valid %s: %s", cause.message,
                     scopes[scope].table, names.length ? buffer_string(&names) : "none");
}

static int find_enabled(struct resolver *resolver, enum scope scope, const char *name,
                        const struct section **found)
{
    const char *noun = scope == SCOPE_TOOL ? "tool" : "profile";
    const struct section *section = section_find(resolver->policy, scope, name);

    *found = section;
    if (!section) {
        error_set(resolver->error, EINVAL, "unknown %s \"%.100s\"", noun, name);
        return -EINVAL;
    }
    if (!is_enabled(section))
        return error_set(resolver->error, EACCES, "%s \"%s\" is disabled by %s.enabled (%s)", noun,
                         name, section->path, section->settings[KEY_ENABLED].source);
    return 0;
}

int admit_profile(struct resolver *resolver)
{
    const struct identity *caller = resolver->context->caller;
    const char *name = resolver->call->profile ? resolver->call->profile : DEFAULT_PROFILE;
    int result = find_enabled(resolver, SCOPE_PROFILE, name, &resolver->profile);

    if (result < 0)
        return list_valid(resolver, SCOPE_PROFILE, result);
    const char *rule = admit_rule(resolver->policy, caller, resolver->profile);

    if (!rule)
        return list_valid(resolver, SCOPE_PROFILE,
                          error_set(resolver->error, EACCES,
                                    "no [callers] rule gives profile \"%s\" to %s (uid %u)", name,
                                    caller->name, caller->uid));
    resolver->spec->profile = arena_string(&resolver->spec->arena, name);
    resolver->spec->rule = arena_string(&resolver->spec->arena, rule);
    return 0;
}

/* A built-in job runs no program, so any tool's clocks and approval will do. */
static const char *default_tool(const struct resolver *resolver)
{
    const char *name = NULL;

    for (const struct section *tool = resolver->policy->sections[SCOPE_TOOL];
         tool && resolver->call->builtin; tool = tool->next)
        if (admit_offers(resolver->profile, tool) &&
            (!name || strcmp(tool->name, DEFAULT_TOOL) == 0))
            name = tool->name;
    return name ?: DEFAULT_TOOL;
}

int admit_tool(struct resolver *resolver)
{
    const struct section *profile = resolver->profile;
    const char *name = resolver->call->tool ? resolver->call->tool : default_tool(resolver);
    int result = find_enabled(resolver, SCOPE_TOOL, name, &resolver->tool);

    if (result == 0 && !admit_offers(profile, resolver->tool)) {
        bool barred = lists(profile, KEY_DISALLOWED_TOOLS, resolver->tool);
        enum key_id key = barred ? KEY_DISALLOWED_TOOLS : KEY_TOOLS;

        result = error_set(resolver->error, EACCES, "tool \"%s\" is %s %s.%s (%s)", name,
                           barred ? "barred by" : "not in", profile->path, keys[key].name,
                           profile->settings[key].source);
    }
    if (result < 0)
        return list_valid(resolver, SCOPE_TOOL, result);
    resolver->spec->tool = arena_string(&resolver->spec->arena, name);
    return 0;
}
