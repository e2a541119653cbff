/* The parts of any line make up that line again, and the file is one absolute path. */
#include "tests/fuzz/fuzz.h"
#include "tools/cli/hook/claude_line.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP_ARENA struct arena arena = {0};
    const char *line = arena_copy(&arena, data, size);
    struct claude_line parts = claude_line_split(&arena, line);
    const char *front = *parts.prelude
                            ? arena_printf(&arena, "%s && %s", parts.prelude, parts.command)
                            : parts.command;

    if (!parts.cwd_file) {
        REQUIRE(strcmp(line, front) == 0);
        return 0;
    }
    REQUIRE(claude_line_asks_for_cwd(line) && parts.cwd_file[0] == '/');
    REQUIRE(strcmp(line, arena_printf(&arena, "%s && pwd -P >| %s", front, parts.cwd_file)) == 0 ||
            strcmp(line, arena_printf(&arena, "%s && pwd -P >| '%s'", front, parts.cwd_file)) == 0);
    return 0;
}
