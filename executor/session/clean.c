#include "executor/session/clean.h"

#include <string.h>

#include "lib/text.h"

#define ESCAPE '\033'
#define FIRST_SEPARATOR 0x1c /* of files, groups, records and units */
#define MAX_LINES_UP 1000

/* A line on which text was replaced by other text, or erased for good. */
struct fold {
    size_t line, times;
};

struct screen {
    struct buffer *out;
    size_t floor;        /* where our part of `out` begins */
    size_t line;         /* where the current line begins */
    size_t end;          /* of the text. Beyond is what was erased, and may yet be written again. */
    bool separates;      /* a NUL or separator parts records, and is not filler in binary data */
    bool returned;       /* the cursor is at the start of the line, so text replaces it */
    unsigned lines_up;   /* how far the cursor has just moved up */
    struct buffer folds; /* of struct fold, by line */
};

static struct fold *last_fold(const struct screen *screen)
{
    return screen->folds.length ? (struct fold *)(screen->folds.data + screen->folds.length) - 1
                                : NULL;
}

/* What was erased has not been written again. The folds of its lines become this line's. */
static void drop_erased(struct screen *screen)
{
    struct buffer *out = screen->out;
    struct fold fold = {.line = screen->line};

    if (screen->end >= out->length)
        return;
    fold.times = screen->end + strspn(out->data + screen->end, " \t\n") < out->length;
    for (struct fold *last; (last = last_fold(screen)) && last->line >= screen->line;) {
        fold.times += last->times;
        buffer_truncate(&screen->folds, screen->folds.length - sizeof(fold));
    }
    if (fold.times)
        buffer_append(&screen->folds, &fold, sizeof(fold));
    buffer_truncate(out, screen->end);
}

/* `data` is whole characters. */
static void put_text(struct screen *screen, const char *data, size_t length)
{
    struct buffer *out = screen->out;
    size_t same = 0;
    const char *newline;

    if (screen->returned)
        screen->end = screen->line;
    screen->returned = false;
    screen->lines_up = 0;
    for (; same < length && screen->end < out->length && out->data[screen->end] == data[same];
         same++) {
        screen->end++;
        screen->line = data[same] == '\n' ? screen->end : screen->line;
    }
    if (same == length)
        return;
    drop_erased(screen);
    buffer_append(out, data + same, length - same);
    screen->end = out->length;
    newline = memrchr(data + same, '\n', length - same);
    if (newline)
        screen->line = screen->end - (size_t)(data + length - newline - 1);
}

static void put_newline(struct screen *screen)
{
    screen->returned = false;
    put_text(screen, "\n", 1);
}

static void erase_character(struct screen *screen)
{
    if (screen->returned || screen->end == screen->line)
        return;
    while (--screen->end > screen->line && (screen->out->data[screen->end] & 0xc0) == 0x80)
        continue;
}

/* Erases the current line, and those that the cursor has moved up over. */
static void erase_lines(struct screen *screen)
{
    for (; screen->lines_up > 0 && screen->line > screen->floor; screen->lines_up--) {
        const char *start = screen->out->data + screen->floor;
        const char *newline = memrchr(start, '\n', screen->line - 1 - screen->floor);

        screen->line = screen->floor + (newline ? (size_t)(newline + 1 - start) : 0);
    }
    screen->lines_up = 0;
    screen->end = screen->line;
}

/*
 * Only what the program erased is dropped. When it goes up several lines to change one, the new
 * state is added below, as dropping the lines between would lose text that is still on screen.
 */
static void apply_sequence(struct screen *screen, char final, unsigned count)
{
    bool at_start = screen->returned || screen->end == screen->line;

    if (final == 'A' || final == 'F')
        screen->lines_up = MIN(screen->lines_up + MAX(count, 1), MAX_LINES_UP);
    if (final == 'F' || (final == 'G' && count <= 1))
        screen->returned = true;
    if ((final == 'B' || final == 'E' || final == 'H') && screen->end > screen->line)
        put_newline(screen);
    if (final == 'C' && !at_start)
        put_text(screen, " ", 1);
    if (final == 'K' && screen->lines_up <= 1 && (at_start || count > 0))
        erase_lines(screen);
    if (final == 'J' && count == 0 && at_start)
        erase_lines(screen);
}

