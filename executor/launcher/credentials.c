#include "executor/launcher/credentials.h"

#include <grp.h>
#include <limits.h>
#include <linux/securebits.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>

#include "executor/sandbox/privilege.h"

#define UNCHANGED ((uid_t)-1)
#define NETWORKING (CAPABILITY(CAP_SYS_ADMIN) | CAPABILITY(CAP_NET_ADMIN))
#define MOUNTING (CAPABILITY(CAP_SYS_ADMIN) | CAPABILITY(CAP_MKNOD))

/* Uid 0 means nothing special from here on, for us or for anything that we execute. */
#define SECURE_BITS                                                                                \
    (SECBIT_NOROOT | SECBIT_NOROOT_LOCKED | SECBIT_NO_SETUID_FIXUP |                               \
     SECBIT_NO_SETUID_FIXUP_LOCKED | SECBIT_NO_CAP_AMBIENT_RAISE |                                 \
     SECBIT_NO_CAP_AMBIENT_RAISE_LOCKED)

static bool rootless;

void credentials_begin(void)
{
    rootless = getuid() != 0;
}

bool credentials_are_rootless(void)
{
    return rootless;
}

static int set_capabilities(uint64_t effective, struct error *error)
{
    uint64_t permitted;

    int result = privilege_get(&permitted);
    if (result == 0)
        result = privilege_set(permitted, effective);
    return result < 0 ? error_system(error, -result, "cannot change capabilities") : 0;
}

int credentials_assume(const struct identity *user, struct error *error)
{
    if (user->uid == UNCHANGED || user->gid == UNCHANGED)
        return error_set(error, EINVAL, "-1 is not a user or a group");
    if (prctl(PR_SET_SECUREBITS, SECURE_BITS) < 0)
        return error_system(error, errno, "cannot give up root's privilege (CAP_SETPCAP needed)");
    /* All three of each: FUSE lets in only a process whose every id is the mounter's. */
    if ((!rootless && setgroups(user->group_count, user->groups) < 0) ||
        setresgid(user->gid, user->gid, user->gid) < 0 ||
        setresuid(user->uid, user->uid, user->uid) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_system(error, errno, "cannot become user %u, group %u", user->uid, user->gid);
    return set_capabilities(0, error);
}

int credentials_raise_for_network(bool raised, struct error *error)
{
    return set_capabilities(raised ? NETWORKING : 0, error);
}

int credentials_raise_for_mounting(struct error *error)
{
    return set_capabilities(MOUNTING, error);
}

/* Neither setfsuid() nor setfsgid() reports a failure. */
static int set_file_rights(uid_t uid, gid_t gid, const gid_t *groups, size_t group_count)
{
    setfsgid(gid);
    credentials_act_as(uid);
    if (setgroups(group_count, groups) < 0)
        return -errno;
    return (uid_t)setfsuid(UNCHANGED) == uid && (gid_t)setfsgid(UNCHANGED) == gid ? 0 : -EPERM;
}

int credentials_call_as_nobody(int (*call)(const char *argument), const char *argument)
{
    static gid_t groups[NGROUPS_MAX];
    int count = getgroups(NGROUPS_MAX, groups);
    struct error ignored;

    int result = count < 0
                     ? -errno
                     : set_capabilities(MOUNTING | CAPABILITY(CAP_SETUID) | CAPABILITY(CAP_SETGID),
                                        &ignored);
    if (result < 0)
        return result;
    result = set_file_rights(NOBODY_ID, NOBODY_ID, NULL, 0);
    if (result == 0)
        result = call(argument);
    int restored = set_file_rights(getuid(), getgid(), groups, count);
    if (restored == 0)
        restored = set_capabilities(MOUNTING, &ignored);
    return restored < 0 ? restored : result;
}

int credentials_settle(const struct identity *user, struct error *error)
{
    int result = set_capabilities(CAPABILITY(CAP_SETUID), error);

    if (result < 0)
        return result;
    if (setresuid(user->uid, user->uid, rootless ? user->uid : 0) < 0 || privilege_set(0, 0) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_system(error, errno, "cannot drop capabilities");
    return 0;
}

void credentials_act_as(uid_t uid)
{
    setfsuid(uid);
    prctl(PR_SET_DUMPABLE, 0);
}

static bool has_only_groups(const struct identity *user)
{
    int count = getgroups(0, NULL);

    return count >= 0 && (size_t)count == user->group_count;
}

static bool has_no_capabilities(void)
{
    uint64_t permitted;

    /* With nothing in the bounding set this drops nothing, and with anything there it fails. */
    return privilege_get(&permitted) == 0 && permitted == 0 && privilege_bound(0) == 0;
}

int credentials_finish(const struct identity *user, struct error *error)
{
    uid_t uids[3];
    gid_t gids[3];

    credentials_act_as(user->uid);
    if (setresuid(user->uid, user->uid, user->uid) < 0 ||
        getresuid(&uids[0], &uids[1], &uids[2]) < 0 || getresgid(&gids[0], &gids[1], &gids[2]) < 0)
        return error_system(error, errno, "cannot become user %u", user->uid);

    bool proven = (uid_t)setfsuid(UNCHANGED) == user->uid &&
                  (gid_t)setfsgid(UNCHANGED) == user->gid && has_only_groups(user) &&
                  has_no_capabilities() && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1;
    for (size_t i = 0; i < ARRAY_LENGTH(uids); i++)
        proven &= uids[i] == user->uid && gids[i] == user->gid;
    return proven ? 0 : error_set(error, EPERM, "privilege was left after dropping it");
}

int credentials_drop_all(const struct identity *user, struct error *error)
{
    if (privilege_set(0, 0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_system(error, errno, "cannot drop capabilities");
    return credentials_finish(user, error);
}
