#include "tools/setup/document.h"

#include <ctype.h>
#include <string.h>

#include "lib/jsonscan.h"
#include "lib/text.h"

#define MAX_DEPTH 100
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define OVERLONG_NUL "\xc0\x80"
#define WORD_BYTES BARE_KEY_BYTES "+.:"

struct parser {
    struct document *document;
    const char *text; /* ends with its only NUL */
    size_t at;
    bool toml;
    struct error *error;
};

int document_fail(const struct document *document, size_t at, const char *why, struct error *error)
{
    const char *text = buffer_string(&document->text);
    size_t line = 1, start = document->start;

    for (size_t i = start; i < at; i++) {
        if (text[i] == '\n') {
            line++;
            start = i + 1;
        }
    }
    return error_set(error, EINVAL, "line %zu, column %zu: %s", line,
                     utf8_count(text + start, at - start) + 1, why);
}

static int fail(const struct parser *parser, const char *why)
{
    const char *rest = parser->text + parser->at;
    uint32_t code = 0;

    if (!*rest)
        why = "the file ends too soon";
    else if (rest[0] == '\r' && rest[1] != '\n')
        why = "a line must end in LF or CRLF, and not in CR";
    else if (utf8_decode(rest, strnlen(rest, UTF8_MAX_BYTES), &code) > 1)
        why = arena_printf(&parser->document->arena, "%s, but found U+%04X", why, code);
    else if (parser->document->dialect == DIALECT_JSON && rest[0] == '/')
        why = "the host allows no comment in this file";
    return document_fail(parser->document, parser->at, why, parser->error);
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool take(struct parser *parser, const char *token)
{
    bool found = starts_with(parser->text + parser->at, token);

    parser->at += found ? strlen(token) : 0;
    return found;
}

size_t document_newline_at(const struct document *document, size_t at)
{
    const char *rest = buffer_string(&document->text) + at;

    return starts_with(rest, "\r\n") ? 2 : *rest == '\n';
}

size_t document_skip_blanks(const struct document *document, size_t at)
{
    const char *text = buffer_string(&document->text), *close;
    bool toml = document->dialect == DIALECT_TOML;

    for (;; at = (size_t)(close - text) + strlen("*/")) {
        at += strspn(text + at, " \t");
        if (document->dialect == DIALECT_JSON)
            return at;
        if (starts_with(text + at, toml ? "#" : "//"))
            return at + strcspn(text + at, "\r\n");
        if (toml || !starts_with(text + at, "/*") || !(close = strstr(text + at + 2, "*/")))
            return at;
    }
}

static void skip_space(struct parser *parser)
{
    do
        parser->at = document_skip_blanks(parser->document, parser->at);
    while (take(parser, "\n") || take(parser, parser->toml ? "\r\n" : "\r"));
}

static void skip_spaces_and_tabs(struct parser *parser)
{
    parser->at += strspn(parser->text + parser->at, " \t");
}

/* The value of that many hex digits, or -1. */
static long take_hex(struct parser *parser, size_t count)
{
    char digits[sizeof("0010ffff")] = {0};

    if (strspn(parser->text + parser->at, "0123456789abcdefABCDEF") < count)
        return -1;
    memcpy(digits, parser->text + parser->at, count);
    parser->at += count;
    return strtol(digits, NULL, 16);
}

/* The character after a backslash, or -1. JavaScript allows half a surrogate pair. */
static long take_escape(struct parser *parser)
{
    const char *letters = parser->toml ? "\"\\bfnrte" : "\"\\bfnrt/";
    const char *meanings = parser->toml ? "\"\\\b\f\n\r\t\x1b" : "\"\\\b\f\n\r\t/";
    const char *letter = strchrnul(letters, parser->text[parser->at]);

    if (*letter) {
        parser->at++;
        return meanings[letter - letters];
    }
    if (!take(parser, "u"))
        return !parser->toml       ? -1
               : take(parser, "U") ? take_hex(parser, 8)
               : take(parser, "x") ? take_hex(parser, 2)
                                   : -1;
    long high = take_hex(parser, 4), low;
    struct parser ahead = *parser;

    if (high < 0xd800 || high > 0xdbff || !take(&ahead, "\\u") ||
        (low = take_hex(&ahead, 4)) < 0xdc00 || low > 0xdfff)
        return high;
    *parser = ahead;
    return 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff));
}

