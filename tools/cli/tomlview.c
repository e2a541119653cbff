#include "tools/cli/tomlview.h"

#include <string.h>

#include "lib/client/answer.h"
#include "lib/text.h"
#include "tools/cli/view.h"

#define LINE_COLUMNS 100
#define LONGEST_UNWRAPPED 72
#define COMMENT_COLUMN 44
#define INDENT "    "
#define BARE_KEY "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
#define LAST_CONTROL 0x9f

static void append_quoted(struct buffer *out, const char *text)
{
    buffer_append_byte(out, '"');
    for (size_t left = strlen(text), length; left > 0; text += length, left -= length) {
        uint32_t code = 0;

        length = MAX(utf8_decode(text, left, &code), 1);
        if (code == '"' || code == '\\')
            buffer_printf(out, "\\%c", (char)code);
        else if (code < ' ' || (code > '~' && code <= LAST_CONTROL))
            buffer_printf(out, "\\u%04x", code);
        else
            text_append_printable(out, text, length);
    }
    buffer_append_byte(out, '"');
}

static void append_scalar(struct buffer *out, const json_t *value)
{
    if (json_is_string(value))
        append_quoted(out, json_string_value(value));
    else if (json_is_integer(value))
        buffer_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        buffer_printf(out, "%.10g", json_real_value(value));
    else
        buffer_append_string(out, json_is_true(value) ? "true" : "false");
}

static void append_wrapped(struct buffer *out, const json_t *list)
{
    size_t column = 0, index;
    const json_t *item;

    json_array_foreach (list, index, item) {
        CLEANUP_BUFFER struct buffer text = {0};

        append_scalar(&text, item);
        if (column > 0 && column + text.length + strlen(" ,") > LINE_COLUMNS) {
            buffer_append_byte(out, '\n');
            column = 0;
        }
        buffer_printf(out, "%s%s,", column ? " " : INDENT, buffer_string(&text));
        column += strlen(column ? " ," : INDENT ",") + text.length;
    }
    buffer_append_string(out, "\n]\n");
}

/* `line` holds the key. */
static void append_assignment(struct buffer *out, struct buffer *line, const json_t *value,
                              const char *source)
{
    CLEANUP_BUFFER struct buffer comment = {0};
    const json_t *item;
    size_t index;

    buffer_append_string(line, json_is_array(value) ? " = [" : " = ");
    size_t opened = line->length;

    json_array_foreach (value, index, item) {
        buffer_append_string(line, index ? ", " : "");
        append_scalar(line, item);
    }
    bool wrapped = json_is_array(value) && line->length > LONGEST_UNWRAPPED;

    if (wrapped)
        buffer_truncate(line, opened);
    else if (json_is_array(value))
        buffer_append_byte(line, ']');
    else
        append_scalar(line, value);
    size_t columns = utf8_count(buffer_string(line), line->length);

    buffer_printf(out, "%s%*s", buffer_string(line),
                  (int)(COMMENT_COLUMN - MIN(columns, COMMENT_COLUMN - 2)), "");
    buffer_printf(&comment, "# %s", source);
    view_append(out, STYLE_DIM, buffer_string(&comment));
    buffer_append_byte(out, '\n');
    if (wrapped)
        append_wrapped(out, value);
}

/* `group` is "env." for a variable, else "". */
static void append_value(struct buffer *out, const char *path, const char *group, const char *key,
                         const json_t *value, const json_t *sources)
{
    CLEANUP_BUFFER struct buffer line = {0}, full = {0};

    buffer_printf(&full, "%s%s%s%s", path, *path ? "." : "", group, key);
    buffer_append_string(&line, group);
    if (key[strspn(key, BARE_KEY)])
        append_quoted(&line, key);
    else
        buffer_append_string(&line, key);
    append_assignment(out, &line, value, member_string(sources, buffer_string(&full)));
}

/* A tool or profile may be called "env" too. */
static bool is_variables(const char *path, const char *key)
{
    return strcmp(key, "env") == 0 && (!*path || strchr(path, '.'));
}

static void append_header(struct buffer *out, const char *path)
{
    buffer_append_string(out, out->length ? "\n[" : "[");
    view_append(out, STYLE_BOLD, path);
    buffer_append_string(out, "]\n");
}

static void append_table(struct buffer *out, const char *path, json_t *table, const json_t *sources)
{
    bool headed = !*path;
    const char *key, *name;
    json_t *value, *variable;

    json_object_foreach (table, key, value) {
        CLEANUP_BUFFER struct buffer inner = {0};

        if (json_is_object(value) && !is_variables(path, key)) {
            buffer_printf(&inner, "%s%s%s", path, *path ? "." : "", key);
            append_table(out, buffer_string(&inner), value, sources);
            continue;
        }
        if (!headed)
            append_header(out, path);
        headed = true;
        if (!json_is_object(value))
            append_value(out, path, "", key, value, sources);
        json_object_foreach (value, name, variable)
            append_value(out, path, "env.", name, variable, sources);
    }
}

void tomlview_append(struct buffer *out, json_t *document, const json_t *sources)
{
    append_table(out, "", document, sources);
}
