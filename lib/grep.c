#include "lib/grep.h"

#include <string.h>

#define ESCAPE '\033'

enum escape {
    ESCAPE_NONE,
    ESCAPE_BEGUN,
    ESCAPE_INTERMEDIATE, /* as in ESC ( B */
    ESCAPE_SEQUENCE,     /* after ESC [ */
    ESCAPE_STRING,       /* a title or a link */
};

int grep_init(struct grep *grep, const char *pattern, bool ignore_case, struct error *error)
{
    char reason[128];
    int code;

    if (grep->context > GREP_MAX_CONTEXT)
        return error_set(error, EINVAL, "the context may be at most %d lines", GREP_MAX_CONTEXT);
    if (strlen(pattern) > GREP_MAX_PATTERN_BYTES)
        return error_set(error, EINVAL, "a pattern may be at most %d bytes",
                         GREP_MAX_PATTERN_BYTES);
    for (const char *at = pattern; (at = strchr(at, '\\')) && at[1]; at += 2)
        if (at[1] >= '1' && at[1] <= '9')
            return error_set(error, EINVAL, "bad pattern: back-references are not supported");
    /* A leading .* selects the same lines, but makes regexec() quadratic in their length. */
    if (strncmp(pattern, ".*", 2) == 0 && !strchr("*+?{", pattern[2]))
        pattern += 2;
    grep->literal = ignore_case || strpbrk(pattern, "\\^$.[|()*+?{") ? NULL : pattern;
    code = regcomp(&grep->regex, pattern, REG_EXTENDED | (ignore_case ? REG_ICASE : 0));
    if (code == 0)
        return 0;
    regerror(code, &grep->regex, reason, sizeof(reason));
    return error_set(error, EINVAL, "bad pattern: %s", reason);
}

void grep_free(struct grep *grep)
{
    regfree(&grep->regex);
    for (size_t i = 0; i <= grep->context; i++)
        buffer_free(&grep->ring[i].text);
}

static struct grep_line *line_at(struct grep *grep, size_t index)
{
    return &grep->ring[index % (grep->context + 1)];
}

/* A match that starts in the last `overlap` bytes is left for the next piece. */
static bool is_match(struct grep *grep, const struct buffer *text, size_t overlap)
{
    const char *data = buffer_string(text);
    regmatch_t match = {0, (regoff_t)text->length};
    int flags = REG_STARTEND | (grep->continued ? REG_NOTBOL : 0) | (overlap ? REG_NOTEOL : 0);

    if (grep->literal) {
        const char *found = memmem(data, text->length, grep->literal, strlen(grep->literal));

        return found && (!overlap || found < data + text->length - overlap);
    }
    errno = 0;
    if (regexec(&grep->regex, data, 1, &match, flags) == 0)
        return !overlap || (size_t)match.rm_so < text->length - overlap;
    /* glibc returns REG_NOMATCH for every failure. */
    grep->exhausted |= errno == ENOMEM;
    return false;
}

/* Searches the current line or piece. The next starts with its last `overlap` bytes. */
static void end_piece(struct grep *grep, size_t overlap)
{
    struct grep_line *line = line_at(grep, grep->count), *next = line_at(grep, grep->count + 1);
    struct buffer *text = &line->text;
    size_t first = MAX(grep->shown, grep->count - MIN(grep->count, grep->context));

    if (!overlap && text->length && text->data[text->length - 1] == '\r')
        buffer_truncate(text, text->length - 1);
    line->number = grep->newlines + 1;
    line->matches = is_match(grep, text, overlap);
    grep->count++;
    if (line->matches)
        grep->show_until = grep->count + grep->context;
    for (size_t i = first; grep->count <= grep->show_until && i < grep->count; i++) {
        line_at(grep, i)->starts_group = grep->context && grep->shown && i > grep->shown;
        grep->show(grep, line_at(grep, i));
        grep->shown = i + 1;
    }
    if (overlap && next == line) {
        buffer_drop_front(text, text->length - overlap);
    } else {
        buffer_truncate(&next->text, 0);
        if (overlap)
            buffer_append(&next->text, text->data + text->length - overlap, overlap);
    }
    next->offset = overlap ? grep->overlap_offset : grep->offset;
    grep->continued = overlap > 0;
}

/* Returns false if `byte` is no part of an escape. A newline ends one that was never closed. */
static bool take_escape(struct grep *grep, char byte)
{
    enum escape state = grep->escape;

    grep->escape = ESCAPE_NONE;
    if (byte == ESCAPE)
        grep->escape = ESCAPE_BEGUN;
    else if (state == ESCAPE_NONE || byte == '\n' ||
             (state != ESCAPE_STRING && (byte < ' ' || byte > '~')))
        return false;
    else if (state == ESCAPE_STRING)
        grep->escape = byte == '\a' ? ESCAPE_NONE : ESCAPE_STRING;
    else if (state == ESCAPE_BEGUN && strchr("[]PX^_", byte))
        grep->escape = byte == '[' ? ESCAPE_SEQUENCE : ESCAPE_STRING;
    else if (byte < (state == ESCAPE_SEQUENCE ? '@' : '0'))
        grep->escape = state == ESCAPE_SEQUENCE ? ESCAPE_SEQUENCE : ESCAPE_INTERMEDIATE;
    return true;
}

/* Adds text up to the next newline, escape or edge of a piece. Returns how many bytes that was. */
static size_t take_text(struct grep *grep, const char *data, size_t length)
{
    struct buffer *text = &line_at(grep, grep->count)->text;
    size_t overlap = grep->piece_bytes / 4, step = grep->piece_bytes - overlap, run = 0;

    if (text->length == grep->piece_bytes) {
        end_piece(grep, overlap);
        return 0;
    }
    if (text->length == step)
        grep->overlap_offset = grep->offset;
    length = MIN(length, (text->length < step ? step : grep->piece_bytes) - text->length);
    while (run < length && data[run] != '\n' && data[run] != ESCAPE)
        run++;
    buffer_append(text, data, run);
    return run;
}

void grep_feed(struct grep *grep, int64_t offset, const char *data, size_t length)
{
    if (offset != grep->offset) {
        grep_finish(grep);
        grep->offset = line_at(grep, grep->count)->offset = offset;
    }
    while (grep->offset < offset + (int64_t)length) {
        size_t at = (size_t)(grep->offset - offset);

        if (take_escape(grep, data[at])) {
            grep->offset++;
        } else if (data[at] != '\n') {
            grep->offset += (int64_t)take_text(grep, data + at, length - at);
        } else {
            grep->offset++;
            end_piece(grep, 0);
            grep->newlines++;
        }
    }
}

void grep_finish(struct grep *grep)
{
    if (line_at(grep, grep->count)->text.length)
        end_piece(grep, 0);
    grep->escape = ESCAPE_NONE;
}

int64_t grep_position(struct grep *grep)
{
    return line_at(grep, grep->count)->offset;
}
