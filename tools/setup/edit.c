#include "tools/setup/edit.h"

#include <string.h>

#define USUAL_INDENT "  "

struct layout {
    enum dialect dialect;
    const char *newline; /* a line ending and the indentation after it; NULL for one line */
    const char *step;    /* what each level adds to that */
    struct arena *arena;
};

static void spell_string(struct buffer *out, enum dialect dialect, const char *text)
{
    buffer_append_byte(out, '"');
    for (; *text; text++) {
        /* opencode fills in {env:NAME} and {file:PATH} before it parses the text. */
        if ((unsigned char)*text < ' ' || *text == '\x7f' ||
            (*text == '{' && dialect == DIALECT_JSONC))
            buffer_printf(out, "\\u%04x", *text);
        else
            buffer_printf(out, "%s%c", strchr("\"\\", *text) ? "\\" : "", *text);
    }
    buffer_append_byte(out, '"');
}

static void spell_key(struct buffer *out, enum dialect dialect, const char *key)
{
    if (dialect == DIALECT_TOML && *key && !key[strspn(key, BARE_KEY_BYTES)])
        buffer_append_string(out, key);
    else
        spell_string(out, dialect, key);
}

void edit_spell_path(struct buffer *out, const json_t *path, size_t from, size_t to)
{
    for (size_t i = from; i < to; i++) {
        buffer_append_string(out, i > from ? "." : "");
        spell_key(out, DIALECT_TOML, json_string_value(json_array_get(path, i)));
    }
}

static void spell_value(struct buffer *out, const struct layout *layout, json_t *value);

static void spell_member(struct buffer *out, const struct layout *layout, const char *key,
                         json_t *value)
{
    spell_key(out, layout->dialect, key);
    buffer_append_string(out, layout->dialect == DIALECT_TOML ? " = " : ": ");
    spell_value(out, layout, value);
}

static void spell_container(struct buffer *out, const struct layout *layout, json_t *value)
{
    struct layout inner = *layout;
    const char *key;
    json_t *child;
    size_t index, count = 0;

    if (layout->newline)
        inner.newline = arena_printf(layout->arena, "%s%s", layout->newline, layout->step);
    buffer_append_byte(out, json_is_array(value) ? '[' : '{');
    json_array_foreach (value, index, child) {
        buffer_printf(out, "%s%s", count ? "," : "", inner.newline ?: count ? " " : "");
        spell_value(out, &inner, child);
        count++;
    }
    json_object_foreach (value, key, child) {
        buffer_printf(out, "%s%s", count ? "," : "", inner.newline ?: count ? " " : "");
        spell_member(out, &inner, key, child);
        count++;
    }
    buffer_printf(out, "%s%c", count && layout->newline ? layout->newline : "",
                  json_is_array(value) ? ']' : '}');
}

static void spell_value(struct buffer *out, const struct layout *layout, json_t *value)
{
    if (json_is_string(value)) {
        spell_string(out, layout->dialect, json_string_value(value));
    } else if (json_is_array(value) || json_is_object(value)) {
        spell_container(out, layout, value);
    } else {
        CLEANUP_FREE char *word = json_dumps(value, JSON_ENCODE_ANY);

        buffer_append_string(out, word);
    }
}

void edit_spell(struct buffer *out, enum dialect dialect, json_t *value)
{
    spell_value(out, &(struct layout){.dialect = dialect}, value);
}

static void splice_text(struct document *document, size_t from, size_t to, const char *text)
{
    CLEANUP_BUFFER struct buffer spliced = {0};
    const char *old = buffer_string(&document->text);

    buffer_append(&spliced, old, from);
    buffer_printf(&spliced, "%s%s", text, old + to);
    buffer_move(&document->text, &spliced);
}

static const char *line_ending(const struct document *document)
{
    const char *text = buffer_string(&document->text), *first = strchr(text, '\n');

    return first && first > text && first[-1] == '\r' ? "\r\n" : "\n";
}

/* Where the spaces and tabs before `at` start. */
static size_t before_blanks(const struct document *document, size_t at)
{
    while (at > 0 && strchr(" \t", document->text.data[at - 1]))
        at--;
    return at;
}