static int read_escape(struct parser *parser, bool is_long, struct buffer *out)
{
    const char *rest = parser->text + parser->at;
    char bytes[UTF8_MAX_BYTES];

    if (is_long && document_newline_at(parser->document, parser->at + strspn(rest, " \t"))) {
        parser->at += strspn(rest, " \t\r\n");
        return 0;
    }
    long code = take_escape(parser);

    if (code < 0 || code > 0x10ffff)
        return fail(parser, "this is not an escape: write a backslash as \\\\");
    if (code == 0)
        buffer_append_string(out, OVERLONG_NUL);
    else
        buffer_append(out, bytes, (size_t)(utf8_write(bytes, (uint32_t)code) - bytes));
    return 0;
}

static bool at_string(const struct parser *parser)
{
    return parser->text[parser->at] == '"' || (parser->toml && parser->text[parser->at] == '\'');
}

static int read_string(struct parser *parser, const char **text)
{
    CLEANUP_BUFFER struct buffer out = {0};
    char quote = parser->text[parser->at];
    const char *three = quote == '"' ? "\"\"\"" : "\'\'\'";
    bool is_long = parser->toml && take(parser, three);
    int result = 0;

    parser->at += is_long ? document_newline_at(parser->document, parser->at) : 1;
    while (result == 0) {
        const char *rest = parser->text + parser->at;
        const char *controls = is_long ? "\t\r\n" : parser->toml ? "\t" : "";

        /* One or two quotes may stand just inside the closing three. */
        if (is_long ? rest[0] == quote && starts_with(rest, three) && rest[3] != quote
                    : rest[0] == quote)
            break;
        if ((unsigned char)*rest < ' ' && !*strchrnul(controls, *rest))
            return fail(parser, "a string is not closed, or holds a control character");
        parser->at++;
        if (*rest == '\\' && quote == '"')
            result = read_escape(parser, is_long, &out);
        else
            buffer_append_byte(&out, *rest);
    }
    parser->at += is_long ? strlen(three) : 1;
    *text = arena_string(&parser->document->arena, buffer_string(&out));
    return result;
}

static const char *take_span(struct parser *parser, size_t length)
{
    parser->at += length;
    return arena_copy(&parser->document->arena, parser->text + parser->at - length, length);
}

static int read_word(struct parser *parser, const char **text)
{
    const char *word = parser->text + parser->at;
    size_t length = strspn(word, WORD_BYTES);
    bool is_valid = json_scan_check((struct json_span){word, length}, 0) == 0;

    if (parser->toml) {
        const char *bare = word + (*word == '+' || *word == '-');

        /* A space may stand between a date and its time. */
        if (length == strlen("1979-05-27") && word[length] == ' ' &&
            isdigit((unsigned char)word[length + 1]))
            length += 1 + strspn(word + length + 1, WORD_BYTES);
        is_valid = (is_valid && *word != 'n') || isdigit((unsigned char)*bare) ||
                   starts_with(bare, "inf") || starts_with(bare, "nan");
    }
    if (!is_valid)
        return fail(parser, "expected a value; text goes in straight double quotes");
    *text = take_span(parser, length);
    return 0;
}

static int read_key(struct parser *parser, const char **key)
{
    size_t length = parser->toml ? strspn(parser->text + parser->at, BARE_KEY_BYTES) : 0;

    if (at_string(parser))
        return read_string(parser, key);
    if (length == 0)
        return fail(parser, parser->toml ? "expected a key" : "expected a key in double quotes");
    *key = take_span(parser, length);
    return 0;
}

static struct node *add_node(struct parser *parser, struct node *parent, const char *key)
{
    struct node *node = arena_alloc(&parser->document->arena, 1, sizeof(*node));

    *node = (struct node){.key = key, .start = parser->at, .parent = parent};
    if (parent) {
        node->depth = parent->depth + 1;
        node->previous = parent->last_child;
        parent->last_child = node;
    }
    return node;
}

