/* Allocations that are freed together. A zeroed struct is empty. */
#pragma once

#include <stdbool.h>

#include "lib/util.h"

struct arena {
    struct arena_block *blocks;
    size_t bytes; /* taken from the heap so far */
    bool failed;  /* only in libsandglass: see alloc.h */
};

/* Zeroed room for `count` items of `size` bytes. */
void *arena_alloc(struct arena *arena, size_t count, size_t size);
/* Copies `length` bytes and adds a NUL. */
char *arena_copy(struct arena *arena, const void *data, size_t length);
/* Copies a string; NULL stays NULL. */
char *arena_string(struct arena *arena, const char *string);
PRINTF_LIKE(2) char *arena_printf(struct arena *arena, const char *format, ...);
void arena_free(struct arena *arena);

#define CLEANUP_ARENA __attribute__((cleanup(arena_free)))

/* A list of strings in an arena. `items` ends with NULL, and is itself NULL until first used. */
struct strings {
    const char **items;
    size_t count;
    size_t capacity;
};

/* Appends `item` without copying it. */
void strings_add(struct arena *arena, struct strings *list, const char *item);
/* With copies of its items. */
struct strings strings_copy(struct arena *arena, const struct strings *list);
void strings_sort(struct strings *list);
bool strings_contain(const struct strings *list, const char *item);
/* The same, for a sorted list. */
bool strings_search(const struct strings *sorted, const char *item);
