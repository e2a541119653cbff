/*
 * A host's settings file as a tree that knows where each value lies in the text, so that edit.h
 * can change one value and no other byte. jansson and toml++ keep neither places nor comments.
 */
#pragma once

#include <jansson.h>

#include "lib/arena.h"
#include "lib/buffer.h"
#include "lib/error.h"

#define BARE_KEY_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"

enum dialect {
    DIALECT_JSON,
    DIALECT_JSON_COMMENTS,
    DIALECT_JSONC, /* comments, and a comma after the last member */
    DIALECT_TOML,  /* the spelling of a number or a date is not checked */
};

enum node_kind {
    NODE_OBJECT,
    NODE_ARRAY,
    NODE_STRING,
    NODE_WORD, /* a number, a date, true, false or null */
};

/* How it is written. JSON has only the first. */
enum node_form {
    FORM_INLINE,
    FORM_HEADER,  /* [table], a table of [[tables]], or the top of a TOML file */
    FORM_DOTTED,  /* by keys such as table.key */
    FORM_IMPLIED, /* only by the headers of what it holds */
};

/* Places are offsets in the text. */
struct node {
    enum node_kind kind;
    enum node_form form;
    const char *key;  /* NULL in an array. Here and in `text`, a NUL is the bytes C0 80. */
    const char *text; /* of a string, decoded, or of a word */
    size_t start;     /* of its key, or of its header, or else of its value */
    size_t value;
    size_t end;
    size_t comma; /* of the comma that follows it, or 0 */
    unsigned depth;
    struct node *parent, *last_child, *previous;

    /*
     * An entry is an item, a `key = value` or a header as it stands in the text. Its holder has the
     * brackets round it, or the header above it, and with a dotted key is not its parent.
     */
    struct node *holder, *last_entry;
    struct node *previous_entry; /* in the same brackets, or else in the file */
};

struct document {
    enum dialect dialect;
    struct buffer text;
    struct arena arena;
    size_t start;           /* past a byte order mark */
    struct node *root;      /* NULL for JSON that has no value yet */
    struct node *last_line; /* TOML's last entry outside brackets */
};

/* Builds the tree anew from `text`. A failure's message starts with the line and the column. */
int document_parse(struct document *document, struct error *error);
void document_free(struct document *document);

#define CLEANUP_DOCUMENT __attribute__((cleanup(document_free)))

/* Sets a message that starts with the line and the column of `at`, and returns -EINVAL. */
int document_fail(const struct document *document, size_t at, const char *why, struct error *error);

/* Where the blanks and comments at `at` end: at the end of the line, unless a token comes first. */
size_t document_skip_blanks(const struct document *document, size_t at);
/* The length of the line ending at `at`, or 0. */
size_t document_newline_at(const struct document *document, size_t at);

/* The node at the first `depth` keys of `path`, or NULL. Of repeated keys, the last counts. */
struct node *document_find(const struct document *document, const json_t *path, size_t depth);
struct node *node_child(const struct node *object, const char *key);
/* Whatever the spelling, and the order of the keys. */
bool node_equals(const struct node *node, const json_t *value);