/*
 * Reads a key, and moves *table to the table that holds its last part. Tables that are missing on
 * the way are made, in the form given.
 */
static int read_dotted_key(struct parser *parser, enum node_form form, struct node **table,
                           const char **key)
{
    for (;;) {
        skip_spaces_and_tabs(parser);
        if ((*table)->depth >= MAX_DEPTH)
            return fail(parser, "it nests too deeply");
        if (read_key(parser, key) < 0)
            return -EINVAL;
        skip_spaces_and_tabs(parser);
        if (!parser->toml || !take(parser, "."))
            return 0;
        struct node *next = node_child(*table, *key);

        if (!next) {
            next = add_node(parser, *table, *key);
            next->form = form;
        }
        if (next->form == FORM_INLINE || (form == FORM_DOTTED && next->form == FORM_HEADER))
            return fail(parser, "this key has its value already");
        if (form == FORM_DOTTED && next->kind == NODE_OBJECT)
            next->form = FORM_DOTTED;
        *table = next->kind == NODE_ARRAY ? next->last_child : next;
    }
}

/* Reads up to the value, and returns the node for that; NULL on failure. */
static struct node *read_member_key(struct parser *parser, struct node *object)
{
    void (*skip)(struct parser *) = parser->toml ? skip_spaces_and_tabs : skip_space;
    size_t start = parser->at;
    struct node *table = object;
    const char *key = "";

    if (read_dotted_key(parser, FORM_DOTTED, &table, &key) < 0)
        return NULL;
    if (parser->toml && node_child(table, key)) {
        fail(parser, "this key has its value already");
        return NULL;
    }
    skip(parser);
    if (!take(parser, parser->toml ? "=" : ":")) {
        fail(parser, parser->toml ? "expected =" : "expected a colon");
        return NULL;
    }
    skip(parser);
    struct node *member = add_node(parser, table, key);

    member->start = start;
    for (; table != object; table = table->parent)
        table->last_entry = member;
    return member;
}

static int read_value(struct parser *parser, struct node *node);

static int read_container(struct parser *parser, struct node *node, const char *closer)
{
    if (node->depth >= MAX_DEPTH)
        return fail(parser, "it nests too deeply");
    for (skip_space(parser); !take(parser, closer); skip_space(parser)) {
        if (node->last_entry && !node->last_entry->comma)
            return fail(parser, *closer == '}' ? "expected a comma or }" : "expected a comma or ]");
        struct node *entry =
            node->kind == NODE_ARRAY ? add_node(parser, node, NULL) : read_member_key(parser, node);

        if (!entry || read_value(parser, entry) < 0)
            return -EINVAL;
        entry->holder = node;
        entry->previous_entry = node->last_entry;
        node->last_entry = entry;
        skip_space(parser);
        entry->comma = take(parser, ",") ? parser->at - 1 : 0;
    }
    if (node->last_entry && node->last_entry->comma && parser->document->dialect < DIALECT_JSONC)
        return document_fail(parser->document, node->last_entry->comma,
                             "the host allows no comma after the last item", parser->error);
    return 0;
}

static int read_value(struct parser *parser, struct node *node)
{
    int result;

    node->value = parser->at;
    if (take(parser, "{")) {
        node->kind = NODE_OBJECT;
        result = read_container(parser, node, "}");
    } else if (take(parser, "[")) {
        node->kind = NODE_ARRAY;
        result = read_container(parser, node, "]");
    } else {
        node->kind = at_string(parser) ? NODE_STRING : NODE_WORD;
        result = (node->kind == NODE_STRING ? read_string : read_word)(parser, &node->text);
    }
    node->end = parser->at;
    return result;
}

