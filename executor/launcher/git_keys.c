#include "executor/launcher/git_keys.h"

#include <string.h>

#include "executor/launcher/secrets.h"

enum scope {
    BARE = 1,  /* [section] */
    NAMED = 2, /* [section "name"] */
    EITHER = BARE | NAMED
};

/* Lists are words in lower case, or "*". The first rule that matches decides. */
static const struct rule {
    const char *sections, *keys;
    enum scope scope;
    enum git_key_kind kind;
} rules[] = {
    {"include", "path", BARE, GIT_KEY_INCLUDE},
    {"includeif", "path", NAMED, GIT_KEY_INCLUDE},
    {"core", "excludesfile", BARE, GIT_KEY_EXCLUDES},
    {"core", "attributesfile", BARE, GIT_KEY_ATTRIBUTES},
    {"core", "hookspath", BARE, GIT_KEY_HOOKS},
    {"init", "templatedir", BARE, GIT_KEY_TEMPLATES},
    {"commit", "template", BARE, GIT_KEY_FILE},
    {"mailmap", "file", BARE, GIT_KEY_FILE},
    {"blame", "ignorerevsfile", BARE, GIT_KEY_FILE},
    {"diff", "orderfile", BARE, GIT_KEY_FILE},
    {"format", "signaturefile", BARE, GIT_KEY_FILE},
    {"fsck fetch receive", "skiplist", EITHER, GIT_KEY_FILE},
    {"http", "sslcainfo sslcapath proxysslcainfo", EITHER, GIT_KEY_FILE},

    /* These are commands. Each is plain unless it holds a credential. */
    {"alias", "*", EITHER, GIT_KEY_SECRET_COMMAND},
    {"filter", "clean smudge process", NAMED, GIT_KEY_SECRET_COMMAND},
    {"merge", "driver", NAMED, GIT_KEY_SECRET_COMMAND},
    {"hook", "command", NAMED, GIT_KEY_SECRET_COMMAND},

    /* These need keys, a person or a folder that a sandbox lacks, or are free text for a server. */
    {"commit tag push", "gpgsign forcesignannotated pushoption", BARE, GIT_KEY_DROPPED},
    {"log", "showsignature", BARE, GIT_KEY_DROPPED},
    {"diff merge", "external tool guitool", BARE, GIT_KEY_DROPPED},
    {"format", "headers outputdirectory", BARE, GIT_KEY_DROPPED},
    {"receive", "certnonceseed", BARE, GIT_KEY_DROPPED},

    {"add advice am apply attr blame branch checkout clean clone color column commit commitgraph "
     "diff fastimport feature fetch format fsck gc grep i18n index init log lsrefs mailinfo "
     "mailmap merge notes pack pretty protocol pull push rebase receive remotes repack rerere "
     "revert safe showbranch sparse splitindex stash status submodule tag trailer transfer "
     "versionsort worktree",
     "*", EITHER, GIT_KEY_PLAIN},
    {"user author committer", "name email useconfigonly", BARE, GIT_KEY_PLAIN},
    {"core",
     "abbrev autocrlf bigfilethreshold checkroundtripencoding checkstat commentchar commentstring "
     "commitgraph compression createobject deltabasecachelimit eol filemode filesreflocktimeout "
     "fsync fsyncmethod fsyncobjectfiles ignorecase ignorestat logallrefupdates loosecompression "
     "maxtreedepth multipackindex notesref packedgitlimit packedgitwindowsize packedrefstimeout "
     "precomposeunicode prefersymlinkrefs preloadindex protecthfs protectntfs quotepath safecrlf "
     "sharedrepository sparsecheckout sparsecheckoutcone splitindex symlinks trustctime "
     "untrackedcache usereplacerefs warnambiguousrefs whitespace",
     BARE, GIT_KEY_PLAIN},
    {"filter", "required", NAMED, GIT_KEY_PLAIN},
    {"hook", "event enabled", NAMED, GIT_KEY_PLAIN},
    {"help", "autocorrect", BARE, GIT_KEY_PLAIN},
    {"maintenance", "auto", BARE, GIT_KEY_PLAIN},
    {"tar", "umask command", EITHER, GIT_KEY_PLAIN},
    {"url", "insteadof pushinsteadof", NAMED, GIT_KEY_PLAIN},
    {"remote",
     "fetch followremotehead mirror partialclonefilter promisor proxy prune prunetags push "
     "pushdefault pushurl skipdefaultupdate skipfetchall tagopt url",
     EITHER, GIT_KEY_PLAIN},
    {"http",
     "curloptresolve followredirects lowspeedlimit lowspeedtime maxrequests minsessions "
     "pinnedpubkey postbuffer proxy sslbackend sslcipherlist sslverify sslversion version",
     EITHER, GIT_KEY_PLAIN},
    {"lfs",
     "activitytimeout allowincompletepush basictransfersonly clean concurrenttransfers "
     "dialtimeout fetchexclude fetchinclude fetchrecentalways fetchrecentcommitsdays "
     "fetchrecentrefsdays fetchrecentremoterefs keepalive largefilewarning lockignoredfiles "
     "locksverify maxretries maxretrydelay maxverifies priority pruneoffsetdays "
     "pruneremotetocheck pruneverifyremotealways pushurl setlockablereadonly skipdownloaderrors "
     "smudge tlstimeout url",
     EITHER, GIT_KEY_PLAIN},
};

