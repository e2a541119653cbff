#include "policy/model.h"

#include <string.h>

struct section *section_find(const struct policy *policy, enum scope scope, const char *name)
{
    struct section *section = policy->sections[scope];

    while (section && strcmp(section->name, name) != 0)
        section = section->next;
    return section;
}

static bool ids_contain(const id_t *ids, size_t count, id_t id)
{
    for (size_t i = 0; i < count; i++)
        if (ids[i] == id)
            return true;
    return false;
}

bool roster_includes(const struct roster *members, const struct identity *caller)
{
    if (ids_contain(members->uids, members->uid_count, caller->uid))
        return true;
    /* A rule for everyone, or for a group that root happens to be in, is not about root. */
    if (caller->uid == 0)
        return false;
    if (members->everyone || ids_contain(members->gids, members->gid_count, caller->gid))
        return true;
    for (size_t i = 0; i < caller->group_count; i++)
        if (ids_contain(members->gids, members->gid_count, caller->groups[i]))
            return true;
    return false;
}

const struct daemon_policy *policy_daemon(const struct policy *policy)
{
    return &policy->daemon;
}

const struct strings *policy_files(const struct policy *policy)
{
    return &policy->files;
}

bool policy_may_approve(const struct policy *policy, const struct identity *caller)
{
    return caller->uid == 0 || roster_includes(&policy->sections[SCOPE_APPROVERS]->members, caller);
}

void policy_free(struct policy *policy)
{
    if (!policy)
        return;
    arena_free(&policy->arena);
    free(policy);
}
