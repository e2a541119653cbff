#include "executor/workspace/guard_order.h"

#include <limits.h>
#include <string.h>

#include "lib/path.h"

#define LIST(member) FIELD(#member, FIELD_STRINGS, struct guard_order, member, NULL)

const struct field *const guard_order_tables[] = {
    (const struct field[]){
        LIST(areas),
        LIST(closed),
        LIST(hidden),
        LIST(pinned),
        LIST(served),
        LIST(tops),
        LIST(protected),
        LIST(hook_folders),
        LIST(watched),
        LIST(unsettled),
        LIST(project_paths),
        LIST(relative_hooks),
        LIST(allowed),
        FIELD("home", FIELD_STRING, struct guard_order, home, NULL),
        FIELD("store", FIELD_STRING, struct guard_order, store, NULL),
        {0},
    },
    NULL,
};

/* The bulk of the data. Claude Code keeps whole work trees in .claude/worktrees. */
const char *const *guard_order_unserved(bool is_git_folder)
{
    static const char *const of_git[] = {"objects", "refs", "lfs", NULL};
    static const char *const of_others[] = {"worktrees", NULL};

    return is_git_folder ? of_git : of_others;
}

static int compare_to_item(const void *key, const void *item)
{
    return strcmp(key, *(const char *const *)item);
}

const char *guard_order_holder(const struct strings *sorted, const char *path)
{
    size_t length = strnlen(path, PATH_MAX - 1);
    char folder[PATH_MAX];

    if (sorted->count == 0)
        return NULL;
    memcpy(folder, path, length);
    for (char *end = folder + length; end; end = strrchr(folder, '/')) {
        *end = '\0';
        const char *const *found =
            bsearch(folder, sorted->items, sorted->count, sizeof(*found), compare_to_item);
        if (found)
            return *found;
    }
    return NULL;
}

bool guard_order_writable(const struct guard_order *order, const char *path)
{
    const char *area = guard_order_holder(&order->areas, path);
    const char *closed = area ? guard_order_holder(&order->closed, path) : NULL;

    return area && (!closed || strlen(closed) < strlen(area));
}

bool guard_order_allows(const struct guard_order *order, const char *unit, const char *path)
{
    for (size_t i = 0; i < order->allowed.count; i++)
        if (path_within(order->allowed.items[i], unit) &&
            path_within(path, order->allowed.items[i]))
            return true;
    return false;
}

static bool is_unserved(const char *below, bool is_git_folder)
{
    for (const char *const *name = guard_order_unserved(is_git_folder); *below && *name; name++)
        if (path_within(below + 1, *name))
            return true;
    return false;
}

int guard_order_server(const struct guard_order *order, const char *path)
{
    const char *area = guard_order_holder(&order->areas, path);
    int found = -1;

    /* They are sorted, so a deeper one comes later. */
    for (size_t i = 0; i < order->served.count; i++)
        if (area && path_within(order->served.items[i], area) &&
            path_within(path, order->served.items[i]))
            found = is_unserved(path + strlen(order->served.items[i]), *order->tops.items[i])
                        ? -1
                        : (int)i;
    return found;
}
