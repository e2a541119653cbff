/* toml++ as a tree of plain C structs. Give it only text that syntax.c has bounded. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#include "lib/alloc.h"
#include "lib/arena.h"

enum toml_kind {
    TOML_TABLE,
    TOML_ARRAY,
    TOML_STRING,
    TOML_NUMBER,
    TOML_BOOLEAN,
    TOML_DATE
};

struct toml_node {
    enum toml_kind kind;
    unsigned line;
    const char *key;  /* NULL in an array */
    const char *text; /* a scalar, spelled out; "" for the rest */
    struct toml_node *children;
    size_t count;
};

struct toml_failure {
    unsigned line;
    char message[256];
};

/* Returns 0, or -EINVAL with `failure` filled. No key or string in the tree has a NUL. */
int toml_parse(const char *text, size_t length, struct arena *arena, struct toml_node *root,
               struct toml_failure *failure);

#ifdef __cplusplus
}
#endif
