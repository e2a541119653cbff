#include "lib/jsonread.h"

#include "lib/alloc.h"

static void *take(size_t bytes)
{
    return xreallocarray(NULL, bytes, 1);
}

__attribute__((constructor)) static void replace_allocator(void)
{
    json_set_alloc_funcs(take, free);
}

json_t *json_read(const char *text, size_t length, size_t flags, json_error_t *fault)
{
    return json_loadb(text, length, flags, fault);
}

json_t *json_read_string(const char *text)
{
    return json_loads(text, 0, NULL);
}