static bool is_listed(const char *list, const char *word)
{
    size_t length = strlen(word);

    if (strcmp(list, "*") == 0)
        return true;
    for (const char *at = list; length > 0 && (at = strstr(at, word)); at++)
        if ((at == list || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0'))
            return true;
    return false;
}

static enum git_key_kind kind_of_name(const struct git_setting *setting)
{
    for (const struct rule *rule = rules; rule < rules + ARRAY_LENGTH(rules); rule++)
        if ((rule->scope & (setting->subsection ? NAMED : BARE)) &&
            is_listed(rule->sections, setting->section) && is_listed(rule->keys, setting->key))
            return rule->kind;
    return GIT_KEY_DROPPED;
}

/* A proxy needs no scheme: `name:password@host`. */
static bool is_proxy_login(const struct git_setting *setting, const char *value)
{
    return strcmp(setting->key, "proxy") == 0 && strchr(value, '@');
}

/* With no ssh key, that would only break the fetches that need none. */
static bool rewrites_http_to_ssh(const struct git_setting *setting, const char *value)
{
    if (!setting->subsection || strcmp(setting->key, "insteadof") != 0 ||
        strncmp(value, "http", strlen("http")) != 0)
        return false;
    const char *end = setting->subsection + strcspn(setting->subsection, ":/");
    return *end == ':' && (strncmp(end, "://", 3) != 0 || strstr(setting->subsection, "ssh://"));
}

/* A name, an address or a digest can look as random as a token does. */
static bool value_holds_secret(const struct git_setting *setting, const char *value)
{
    size_t length;

    if (is_listed("name email pinnedpubkey", setting->key) ||
        is_listed("pretty", setting->section) || is_listed("xfuncname wordregex", setting->key))
        return secrets_find_user_info(value, &length);
    return secrets_in_text(value) || is_proxy_login(setting, value);
}

enum git_key_kind git_keys_classify(const struct git_setting *setting)
{
    enum git_key_kind kind = kind_of_name(setting);
    const char *value = setting->value ? setting->value : "";

    if (kind == GIT_KEY_DROPPED || kind == GIT_KEY_INCLUDE)
        return kind;
    if (setting->subsection && secrets_in_text(setting->subsection))
        return GIT_KEY_DROPPED;
    if (kind == GIT_KEY_SECRET_COMMAND)
        return secrets_in_text(value) ? kind : GIT_KEY_PLAIN;
    if (kind == GIT_KEY_PLAIN &&
        (secrets_in_name(setting->key) || value_holds_secret(setting, value) ||
         rewrites_http_to_ssh(setting, value)))
        return GIT_KEY_DROPPED;
    return kind;
}
