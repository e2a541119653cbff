#include "tools/cli/hook/claude_line.h"

#include <string.h>

#define AND " && "
#define EVAL "eval "
#define SAVE_CWD "pwd -P >| "
#define SPECIAL_TO_SHELL " \t\n\"'\\$`;&|<>(){}*?[#"

bool claude_line_asks_for_cwd(const char *line)
{
    return strstr(line, SAVE_CWD) != NULL;
}

/* NULL unless all of `word` is one absolute path, bare or in single quotes. */
static const char *unquote_path(struct arena *arena, const char *word)
{
    size_t length = strlen(word);

    if (word[0] == '/')
        return strpbrk(word, SPECIAL_TO_SHELL) ? NULL : word;
    if (word[0] == '\'' && word[1] == '/' && strchr(word + 1, '\'') == word + length - 1)
        return arena_copy(arena, word + 1, length - 2);
    return NULL;
}

struct claude_line claude_line_split(struct arena *arena, const char *line)
{
    struct claude_line parts = {.prelude = "", .command = line};
    const char *eval = strstr(line, AND EVAL), *last = NULL;

    /* The first `eval` and the last `pwd` are the host's: the model's text lies between them. */
    if (eval && eval != line && strncmp(line, EVAL, strlen(EVAL)) != 0) {
        parts.prelude = arena_copy(arena, line, eval - line);
        parts.command = eval + strlen(AND);
    }
    for (const char *at = parts.command; (at = strstr(at, AND SAVE_CWD)); at++)
        last = at;
    if (last && (parts.cwd_file = unquote_path(arena, last + strlen(AND SAVE_CWD))))
        parts.command = arena_copy(arena, parts.command, last - parts.command);
    return parts;
}