/* Where the line ending before `at` starts; `at` if there is none. */
static size_t before_newline(const struct document *document, size_t at)
{
    if (at >= 2 && document_newline_at(document, at - 2) == 2)
        return at - 2;
    return at - (at >= 1 && document->text.data[at - 1] == '\n');
}

/* NULL if something else comes first on its line. */
static const char *indent_of(struct document *document, const struct node *node)
{
    size_t from = node ? before_blanks(document, node->start) : 0;

    if (!node || (from != document->start && before_newline(document, from) == from))
        return NULL;
    return arena_copy(&document->arena, document->text.data + from, node->start - from);
}

/* Puts an entry last between brackets: on a line of its own if the one before it ends a line. */
static void add_in_brackets(struct document *document, const struct node *holder, const char *key,
                            json_t *value)
{
    const struct node *last = holder->last_entry;
    size_t anchor = !last ? holder->value + 1 : last->comma ? last->comma + 1 : last->end;
    size_t line_end = document_skip_blanks(document, anchor);
    bool toml = document->dialect == DIALECT_TOML, is_tight = holder->end == holder->value + 2;
    const char *outer = indent_of(document, holder), *ending = line_ending(document);
    bool opens = is_tight && outer && !toml;
    bool own_line = opens || document_newline_at(document, line_end);
    struct layout layout = {document->dialect, NULL,
                            indent_of(document, document->root->last_entry), &document->arena};
    CLEANUP_BUFFER struct buffer text = {0};

    if (!layout.step || !*layout.step)
        layout.step = USUAL_INDENT;
    if (own_line) {
        const char *indent = indent_of(document, last);

        buffer_printf(&text, "%s%s%s", ending, indent ?: outer ?: "", indent ? "" : layout.step);
        layout.newline = toml ? NULL : arena_string(layout.arena, text.data);
    } else if (!is_tight) {
        buffer_append_byte(&text, ' ');
    }
    buffer_append_string(&text, key);
    spell_value(&text, &layout, value);
    if (last && last->comma)
        buffer_append_byte(&text, ',');
    if (opens)
        buffer_printf(&text, "%s%s", ending, outer);
    splice_text(document, own_line ? line_end : anchor, own_line ? line_end : anchor, text.data);
    if (last && !last->comma)
        splice_text(document, anchor, anchor, ",");
}

/* Puts TOML lines after the line that ends at `at`, or at the top if `at` is there. */
static void add_lines(struct document *document, size_t at, bool at_top, const char *lines)
{
    const char *ending = line_ending(document);

    splice_text(
        document, at, at,
        arena_printf(&document->arena, "%s%s", at_top ? lines : ending, at_top ? ending : lines));
}

static void add_table(struct document *document, const json_t *path, json_t *value)
{
    size_t length = json_array_size(path);
    bool is_empty = document->text.length == document->start;
    struct layout layout = {.dialect = DIALECT_TOML};
    json_auto_t *members = json_is_object(value) ? json_incref(value) : json_object();
    CLEANUP_BUFFER struct buffer text = {0};
    const char *key, *ending = line_ending(document);
    json_t *member;

    if (!json_is_object(value))
        json_object_set(members, json_string_value(json_array_get(path, --length)), value);
    buffer_printf(&text, "%s[", is_empty ? "" : ending);
    edit_spell_path(&text, path, 0, length);
    buffer_append_byte(&text, ']');
    json_object_foreach (members, key, member) {
        buffer_append_string(&text, ending);
        spell_member(&text, &layout, key, member);
    }
    add_lines(document, before_newline(document, document->text.length), is_empty, text.data);
}

static void add_to_toml(struct document *document, const struct node *table, const json_t *path,
                        json_t *value)
{
    size_t length = json_array_size(path);
    const struct node *last = table->last_entry;
    const struct node *holder = table->form == FORM_DOTTED ? last->holder : table;
    bool is_own_key = table->depth + 1 == length && !json_is_object(value);
    CLEANUP_BUFFER struct buffer text = {0};

    if (table->form == FORM_IMPLIED || (table->form == FORM_HEADER && !is_own_key)) {
        add_table(document, path, value);
        return;
    }
    edit_spell_path(&text, path, holder->depth, length);
    buffer_append_string(&text, " = ");
    if (holder->form == FORM_INLINE) {
        add_in_brackets(document, holder, text.data, value);
        return;
    }
    edit_spell(&text, DIALECT_TOML, value);
    add_lines(document, last ? document_skip_blanks(document, last->end) : document->start, !last,
              text.data);
}

