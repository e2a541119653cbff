#include "lib/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "lib/alloc.h"

#ifndef ARENA_BLOCK_BYTES
#define ARENA_BLOCK_BYTES 2048
#endif
#define FIRST_LIST_CAPACITY 8

struct arena_block {
    struct arena_block *next;
    size_t used, capacity;
    alignas(max_align_t) char data[];
};

static void *arena_take(struct arena *arena, size_t bytes, size_t alignment)
{
    struct arena_block *block = arena->blocks;
    size_t start = block ? roundup(block->used, alignment) : 0;

    if (!block || start + bytes > block->capacity) {
        size_t capacity = MAX(bytes, ARENA_BLOCK_BYTES);

        block = xcalloc(1, sizeof(*block) + capacity);
        if (!block) {
            arena->failed = true;
            return NULL;
        }
        block->capacity = capacity;
        block->next = arena->blocks;
        arena->blocks = block;
        arena->bytes += capacity;
        start = 0;
    }
    block->used = start + bytes;
    return block->data + start;
}

void *arena_alloc(struct arena *arena, size_t count, size_t size)
{
    if (size && count > SIZE_MAX / 4 / size)
        abort();
    return arena_take(arena, count * size, alignof(max_align_t));
}

char *arena_copy(struct arena *arena, const void *data, size_t length)
{
    char *copy = arena_take(arena, length + 1, 1);

    if (copy && length)
        memcpy(copy, data, length);
    return copy;
}

char *arena_string(struct arena *arena, const char *string)
{
    return string ? arena_copy(arena, string, strlen(string)) : NULL;
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list arguments;
    char *string;
    int length;

    va_start(arguments, format);
    length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    string = arena_take(arena, (size_t)MAX(length, 0) + 1, 1);
    va_start(arguments, format);
    vsnprintf(string, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return string;
}

void arena_free(struct arena *arena)
{
    struct arena_block *block = arena->blocks;

    *arena = (struct arena){0};
    while (block) {
        struct arena_block *next = block->next;

        free(block);
        block = next;
    }
}

void strings_add(struct arena *arena, struct strings *list, const char *item)
{
    if (list->count + 1 >= list->capacity) {
        size_t capacity = MAX((list->count + 1) * 2, FIRST_LIST_CAPACITY);
        const char **items = arena_alloc(arena, capacity, sizeof(*items));

        if (list->count)
            memcpy(items, list->items, list->count * sizeof(*items));
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = item;
    list->items[list->count] = NULL;
}

static int compare_strings(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

void strings_sort(struct strings *list)
{
    if (list->count > 0)
        qsort(list->items, list->count, sizeof(*list->items), compare_strings);
}

bool strings_search(const struct strings *sorted, const char *item)
{
    return sorted->count > 0 &&
           bsearch(&item, sorted->items, sorted->count, sizeof(item), compare_strings);
}

bool strings_contain(const struct strings *list, const char *item)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], item) == 0)
            return true;
    return false;
}

struct strings strings_copy(struct arena *arena, const struct strings *list)
{
    struct strings copy = {0};

    for (size_t i = 0; i < list->count; i++)
        strings_add(arena, &copy, arena_string(arena, list->items[i]));
    return copy;
}
