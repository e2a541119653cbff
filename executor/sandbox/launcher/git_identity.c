#include "executor/sandbox/launcher/git_identity.h"

#include <fnmatch.h>
#include <string.h>

#include "lib/path.h"

#define MAX_FILE_BYTES MIB
#define MAX_FILES 16
#define BLANKS " \t\r"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define CONDITION_PREFIX "includeIf \"gitdir:"

enum section {
    SECTION_OTHER,
    SECTION_USER,
    SECTION_INCLUDE
};

struct search {
    struct host_files *host;
    const char *home, *repository;
    const char *name, *email; /* as written, quotes and all */
    int files_read;
};

static const char *expand_home(const struct search *search, const char *path)
{
    return strncmp(path, "~/", 2) == 0 ? path_join(search->host->arena, search->home, path + 2)
                                       : path;
}

static bool repository_matches(const struct search *search, const char *written)
{
    const char *pattern = expand_home(search, written);

    if (!search->repository || !*pattern)
        return false;
    pattern = arena_printf(search->host->arena, "%s%s%s", pattern[0] == '/' ? "" : "*/", pattern,
                           pattern[strlen(pattern) - 1] == '/' ? "*" : "");
    return pattern && fnmatch(pattern, search->repository, 0) == 0;
}

static enum section classify(const struct search *search, char *heading)
{
    if (strcasecmp(heading, "user") == 0)
        return SECTION_USER;
    if (strcasecmp(heading, "include") == 0)
        return SECTION_INCLUDE;
    if (strncasecmp(heading, CONDITION_PREFIX, strlen(CONDITION_PREFIX)) != 0)
        return SECTION_OTHER;
    char *pattern = heading + strlen(CONDITION_PREFIX);
    pattern[strcspn(pattern, "\"")] = '\0';
    return repository_matches(search, pattern) ? SECTION_INCLUDE : SECTION_OTHER;
}

/* What follows `key =` on the line, less any comment; or NULL. */
static char *value_of(char *line, const char *key)
{
    bool quoted = false;

    line += strspn(line, BLANKS);
    if (strncasecmp(line, key, strlen(key)) != 0)
        return NULL;
    line += strlen(key);
    line += strspn(line, BLANKS);
    if (*line++ != '=')
        return NULL;
    char *value = line + strspn(line, BLANKS);
    char *end = value;
    for (; *end && (quoted || !strchr("#;", *end)); end++) {
        quoted ^= *end == '"';
        if (*end == '\\' && !*++end)
            return NULL; /* continued on the next line, which no name needs */
    }
    while (end > value && strchr(BLANKS, end[-1]))
        end--;
    *end = '\0';
    return quoted ? NULL : value;
}

static void read_file(struct search *search, const char *path)
{
    struct arena *arena = search->host->arena;
    enum section section = SECTION_OTHER;
    char *text =
        search->files_read++ < MAX_FILES ? host_read(search->host, path, MAX_FILE_BYTES) : NULL;

    if (text && strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        text += strlen(BYTE_ORDER_MARK);
    for (char *line; (line = strsep(&text, "\n"));) {
        char *value;

        line += strspn(line, BLANKS);
        if (*line == '[')
            section = classify(search, strsep(&line, "]") + 1);
        if (!line)
            continue;
        if (section == SECTION_USER && (value = value_of(line, "name"))) {
            search->name = value;
        } else if (section == SECTION_USER && (value = value_of(line, "email"))) {
            search->email = value;
        } else if (section == SECTION_INCLUDE && (value = value_of(line, "path"))) {
            value += *value == '"';
            value[strcspn(value, "\"")] = '\0';
            read_file(search,
                      path_from(arena, path_parent(arena, path), expand_home(search, value)));
        }
    }
}

const char *git_identity(struct host_files *host, const char *home, const char *repository)
{
    struct search search = {.host = host, .home = home, .repository = repository};

    read_file(&search, path_join(host->arena, home, ".config/git/config"));
    read_file(&search, path_join(host->arena, home, ".gitconfig"));
    if (!search.name && !search.email)
        return NULL;
    return arena_printf(host->arena, "[user]\n%s%s\n%s%s\n", search.name ? "\tname = " : "",
                        search.name ? search.name : "", search.email ? "\temail = " : "",
                        search.email ? search.email : "");
}
