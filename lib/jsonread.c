#include "lib/jsonread.h"

#include <setjmp.h>
#include <string.h>

#include "lib/buffer.h"

/*
 * The first allocation that fails jumps out of jansson. Until the parse is over nothing is freed,
 * so that the jump can free exactly what was taken.
 */
struct parse {
    jmp_buf escape;
    struct buffer taken, given_back; /* arrays of pointers */
};

static _Thread_local struct parse *current;

static void *take(size_t bytes)
{
    void *block;

    if (!current)
        return malloc(bytes);
    block = buffer_reserve(&current->taken, sizeof(block)) ? malloc(bytes) : NULL;
    if (!block)
        longjmp(current->escape, 1);
    buffer_append(&current->taken, &block, sizeof(block));
    return block;
}

static void give_back(void *block)
{
    if (!current) {
        free(block);
        return;
    }
    buffer_append(&current->given_back, &block, sizeof(block));
    if (current->given_back.failed)
        longjmp(current->escape, 1);
}

__attribute__((constructor)) static void replace_allocator(void)
{
    json_set_alloc_funcs(take, give_back);
}

static void free_each(const struct buffer *blocks)
{
    for (size_t at = 0; at < blocks->length; at += sizeof(void *)) {
        void *block;

        memcpy(&block, blocks->data + at, sizeof(block));
        free(block);
    }
}

/* False if memory ran out. */
static bool load(const char *text, size_t length, size_t flags, json_t **root, json_error_t *fault)
{
    if (setjmp(current->escape))
        return false;
    *root = json_loadb(text, length, flags, fault);
    return true;
}

json_t *json_read(const char *text, size_t length, size_t flags, json_error_t *fault)
{
    struct parse parse = {0};
    json_t *root = NULL;
    bool finished;

    current = &parse;
    finished = load(text, length, flags, &root, fault);
    current = NULL;
    free_each(finished ? &parse.given_back : &parse.taken);
    buffer_free(&parse.taken);
    buffer_free(&parse.given_back);
    if (!finished && fault)
        *fault = (json_error_t){.text = "out of memory"};
    if (!root)
        errno = finished ? EINVAL : ENOMEM;
    return root;
}

json_t *json_read_string(const char *text)
{
    return json_read(text, strlen(text), 0, NULL);
}
