/*
 * The shell line that Claude Code gives its shell prefix for a tool's command:
 *
 *     source SNAPSHOT || true && ... && eval 'COMMAND' < /dev/null && pwd -P >| CWD_FILE
 *
 * The model chooses only COMMAND, which is quoted. Nothing here touches a file.
 */
#pragma once

#include "lib/arena.h"

struct claude_line {
    const char *prelude;  /* what comes before `eval`; "" if the line has no such parts */
    const char *command;  /* from `eval` on; less the last part, if there is a `cwd_file` */
    const char *cwd_file; /* absolute and unquoted, or NULL */
};

/* True if the line asks for the working folder anywhere, as every tool's command does. */
bool claude_line_asks_for_cwd(const char *line);

/* Any line can be split, and its parts run one after the other as it would have. */
struct claude_line claude_line_split(struct arena *arena, const char *line);
