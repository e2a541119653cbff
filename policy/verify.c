/* Checks what no single value shows: names that must exist, and keys that contradict each other. */
#include <grp.h>
#include <pwd.h>
#include <string.h>

#include "lib/nearest.h"
#include "policy/deadline.h"
#include "policy/loader.h"

static void check_reference(struct loader *loader, struct place place, const char *key,
                            enum scope scope, const char *name)
{
    struct nearest suggestion = {.wrong = name};
    CLEANUP_BUFFER struct buffer advice = {0};

    if (section_find(loader->policy, scope, name))
        return;
    for (const struct section *each = loader->policy->sections[scope];
         each && !report_is_full(loader); each = each->next) {
        nearest_offer(&suggestion, each->name);
        buffer_printf(&advice, "%s%s", advice.length ? ", " : "", each->name);
    }
    report_mistake(loader, place, key, "there is no %s \"%.64s\"; %s%s%sthe %s are %s",
                   scope == SCOPE_TOOL ? "tool" : "profile", name,
                   suggestion.best ? "did you mean \"" : "", suggestion.best ? suggestion.best : "",
                   suggestion.best ? "\"? " : "", scopes[scope].table, buffer_string(&advice));
}

static void check_references(struct loader *loader, const struct section *section)
{
    for (const struct assignment *each = section->assignments; each; each = each->next) {
        const struct setting *setting = &each->setting;
        bool tools = each->key == KEY_TOOLS || each->key == KEY_EXTRA_TOOLS ||
                     each->key == KEY_DISALLOWED_TOOLS;

        if (!tools && each->key != KEY_PROFILES && each->key != KEY_EXTENDS)
            continue;
        const char *key = report_key(loader, section, keys[each->key].name);

        if (each->key == KEY_EXTENDS)
            check_reference(loader, setting->place, key, SCOPE_PROFILE, setting->text);
        for (size_t i = 0; i < setting->list.count; i++)
            if (!strpbrk(setting->list.items[i], "!*"))
                check_reference(loader, (struct place){setting->place.file, each->lines[i]}, key,
                                tools ? SCOPE_TOOL : SCOPE_PROFILE, setting->list.items[i]);
    }
}

static void complain(struct loader *loader, const struct section *section, enum key_id key,
                     const char *message)
{
    report_mistake(loader, section->settings[key].place,
                   report_key(loader, section, keys[key].name), "%s", message);
}

static void check_timeouts(struct loader *loader, const struct section *tool)
{
    const struct setting *settings = tool->settings;
    enum timeout_mode mode = (enum timeout_mode)settings[KEY_TIMEOUT].number;

    if (settings[KEY_MAX_TIMEOUT].number > deadline_mode_bound_ms(mode))
        complain(loader, tool, KEY_MAX_TIMEOUT,
                 arena_printf(&loader->scratch,
                              "with timeout = \"%s\" it is at most %s; \"unbounded\" allows more",
                              timeout_mode_names[mode],
                              units_duration(deadline_mode_bound_ms(mode)).text));
    for (enum key_id key = KEY_BASE_TIMEOUT; key <= KEY_MAX_EXTENSIONS; key++)
        if (mode != TIMEOUT_EXTEND && settings[key].source)
            complain(loader, tool, key, "it only has a meaning with timeout = \"extend\"");
    if (mode == TIMEOUT_EXTEND &&
        settings[KEY_BASE_TIMEOUT].number > settings[KEY_MAX_TIMEOUT].number)
        complain(loader, tool, KEY_BASE_TIMEOUT,
                 arena_printf(&loader->scratch, "it is above max_timeout, which is %s",
                              units_duration(settings[KEY_MAX_TIMEOUT].number).text));
}

