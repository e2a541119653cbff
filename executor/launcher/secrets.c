#include "executor/launcher/secrets.h"

#include <string.h>

#include "lib/util.h"

#define BLANKS " \t\r\n"
#define QUOTES "\"'\\"
#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define MIN_RANDOM_BYTES 20
#define MAX_LOGIN_BYTES 128

static const char *const secret_names[] = {
    "token", "password", "passwd", "passphrase",    "pass",   "secret", "apikey",
    "_key",  "-key",     "_pat",   "authorization", "bearer", "cookie", "auth",
};

/* The tokens of GitHub, GitLab, Slack, npm and PyPI, which can be short of digits. */
static const char *const token_prefixes[] = {"ghp_",   "gho_",  "ghu_",  "ghs_", "github_pat_",
                                             "glpat-", "xoxb-", "xoxp-", "npm_", "pypi-"};

const char *secrets_find_user_info(const char *text, size_t *length)
{
    for (const char *mark = text; (mark = strstr(mark, "://"));) {
        bool is_ssh = mark - text >= 3 && strncmp(mark - 3, "ssh", 3) == 0;

        mark += strlen("://");
        const char *at = memrchr(mark, '@', strcspn(mark, "/" BLANKS));
        if (at && (!is_ssh || memchr(mark, ':', at - mark))) {
            *length = at - mark;
            return mark;
        }
    }
    return NULL;
}

static bool ends_in_secret_name(const char *word, size_t length)
{
    for (size_t i = 0; i < ARRAY_LENGTH(secret_names); i++) {
        size_t size = strlen(secret_names[i]);

        if (length >= size && strncasecmp(word + length - size, secret_names[i], size) == 0)
            return true;
    }
    return false;
}

bool secrets_in_name(const char *name)
{
    return ends_in_secret_name(name, strlen(name));
}

/* `TOKEN=x`, `Authorization: x`, `--password x` or `Bearer x`, unless x is a path or a variable. */
static bool is_given_a_secret(const char *word, size_t length)
{
    if (!ends_in_secret_name(word, length))
        return false;
    const char *value = word + length + strspn(word + length, QUOTES);
    size_t gap = strspn(value, "=:" BLANKS QUOTES);
    bool assigned = memchr(value, '=', gap) || memchr(value, ':', gap);
    bool takes_next = word[0] == '-' || strncasecmp(word, "bearer", length) == 0 ||
                      strncmp(word, "sshpass", length) == 0;

    return gap > 0 && (assigned || takes_next) && !strchr("$`;|&/~", value[gap]);
}

/* `-u name:password`. Git's own `-u` is followed by a remote, and never by such a pair. */
static bool is_login_option(const char *word, size_t length)
{
    const char *value = word + length;

    if (word[0] != '-' || (value[-1] != 'u' && (length < 5 || strncmp(value - 5, "-user", 5) != 0)))
        return false;
    value += strspn(value, "=" BLANKS QUOTES);
    for (int left = MAX_LOGIN_BYTES; left > 0 && !strchr(":" BLANKS, *value); left--)
        value++;
    return *value == ':' && !strchr("$`/" BLANKS, value[1]);
}

static bool looks_random(const char *word, size_t length)
{
    for (size_t i = 0; i < ARRAY_LENGTH(token_prefixes); i++) {
        size_t size = strlen(token_prefixes[i]);

        if (strncmp(word, token_prefixes[i], size) == 0 && strncmp(word, "npm_config", 10) != 0 &&
            length > size + 8)
            return true;
    }
    for (const char *run = word; run < word + length;) {
        size_t size = strspn(run, LETTERS DIGITS);

        if (size >= MIN_RANDOM_BYTES && strspn(run, LETTERS) < size && strspn(run, DIGITS) < size)
            return true;
        run += size + 1;
    }
    return false;
}

bool secrets_in_text(const char *text)
{
    bool in_path = false; /* such as /nix/store/HASH-git-lfs/bin/git-lfs */
    size_t length;

    if (secrets_find_user_info(text, &length))
        return true;
    for (const char *word = text; *word; word += MAX(length, 1)) {
        length = strspn(word, LETTERS DIGITS "_-");
        if (length == 0 && strchr(BLANKS, *word))
            in_path = false;
        else if (*word == '/' && (word == text || strchr("!~" BLANKS QUOTES, word[-1])))
            in_path = true;
        if (length > 0 && (is_given_a_secret(word, length) || is_login_option(word, length) ||
                           (!in_path && looks_random(word, length))))
            return true;
    }
    return false;
}
