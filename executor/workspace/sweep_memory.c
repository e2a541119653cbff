#include "executor/workspace/sweep_memory.h"

#include <stdio.h>
#include <string.h>

#include "executor/workspace/git_vet.h"
#include "executor/workspace/guard_files.h"
#include "lib/path.h"
#include "lib/user_store.h"

#define PART "repositories"
#define VERSION "1"
#define SLOTS 251
#define MAX_FILE_BYTES (256 * KIB)

const char *sweep_memory_path(struct arena *arena, const char *store, const char *workspace)
{
    unsigned slot = 0;

    for (const char *at = workspace; *at; at++)
        slot = (slot * 256 + (unsigned char)*at) % SLOTS;
    return arena_printf(arena, "%s/" PART "/%u", store, slot);
}

/* A store that was made now would not be hidden from the sandbox's jobs. */
static int open_part(const struct guard_order *order)
{
    return access(order->store, W_OK) < 0 ? -errno : user_store_open(order->store, PART, true);
}

static void put_header(const struct guard_order *order, struct buffer *out)
{
    buffer_printf(out, VERSION "%c%s%c", 0, order->areas.items[0], 0);
}

bool sweep_memory_load(const struct guard_order *order, struct arena *arena,
                       struct strings *folders)
{
    CLEANUP_BUFFER struct buffer header = {0};
    CLEANUP_CLOSE int part = open_part(order);
    struct bytes text;

    if (part < 0)
        return true; /* nor could it be */
    put_header(order, &header);
    guard_read(arena, part, path_name(order->memory), MAX_FILE_BYTES, &text);
    if (text.length < header.length || memcmp(text.data, header.data, header.length) != 0)
        return false;
    for (const char *at = text.data + header.length; at < text.data + text.length;
         at += strlen(at) + 1)
        if (path_is_normal(at) && guard_order_writable(order, at))
            strings_add(arena, folders, at);
    return true;
}

void sweep_memory_save(const struct guard_order *order, const struct strings *folders)
{
    CLEANUP_ARENA struct arena arena = {0};
    CLEANUP_BUFFER struct buffer out = {0};
    CLEANUP_CLOSE int part = open_part(order);
    struct bytes before;

    if (part < 0)
        return;
    /* The order in which they were found must not count as a change. */
    struct strings sorted = strings_copy(&arena, folders);
    strings_sort(&sorted);
    put_header(order, &out);
    for (size_t i = 0; i < sorted.count && out.length + strlen(sorted.items[i]) < MAX_FILE_BYTES;
         i++)
        buffer_append(&out, sorted.items[i], strlen(sorted.items[i]) + 1);
    guard_read(&arena, part, path_name(order->memory), MAX_FILE_BYTES, &before);
    if (!bytes_same(before, (struct bytes){out.data, out.length}))
        guard_install(part, path_name(order->memory), (struct bytes){out.data, out.length},
                      &guard_private_file);
}