static void check_tool(struct loader *loader, const struct section *tool)
{
    const struct setting *settings = tool->settings;
    const struct strings *command = &settings[KEY_COMMAND].list;

    if (!tool->refused[KEY_TIMEOUT] && !tool->refused[KEY_MAX_TIMEOUT])
        check_timeouts(loader, tool);
    /* An empty command would turn a fixed tool into one that runs anything. */
    if (settings[KEY_COMMAND].source && (command->count == 0 || !*command->items[0]))
        complain(loader, tool, KEY_COMMAND, "it names no program");
    if (!loader->checking || command->count == 0)
        return;
    if (command->items[0][0] != '/' && strchr(command->items[0], ' '))
        report_warning(loader, settings[KEY_COMMAND].place, report_key(loader, tool, "command"),
                       "the program's name holds a space: each argument is an item of its own");
    if (settings[KEY_APPROVAL].number && !settings[KEY_ENV_ACCEPT].source)
        report_warning(loader, settings[KEY_APPROVAL].place, report_key(loader, tool, "approval"),
                       "an approver does not see a call's variables, and the command may act on "
                       "them: set env_accept");
}

static void check_profile(struct loader *loader, const struct section *profile)
{
    const struct setting *settings = profile->settings;

    if (settings[KEY_SANDBOX_MODE].number == MODE_NONE &&
        settings[KEY_NETWORK].number == NETWORK_NONE)
        complain(loader, profile, KEY_NETWORK,
                 "\"none\" needs a sandbox, and this profile's sandbox_mode is \"none\"");
}

static bool find_id(enum key_id key, const char *name, id_t *id)
{
    const struct passwd *user = key == KEY_USERS ? getpwnam(name) : NULL;
    const struct group *group = key == KEY_GROUPS ? getgrnam(name) : NULL;
    struct error ignored;
    int64_t number;

    if (user || group)
        number = user ? user->pw_uid : group->gr_gid;
    else if (units_parse_count(name, &number, &ignored) < 0 || number >= UINT32_MAX)
        return false;
    *id = (id_t)number;
    return true;
}

static id_t *find_ids(struct loader *loader, struct section *section, enum key_id key,
                      size_t *count)
{
    const struct strings *names = &section->settings[key].list;
    id_t *ids = arena_alloc(&loader->policy->arena, names->count + 1, sizeof(*ids));

    for (size_t i = 0; i < names->count; i++) {
        if (key == KEY_USERS && strcmp(names->items[i], "*") == 0)
            section->members.everyone = true;
        else if (find_id(key, names->items[i], &ids[*count]))
            ++*count;
        else
            complain(loader, section, key,
                     arena_printf(&loader->scratch, "this machine has no %s \"%.64s\"",
                                  key == KEY_USERS ? "user" : "group", names->items[i]));
    }
    return ids;
}

static void find_members(struct loader *loader, struct section *section)
{
    struct roster *members = &section->members;

    members->uids = find_ids(loader, section, KEY_USERS, &members->uid_count);
    members->gids = find_ids(loader, section, KEY_GROUPS, &members->gid_count);
}

static bool is_given(const struct section *section, enum key_id key)
{
    return section->settings[key].source || section->refused[key];
}

static void check_callers(struct loader *loader, const struct section *rule)
{
    if (!is_given(rule, KEY_USERS) && !is_given(rule, KEY_GROUPS))
        report_mistake(loader, rule->place, rule->path, "it needs users or groups");
    if (!is_given(rule, KEY_PROFILES))
        report_mistake(loader, rule->place, rule->path, "it needs profiles");
}

void verify_policy(struct loader *loader)
{
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        for (struct section *each = loader->policy->sections[scope]; each; each = each->next) {
            check_references(loader, each);
            if (key_in_scope(KEY_USERS, scope))
                find_members(loader, each);
            if (scope == SCOPE_TOOL)
                check_tool(loader, each);
            else if (scope == SCOPE_PROFILE)
                check_profile(loader, each);
            else if (scope == SCOPE_CALLERS)
                check_callers(loader, each);
        }
    }
}