/* Each of these takes the bytes after an introducer, and returns how many were its own. */
static size_t take_control_sequence(struct screen *screen, const char *data, size_t length)
{
    unsigned count = 0;
    size_t at = 0;

    for (; at < length && data[at] >= '0' && data[at] <= '9'; at++)
        count = MIN(count * 10 + (unsigned)(data[at] - '0'), MAX_LINES_UP);
    while (at < length && data[at] >= ' ' && data[at] <= '?')
        at++;
    if (at == length || data[at] < '@' || data[at] > '~')
        return at;
    apply_sequence(screen, data[at], count);
    return at + 1;
}

/* A title or a link. One that is never closed ends with its line, so as not to hide the rest. */
static size_t take_control_string(const char *data, size_t length)
{
    size_t at = 0;

    while (at < length && data[at] != '\a' && data[at] != ESCAPE && data[at] != '\n')
        at++;
    return at;
}

static size_t take_escape(struct screen *screen, const char *data, size_t length)
{
    size_t at = 0;

    if (length && data[0] == '[')
        return 1 + take_control_sequence(screen, data + 1, length - 1);
    if (length && data[0] && strchr("]PX^_", data[0]))
        return take_control_string(data, length);
    while (at < length && data[at] >= ' ' && data[at] <= '/')
        at++;
    return at + (at < length && data[at] >= '0' && data[at] <= '~');
}

static bool is_separator(char byte)
{
    return byte == 0 || (byte >= FIRST_SEPARATOR && byte < ' ');
}

/* As Unicode's pictures of them, or the names from `find -print0` would run together. */
static size_t take_separators(struct screen *screen, const char *data, size_t length)
{
    char pictures[256][3];
    size_t run = 0;

    for (; run < MIN(length, ARRAY_LENGTH(pictures)) && is_separator(data[run]); run++)
        memcpy(pictures[run], (char[]){'\xe2', '\x90', (char)(0x80 | data[run])},
               sizeof(*pictures));
    put_text(screen, (const char *)pictures, run * sizeof(*pictures));
    return run;
}

static size_t take_special(struct screen *screen, const char *data, size_t length)
{
    uint32_t code = 0;
    size_t step = utf8_decode(data, length, &code);

    if (step == 0)
        put_text(screen, UTF8_REPLACEMENT, strlen(UTF8_REPLACEMENT));
    else if (code == '\n' || code == '\v' || code == '\f')
        put_newline(screen);
    else if (code == '\r')
        screen->returned = true;
    else if (code == '\b')
        erase_character(screen);
    else if (code == ESCAPE)
        step += take_escape(screen, data + 1, length - 1);
    else if (screen->separates && is_separator(data[0]))
        step = take_separators(screen, data, length);
    else if (code >= 0xa0)
        put_text(screen, data, step);
    return MAX(step, 1);
}

static bool is_plain(char byte)
{
    return (byte >= ' ' && byte <= '~') || byte == '\t';
}

/* Copies a run of plain ASCII lines, which is nearly all output, in one go. */
static size_t take_plain(struct screen *screen, const char *data, size_t length)
{
    size_t run = 0;

    while (run < length && (is_plain(data[run]) || data[run] == '\n'))
        run++;
    put_text(screen, data, run);
    return run;
}

/* Puts a mark at the end of each line that has a fold. */
static void mark_folds(struct screen *screen)
{
    const struct fold *fold = (struct fold *)screen->folds.data, *last = last_fold(screen);
    CLEANUP_BUFFER struct buffer copy = {0};
    struct buffer *out = screen->out;
    size_t start = fold->line, at = 0;

    buffer_append(&copy, out->data + start, out->length - start);
    buffer_truncate(out, start);
    for (const char *text = buffer_string(&copy); fold <= last; fold++) {
        size_t line = fold->line - start, end = line + strcspn(text + line, "\n");

        buffer_append(out, text + at, end - at);
        buffer_printf(out, "%s[overwritten %zu time%s]", end > line ? " " : "", fold->times,
                      fold->times == 1 ? "" : "s");
        at = end;
    }
    buffer_append(out, buffer_string(&copy) + at, copy.length - at);
}

void clean_append(struct buffer *out, const char *data, size_t length)
{
    struct screen screen = {.out = out,
                            .floor = out->length,
                            .line = out->length,
                            .end = out->length,
                            .separates = utf8_is_valid(data, length)};

    for (size_t at = 0; at < length;) {
        if (is_plain(data[at]))
            at += take_plain(&screen, data + at, length - at);
        else
            at += take_special(&screen, data + at, length - at);
    }
    drop_erased(&screen);
    if (screen.folds.length)
        mark_folds(&screen);
    buffer_free(&screen.folds);
}
