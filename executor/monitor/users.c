#include "executor/monitor/users.h"

#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "lib/io.h"
#include "lib/units.h"

/* The database can be a network service, so it is not asked at every connection. */
#define CACHE_ENTRIES 16
#define CACHE_MS (10 * SECOND_MS)
#define HOME_BYTES 512
#define USUAL_GROUPS 32

struct entry {
    uid_t uid;
    int64_t expires_ms;
    char name[LOGIN_NAME_MAX];
    char home[HOME_BYTES];
};

/*
 * By name, or else by uid. A database that cannot be opened looks empty, and errno may not tell.
 * So first see that there are a descriptor and memory to open it with, and believe a miss only if
 * it repeats: the wrong home would leave the real one's secrets unhidden.
 */
static int look_up(const char *name, uid_t uid, const struct passwd **user)
{
    *user = NULL;
    for (int asked = 0; asked < 2 && !*user; asked++) {
        FILE *probe = fopen("/", "re");

        if (!probe)
            return -errno;
        fclose(probe);
        errno = 0;
        *user = name ? getpwnam(name) : getpwuid(uid);
        if (!*user && errno == ENOMEM)
            return -ENOMEM;
    }
    return 0;
}

static int entry_load(struct entry *entry, uid_t uid)
{
    const struct passwd *user;
    int result = look_up(NULL, uid, &user);

    if (result < 0)
        return result;
    entry->uid = uid;
    entry->expires_ms = clock_now_ms() + CACHE_MS;
    if (user)
        snprintf(entry->name, sizeof(entry->name), "%s", user->pw_name);
    else
        snprintf(entry->name, sizeof(entry->name), "%u", uid);
    if (user && user->pw_dir[0] == '/' && user->pw_dir[1] && strlen(user->pw_dir) < HOME_BYTES)
        snprintf(entry->home, sizeof(entry->home), "%s", user->pw_dir);
    else
        snprintf(entry->home, sizeof(entry->home), "/home/%u", uid);
    return 0;
}

int users_describe(struct arena *arena, struct identity *identity)
{
    static struct entry cache[CACHE_ENTRIES];
    struct entry *entry = &cache[identity->uid % CACHE_ENTRIES];

    if (entry->uid != identity->uid || entry->expires_ms <= clock_now_ms()) {
        int result = entry_load(entry, identity->uid);

        if (result < 0)
            return result;
    }
    identity->name = arena_string(arena, entry->name);
    identity->home = arena_string(arena, entry->home);
    return 0;
}

static int ask_for_groups(struct arena *arena, struct identity *identity)
{
    for (int capacity = USUAL_GROUPS, count = capacity;; capacity = count) {
        gid_t *groups = arena_alloc(arena, (size_t)capacity, sizeof(*groups));

        if (getgrouplist(identity->name, identity->gid, groups, &count) >= 0) {
            identity->groups = groups;
            identity->group_count = (size_t)count;
            return 0;
        }
        /* It fails without asking for more room only when it has none of its own. */
        if (count <= capacity)
            return -ENOMEM;
    }
}

/* Short of memory, the C library may leave groups out and not say so: the longer answer counts. */
static int find_groups(struct arena *arena, struct identity *identity)
{
    struct identity again = *identity;
    int result = ask_for_groups(arena, identity);

    if (result == 0)
        result = ask_for_groups(arena, &again);
    if (result == 0 && again.group_count > identity->group_count)
        *identity = again;
    return result;
}

/* (uid_t)-1 means "no change" to the kernel, so it must never pass for a user. */
static bool parse_uid(const char *text, uid_t *uid)
{
    unsigned long long number = strtoull(text, NULL, 10);

    *uid = (uid_t)number;
    return *text && !text[strspn(text, "0123456789")] && number < (uid_t)-1;
}

int users_find(struct arena *arena, const char *user, struct identity *identity,
               struct error *error)
{
    uid_t uid;
    bool numeric = parse_uid(user, &uid);
    const struct passwd *entry;
    int result = look_up(numeric ? NULL : user, uid, &entry);

    if (result == 0 && !entry && !numeric)
        return error_set(error, EINVAL, "user: there is no user \"%s\"", user);
    *identity = entry ? (struct identity){.uid = entry->pw_uid, .gid = entry->pw_gid}
                      : (struct identity){.uid = uid, .gid = uid};
    if (result == 0)
        result = users_describe(arena, identity);
    if (result == 0)
        result = find_groups(arena, identity);
    return result < 0 ? error_system(error, result, "cannot look up the user \"%s\"", user) : 0;
}