static void add_to_json(struct document *document, const struct node *object, const json_t *path,
                        json_t *value)
{
    json_auto_t *nested = json_incref(value);
    CLEANUP_BUFFER struct buffer key = {0};

    for (size_t i = json_array_size(path); --i > object->depth;)
        nested = json_pack("{so}", json_string_value(json_array_get(path, i)), nested);
    spell_key(&key, document->dialect, json_string_value(json_array_get(path, object->depth)));
    buffer_append_string(&key, ": ");
    add_in_brackets(document, object, key.data, nested);
}

int edit_add(struct document *document, const json_t *path, json_t *value, struct error *error)
{
    const struct node *object = NULL;

    if (!document->root) {
        add_lines(document, document->start, true, "{}");
        if (document_parse(document, error) < 0)
            return -EINVAL;
    }
    for (size_t depth = json_array_size(path); !object;)
        object = document_find(document, path, --depth);
    if (object->kind != NODE_OBJECT)
        return document_fail(document, object->start, "expected this to hold keys", error);
    (document->dialect == DIALECT_TOML ? add_to_toml : add_to_json)(document, object, path, value);
    return document_parse(document, error);
}

int edit_append(struct document *document, const struct node *array, json_t *item,
                struct error *error)
{
    add_in_brackets(document, array, "", item);
    return document_parse(document, error);
}

int edit_replace(struct document *document, const struct node *node, const char *text,
                 struct error *error)
{
    splice_text(document, node->value, node->end, text);
    return document_parse(document, error);
}

/* Takes its line too if it has one to itself. A comment beside it stays. */
static void remove_text(struct document *document, const struct node *entry)
{
    const char *text = document->text.data;
    size_t from = before_blanks(document, entry->start);
    size_t to = entry->end + strspn(text + entry->end, " \t");
    bool starts_line = indent_of(document, entry);

    if (!starts_line) {
        splice_text(document, MAX(from, entry->start - 1), entry->end, "");
    } else if (text[to] && !document_newline_at(document, to)) {
        splice_text(document, entry->start, to, "");
    } else if (from == document->start) {
        splice_text(document, from, to + document_newline_at(document, to), "");
    } else {
        from = before_newline(document, from);
        splice_text(document, entry->form == FORM_HEADER ? before_newline(document, from) : from,
                    to, "");
    }
}

static void remove_entry(struct document *document, const struct node *entry)
{
    struct node *previous = entry->previous_entry;

    if (entry->comma)
        splice_text(document, entry->comma, entry->comma + 1, "");
    remove_text(document, entry);
    if (!entry->comma && previous && previous->comma) {
        splice_text(document, previous->comma, previous->comma + 1, "");
        previous->comma = 0;
    }
}

static bool is_within(const struct node *node, const struct node *ancestor)
{
    while (node && node != ancestor)
        node = node->parent;
    return node;
}

int edit_remove(struct document *document, const struct node *node, struct error *error)
{
    const struct node *brackets = node->parent;

    while (brackets && brackets->form != FORM_INLINE)
        brackets = brackets->parent;
    /* A TOML table may be spread over the file. From the end, the places before stay true. */
    for (const struct node *entry = brackets ? brackets->last_entry : document->last_line; entry;
         entry = entry->previous_entry) {
        if (is_within(entry, node))
            remove_entry(document, entry);
    }
    return document_parse(document, error);
}

bool edit_is_blank(const struct document *document, const struct node *node)
{
    if (!node || node->text)
        return false;
    if (node->form != FORM_INLINE)
        return node->form == FORM_HEADER && node->last_entry == node;
    return node->value + 1 + strspn(document->text.data + node->value + 1, " \t\r\n") ==
           node->end - 1;
}

int edit_remove_blank(struct document *document, const struct node *node, struct error *error)
{
    remove_entry(document, node);
    return document_parse(document, error);
}