static int read_header(struct parser *parser, struct node **table)
{
    size_t start = parser->at;
    bool is_array = take(parser, "[[");
    struct node *parent = parser->document->root;
    const char *key = NULL;

    parser->at += !is_array;
    if (read_dotted_key(parser, FORM_IMPLIED, &parent, &key) < 0)
        return -EINVAL;
    struct node *node = node_child(parent, key);

    if (!node) {
        node = add_node(parser, parent, key);
        node->kind = is_array ? NODE_ARRAY : NODE_OBJECT;
        node->form = FORM_IMPLIED;
    }
    if (node->form != FORM_IMPLIED || is_array != (node->kind == NODE_ARRAY))
        return fail(parser, "this table is defined already");
    if (!take(parser, is_array ? "]]" : "]"))
        return fail(parser, is_array ? "expected ]]" : "expected ]");
    *table = is_array ? add_node(parser, node, NULL) : node;
    (*table)->form = FORM_HEADER;
    (*table)->start = (*table)->value = start;
    (*table)->end = parser->at;
    return 0;
}

static int read_toml(struct parser *parser)
{
    struct document *document = parser->document;
    struct node *table = document->root = add_node(parser, NULL, NULL);

    table->form = FORM_HEADER;
    for (skip_space(parser); parser->text[parser->at]; skip_space(parser)) {
        bool is_header = parser->text[parser->at] == '[';

        if (is_header && read_header(parser, &table) < 0)
            return -EINVAL;
        struct node *line = is_header ? table : read_member_key(parser, table);

        if (!line || (!is_header && read_value(parser, line) < 0))
            return -EINVAL;
        line->holder = table;
        line->previous_entry = document->last_line;
        document->last_line = table->last_entry = line;
        parser->at = document_skip_blanks(document, parser->at);
        if (parser->text[parser->at] && !document_newline_at(document, parser->at))
            return fail(parser, "expected the end of the line");
    }
    return 0;
}

static int read_json(struct parser *parser)
{
    skip_space(parser);
    if (!parser->text[parser->at])
        return 0;
    if (parser->text[parser->at] != '{')
        return fail(parser, "expected {");
    parser->document->root = add_node(parser, NULL, NULL);
    if (read_value(parser, parser->document->root) < 0)
        return -EINVAL;
    skip_space(parser);
    return parser->text[parser->at] ? fail(parser, "expected the end of the file") : 0;
}

int document_parse(struct document *document, struct error *error)
{
    struct parser parser = {.document = document,
                            .text = buffer_string(&document->text),
                            .toml = document->dialect == DIALECT_TOML,
                            .error = error};
    size_t length = strlen(parser.text);

    arena_free(&document->arena);
    document->root = document->last_line = NULL;
    take(&parser, BYTE_ORDER_MARK);
    document->start = parser.at;
    if (length < document->text.length)
        return document_fail(document, length, "a NUL byte, as in UTF-16: save it as UTF-8", error);
    return parser.toml ? read_toml(&parser) : read_json(&parser);
}

void document_free(struct document *document)
{
    buffer_free(&document->text);
    arena_free(&document->arena);
}

struct node *node_child(const struct node *object, const char *key)
{
    struct node *child = object && object->kind == NODE_OBJECT ? object->last_child : NULL;

    while (child && strcmp(child->key, key) != 0)
        child = child->previous;
    return child;
}

struct node *document_find(const struct document *document, const json_t *path, size_t depth)
{
    struct node *node = document->root;

    for (size_t i = 0; i < depth; i++)
        node = node_child(node, json_string_value(json_array_get(path, i)));
    return node;
}

bool node_equals(const struct node *node, const json_t *value)
{
    if (!node || !value)
        return false;
    if (node->kind == NODE_STRING)
        return json_is_string(value) && strcmp(node->text, json_string_value(value)) == 0;
    if (node->kind == NODE_WORD) {
        CLEANUP_FREE char *word = json_dumps(value, JSON_ENCODE_ANY);

        return word && strcmp(node->text, word) == 0;
    }
    bool is_array = node->kind == NODE_ARRAY;
    size_t left = is_array ? json_array_size(value) : json_object_size(value);

    if (json_typeof(value) != (is_array ? JSON_ARRAY : JSON_OBJECT))
        return false;
    for (const struct node *child = node->last_child; child; child = child->previous) {
        if (left-- == 0 || !node_equals(child, is_array ? json_array_get(value, left)
                                                        : json_object_get(value, child->key)))
            return false;
    }
    return left == 0;
}
