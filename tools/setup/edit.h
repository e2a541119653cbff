/*
 * Edits of a parsed document, in the layout that the file already has. Removing what was just
 * added, and tidying what held it, gives back the same bytes. Each edit parses the text again, so
 * the old nodes are gone.
 */
#pragma once

#include "tools/setup/document.h"

/* Adds the key at `path`, which must be missing, with any objects that are missing above it. */
int edit_add(struct document *document, const json_t *path, json_t *value, struct error *error);
/* These two take a node of FORM_INLINE. `text` is a value in the document's own syntax. */
int edit_append(struct document *document, const struct node *array, json_t *item,
                struct error *error);
int edit_replace(struct document *document, const struct node *node, const char *text,
                 struct error *error);
int edit_remove(struct document *document, const struct node *node, struct error *error);

/* True for brackets with only white space in them, and for a header with no key under it. */
bool edit_is_blank(const struct document *document, const struct node *node);
/* Removes those brackets or that header. */
int edit_remove_blank(struct document *document, const struct node *node, struct error *error);

/* Appends a value on one line, in that syntax. */
void edit_spell(struct buffer *out, enum dialect dialect, json_t *value);
/* Appends the keys of `path` from `from` up to `to`, with dots between them. */
void edit_spell_path(struct buffer *out, const json_t *path, size_t from, size_t to);
