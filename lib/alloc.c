#include "lib/alloc.h"

#include <string.h>
#include <sys/uio.h>

#include "lib/codes.h"

static bool end_process(void)
{
    static const char cause[] = ": out of memory\n";
    const struct iovec parts[] = {
        {program_invocation_short_name, strlen(program_invocation_short_name)},
        {(void *)cause, sizeof(cause) - 1},
    };

    (void)!writev(STDERR_FILENO, parts, ARRAY_LENGTH(parts));
    _exit(EXIT_ERROR);
}

bool (*alloc_failed)(void) = end_process;

void *xcalloc(size_t count, size_t size)
{
    void *memory;

    while (!(memory = calloc(MAX(count, 1), MAX(size, 1))) && alloc_failed())
        continue;
    return memory;
}

void *xreallocarray(void *old, size_t count, size_t size)
{
    void *memory;

    while (!(memory = reallocarray(old, MAX(count, 1), MAX(size, 1))) && alloc_failed())
        continue;
    return memory;
}

char *xstrdup(const char *text)
{
    return memcpy(xcalloc(strlen(text) + 1, 1), text, strlen(text));
}
