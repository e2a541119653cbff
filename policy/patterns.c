#include "policy/patterns.h"

#include <string.h>

struct name {
    const char *text;
    size_t length;
};

/* A star sorts first, so that a pattern stands just before all those that it covers. */
static int rank(char byte)
{
    return byte == '*' ? -1 : (unsigned char)byte;
}

static int compare_patterns(const void *left, const void *right)
{
    const char *a = *(const char *const *)left, *b = *(const char *const *)right;

    while (*a && *a == *b) {
        a++;
        b++;
    }
    return rank(*a) - rank(*b);
}

/* 0 if the name matches the pattern; else whether it sorts before or after all that do. */
static int compare_name(const void *key, const void *item)
{
    const struct name *name = key;
    const char *pattern = *(const char *const *)item;
    size_t same = 0;

    while (same < name->length && pattern[same] != '*' && pattern[same] == name->text[same])
        same++;
    if (pattern[same] == '*')
        return 0;
    return (same < name->length ? (unsigned char)name->text[same] : 0) - rank(pattern[same]);
}

struct patterns patterns_make(struct arena *arena, const char *const *items, size_t count)
{
    struct patterns set = {.items = count ? arena_alloc(arena, count, sizeof(*items)) : NULL};

    if (!set.items)
        return set;
    memcpy(set.items, items, count * sizeof(*items));
    qsort(set.items, count, sizeof(*items), compare_patterns);
    for (size_t i = 0; i < count; i++) {
        struct name stem = {set.items[i], strcspn(set.items[i], "*")};

        if (set.count == 0 || compare_name(&stem, &set.items[set.count - 1]) != 0)
            set.items[set.count++] = stem.text;
    }
    return set;
}

bool patterns_match(const struct patterns *patterns, const char *name, size_t length)
{
    const struct name key = {name, length};

    return patterns->count &&
           bsearch(&key, patterns->items, patterns->count, sizeof(*patterns->items), compare_name);
}
