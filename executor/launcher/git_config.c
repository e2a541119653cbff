#include "executor/launcher/git_config.h"

#include <ctype.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* In a value, a backslash and a letter of the first stand for that byte of the second. */
static const char escape_letters[] = "ntb\\\"";
static const char escaped_bytes[] = "\n\t\b\\\"";

struct parser {
    const char *next, *end;
    bool ended;
    struct buffer section, subsection, key, value;
    bool has_subsection;
};

/* CRLF reads as a newline, and so does the end of the text. */
static char take(struct parser *parser)
{
    if (parser->next == parser->end) {
        parser->ended = true;
        return '\n';
    }
    if (parser->end - parser->next > 1 && memcmp(parser->next, "\r\n", 2) == 0)
        parser->next++;
    return *parser->next++;
}

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r';
}

static bool is_name_byte(char byte)
{
    return isalnum((unsigned char)byte) || byte == '-';
}

static void append_lower(struct buffer *buffer, char byte)
{
    buffer_append_byte(buffer, (char)tolower((unsigned char)byte));
}

static void skip_line(struct parser *parser)
{
    while (take(parser) != '\n')
        continue;
}

/* After the opening quote. Git would cut the name at a NUL, and so read it as another key. */
static bool parse_subsection(struct parser *parser)
{
    if (parser->has_subsection)
        buffer_append_byte(&parser->subsection, '.');
    parser->has_subsection = true;
    for (char byte; (byte = take(parser)) != '"';) {
        if (byte == '\\')
            byte = take(parser);
        if (byte == '\n' || byte == '\0')
            return false;
        buffer_append_byte(&parser->subsection, byte);
    }
    return take(parser) == ']';
}

/* After the opening bracket: `a]`, `a.b]` or `a "b"]`. */
static bool parse_header(struct parser *parser)
{
    char byte;

    buffer_truncate(&parser->section, 0);
    buffer_truncate(&parser->subsection, 0);
    parser->has_subsection = false;
    while (is_name_byte(byte = take(parser)) || byte == '.') {
        if (parser->has_subsection)
            append_lower(&parser->subsection, byte);
        else if (byte == '.')
            parser->has_subsection = true;
        else
            append_lower(&parser->section, byte);
    }
    if (!is_blank(byte))
        return byte == ']' && (parser->section.length > 0 || parser->has_subsection);
    while (is_blank(byte))
        byte = take(parser);
    return byte == '"' && parse_subsection(parser);
}

/* After a backslash. Before a newline it continues the line. */
static bool parse_escape(struct parser *parser)
{
    char byte = take(parser);
    const char *letter = byte ? strchr(escape_letters, byte) : NULL;

    if (letter)
        buffer_append_byte(&parser->value, escaped_bytes[letter - escape_letters]);
    return letter || byte == '\n';
}

/* After the equals sign. */
static bool parse_value(struct parser *parser)
{
    bool quoted = false;
    size_t blanks = 0;

    buffer_truncate(&parser->value, 0);
    for (char byte; (byte = take(parser)) != '\n';) {
        if (!quoted && (byte == '#' || byte == ';')) {
            skip_line(parser);
            break;
        }
        if (!quoted && is_blank(byte)) {
            blanks += parser->value.length > 0;
            continue;
        }
        for (; blanks > 0; blanks--)
            buffer_append_byte(&parser->value, ' ');
        if (byte == '"')
            quoted = !quoted;
        else if (byte != '\\')
            buffer_append_byte(&parser->value, byte);
        else if (!parse_escape(parser))
            return false;
    }
    return !quoted;
}

static bool parse_setting(struct parser *parser, char byte, git_setting_visitor *visit,
                          void *context)
{
    if (!isalpha((unsigned char)byte))
        return false;
    buffer_truncate(&parser->key, 0);
    for (; is_name_byte(byte); byte = take(parser))
        append_lower(&parser->key, byte);
    while (byte == ' ' || byte == '\t')
        byte = take(parser);
    if (byte != '\n' && (byte != '=' || !parse_value(parser)))
        return false;
    const struct git_setting setting = {
        .section = buffer_string(&parser->section),
        .subsection = parser->has_subsection ? buffer_string(&parser->subsection) : NULL,
        .key = buffer_string(&parser->key),
        .value = byte == '=' ? buffer_string(&parser->value) : NULL,
    };
    visit(context, &setting);
    return true;
}

static int line_of_last_byte(const char *text, const struct parser *parser)
{
    int line = 1;

    for (; text + (parser->ended ? 0 : 1) < parser->next; text++)
        line += *text == '\n';
    return line;
}

int git_config_parse(const char *text, size_t length, git_setting_visitor *visit, void *context)
{
    struct parser parser = {.next = text, .end = text + length};
    struct buffer *buffers[] = {&parser.section, &parser.subsection, &parser.key, &parser.value};
    const size_t mark_length = strlen(BYTE_ORDER_MARK);
    bool valid = true;

    if (length >= mark_length && memcmp(text, BYTE_ORDER_MARK, mark_length) == 0)
        parser.next += mark_length;
    while (valid && !parser.ended) {
        char byte = take(&parser);

        if (byte == '#' || byte == ';')
            skip_line(&parser);
        else if (byte == '[')
            valid = parse_header(&parser);
        else if (byte != '\n' && !is_blank(byte))
            valid = parse_setting(&parser, byte, visit, context);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++)
        buffer_free(buffers[i]);
    return valid ? 0 : line_of_last_byte(text, &parser);
}

static void append_quoted(struct buffer *out, const char *text, const char *needs_escape)
{
    buffer_append_byte(out, '"');
    for (; *text; text++) {
        if (strchr(needs_escape, *text))
            buffer_printf(out, "\\%c",
                          escape_letters[strchr(escaped_bytes, *text) - escaped_bytes]);
        else
            buffer_append_byte(out, *text);
    }
    buffer_append_byte(out, '"');
}

static void write_header(struct git_config_writer *writer, const struct git_setting *setting)
{
    struct buffer *out = &writer->text;
    size_t start = out->length;

    buffer_printf(out, "[%s%s", setting->section, setting->subsection ? " " : "");
    if (setting->subsection)
        append_quoted(out, setting->subsection, "\\\"");
    buffer_append_string(out, "]\n");
    size_t length = out->length - start;
    if (length == writer->header_length &&
        memcmp(out->data + writer->header_start, out->data + start, length) == 0) {
        buffer_truncate(out, start);
    } else {
        writer->header_start = start;
        writer->header_length = length;
    }
}

void git_config_write(struct git_config_writer *writer, const struct git_setting *setting)
{
    write_header(writer, setting);
    buffer_printf(&writer->text, "\t%s%s", setting->key, setting->value ? " = " : "");
    if (setting->value)
        append_quoted(&writer->text, setting->value, escaped_bytes);
    buffer_append_byte(&writer->text, '\n');
}
