/*
 * From a file's bytes to a TOML tree. toml++ recurses once for each part of a key and stops at its
 * first complaint, so this bounds the text beforehand and steps over lines that it refuses.
 */
#include <string.h>

#include "lib/text.h"
#include "lib/units.h"
#include "policy/loader.h"

#define MAX_LINE_BYTES (64 * KIB)
#define MAX_DEPTH 8
#define MAX_SKIPPED_LINES 20
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE 0xa0
#define BARE_KEY "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-."

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Ends lines in LF, and drops byte order marks, which joined files have at the start of a line. */
static void normalize(struct buffer *text)
{
    char *data = text->data;
    size_t kept = 0;

    for (size_t at = 0; at < text->length; at++) {
        if ((kept == 0 || data[kept - 1] == '\n') && starts_with(data + at, BYTE_ORDER_MARK))
            at += strlen(BYTE_ORDER_MARK) - 1;
        else if (data[at] != '\r')
            data[kept++] = data[at];
        else if (data[at + 1] != '\n')
            data[kept++] = '\n';
    }
    buffer_truncate(text, kept);
}

static int check_lines(const struct buffer *text, unsigned *line, struct error *error)
{
    const char *at = text->data, *end = at + text->length;

    if (starts_with(at, "\xff\xfe") || starts_with(at, "\xfe\xff"))
        return error_set(error, EINVAL, "it is saved as UTF-16: save it as UTF-8");
    for (; at < end; ++*line) {
        const char *newline = memchr(at, '\n', (size_t)(end - at));
        size_t length = (size_t)((newline ? newline : end) - at);

        if (length > MAX_LINE_BYTES)
            return error_set(error, EINVAL, "the line is too long: the limit is %s",
                             units_size(MAX_LINE_BYTES).text);
        if (memchr(at, '\0', length))
            return error_set(error, EINVAL, "it holds a NUL byte: save it as UTF-8 text");
        if (!utf8_is_text(at, length))
            return error_set(error, EINVAL, "the line is not UTF-8: save the file as UTF-8");
        at += length + 1;
    }
    return 0;
}

/* Returns the end of the string that opens at `at`, or of its line if it is not closed. */
static char *skip_string(char *at)
{
    const char triple[] = {*at, *at, *at, '\0'};
    bool long_form = starts_with(at, triple);

    for (at += long_form ? 3 : 1; *at && (long_form || *at != '\n'); at++) {
        if (*at == '\\' && triple[0] == '"' && at[1] && at[1] != '\n')
            at++;
        else if (!long_form && *at == triple[0])
            return at + 1;
        else if (long_form && starts_with(at, triple))
            return at + strspn(at, triple);
    }
    return at;
}

/* Outside strings and comments, TOML is ASCII. Pasted text brings in other characters. */
static int check_character(char *at, struct error *error)
{
    uint32_t code = 0;
    size_t length = utf8_decode(at, strnlen(at, UTF8_MAX_BYTES), &code);

    if (code == NO_BREAK_SPACE) {
        memset(at, ' ', length);
        return 0;
    }
    if (code >= 0x2018 && code <= 0x201f)
        return error_set(error, EINVAL, "%.*s is a curly quote: write a straight one, \"",
                         (int)length, at);
    return error_set(error, EINVAL, "%.*s (U+%04X) can only stand inside quotes", (int)length, at,
                     code);
}

/* On failure, *stop is where. Returns -E2BIG if skipping a line would not help. */
static int check_structure(char *at, const char **stop, struct error *error)
{
    unsigned depth = 0, dots = 0;

    while (*at) {
        *stop = at;
        if (*at == '"' || *at == '\'') {
            at = skip_string(at);
            continue;
        }
        if (*at == '#') {
            at = strchrnul(at, '\n');
            continue;
        }
        if ((*at & 0x80) && check_character(at, error) < 0)
            return -EINVAL;
        dots = *at == '=' || *at == ',' || *at == '\n' ? 0 : dots + (*at == '.');
        depth += *at == '[' || *at == '{';
        depth -= depth > 0 && (*at == ']' || *at == '}');
        if (depth > MAX_DEPTH || dots > MAX_DEPTH)
            return error_set(error, E2BIG, "it nests too deeply: the limit is %d levels",
                             MAX_DEPTH);
        at++;
    }
    return 0;
}

static unsigned line_number(const char *text, const char *at)
{
    unsigned line = 1;

    for (; text < at; text++)
        line += *text == '\n';
    return line;
}

static char *line_start(char *text, unsigned line)
{
    for (; line > 1 && strchr(text, '\n'); line--)
        text = strchr(text, '\n') + 1;
    return text;
}

/*
 * Reports a line that did not parse. If it is a whole `key = value`, blanks it and returns true:
 * the rest of the file then means what it did before.
 */
static bool skip_line(struct loader *loader, struct place place, char *text, const char *message)
{
    char *line = line_start(text, place.line);
    char *key = line + strspn(line, " \t"), *end = strchrnul(line, '\n');
    size_t key_length = strspn(key, BARE_KEY);
    const char *value = key + key_length + strspn(key + key_length, " \t");

    if (starts_with(key, "```")) {
        report_mistake(loader, place, NULL, "a Markdown code fence is not TOML: remove this line");
        memset(line, ' ', (size_t)(end - line));
        return true;
    }
    if (key_length == 0 || (*value != '=' && *value != ':')) {
        report_mistake(loader, place, NULL, "%s", message);
        return false;
    }
    bool colon = *value == ':';
    const char *advice = colon ? "; write key = value" : "";

    value += 1 + strspn(value + 1, " \t");
    if (!colon && value < end && !(*value & 0x80) && !strchr("\"'[{", *value) &&
        !strstr(message, "redefine"))
        advice = "; text and values with a unit go in double quotes, as in \"5m\"";
    report_mistake(loader, place, arena_copy(&loader->scratch, key, key_length), "%s%s", message,
                   advice);
    if ((*value == '[' && !memchr(value, ']', (size_t)(end - value))) ||
        starts_with(value, "\"\"\"") || starts_with(value, "'''"))
        return false;
    memset(line, ' ', (size_t)(end - line));
    return true;
}

bool syntax_parse(struct loader *loader, const char *file, struct buffer *text,
                  struct toml_node *root)
{
    struct place place = {file, 1};
    struct error error;

    *root = (struct toml_node){.kind = TOML_TABLE};
    if (text->length == 0)
        return true;
    normalize(text);
    if (check_lines(text, &place.line, &error) < 0) {
        report_mistake(loader, place, NULL, "%s", error.message);
        return false;
    }
    /* Each pass parses all of it again, so a large file gets fewer. */
    size_t passes = MIN(MAX_SKIPPED_LINES, 1 + POLICY_MAX_FILE_BYTES / (text->length + 1));

    while (passes-- > 0) {
        struct toml_failure failure = {0};
        const char *stop = text->data;
        int result = check_structure(text->data, &stop, &error);

        if (result < 0) {
            place.line = line_number(text->data, stop);
        } else {
            result = toml_parse(text->data, text->length, &loader->scratch, root, &failure);
            if (result == 0)
                return true;
            place.line = failure.line;
            error_set(&error, EINVAL, "%s", failure.message);
        }
        if (result != -EINVAL)
            report_mistake(loader, place, NULL, "%s", error.message);
        if (result != -EINVAL || !skip_line(loader, place, text->data, error.message))
            break;
    }
    return false;
}
