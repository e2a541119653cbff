#include "tools/cli/view.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "lib/io.h"
#include "lib/text.h"
#include "tools/cli/command.h"

#define COLUMN_GAP 2
#define LAST_COLUMN_MIN_WIDTH 12
#define COLUMNS_ALWAYS_SHOWN 2
#define ELLIPSIS "..."

struct table_cell {
    const char *text; /* printable already */
    size_t width;
    enum style style;
};

static bool wants_colour(void)
{
    static enum {
        UNKNOWN,
        NO,
        YES
    } wanted;

    if (wanted == UNKNOWN) {
        const char *no_colour = getenv("NO_COLOR");
        const char *terminal = getenv("TERM");
        bool declined = (no_colour && *no_colour) || (terminal && strcmp(terminal, "dumb") == 0);

        wanted = !declined && isatty(STDOUT_FILENO) ? YES : NO;
    }
    return wanted == YES;
}

static void append_styled(struct buffer *out, enum style style, const char *text, size_t length)
{
    static const char *const codes[] = {
        [STYLE_BOLD] = "1",     [STYLE_DIM] = "2",  [STYLE_GOOD] = "32",
        [STYLE_WARNING] = "33", [STYLE_BAD] = "31", [STYLE_ACCENT] = "36",
    };
    bool coloured = style != STYLE_PLAIN && length > 0 && wants_colour();

    if (coloured)
        buffer_printf(out, "\033[%sm", codes[style]);
    text_append_printable(out, text, length);
    if (coloured)
        buffer_append_string(out, "\033[0m");
}

void view_append(struct buffer *out, enum style style, const char *text)
{
    append_styled(out, style, text, strlen(text));
}

void view_append_lines(struct buffer *out, const char *data, size_t length)
{
    size_t start = 0;

    for (size_t at = 0; at < length; at++) {
        if (data[at] != '\n' && data[at] != '\t')
            continue;
        text_append_printable(out, data + start, at - start);
        buffer_append_byte(out, data[at]);
        start = at + 1;
    }
    text_append_printable(out, data + start, length - start);
}

bool view_has_unicode(void)
{
    static const char *const variables[] = {"LC_ALL", "LC_CTYPE", "LANG"};

    for (size_t i = 0; i < ARRAY_LENGTH(variables); i++) {
        const char *locale = getenv(variables[i]);

        if (locale && *locale)
            return strcasestr(locale, "utf-8") || strcasestr(locale, "utf8");
    }
    return false;
}

int view_write(int fd, const void *data, size_t length)
{
    int code = io_write_all(fd, data, length);

    /* A reader that has had enough needs no message. */
    if (code == -EPIPE)
        return EXIT_ERROR;
    return code < 0 ? command_fail("cannot write the output: %s", strerror(-code)) : 0;
}

int view_print(const struct buffer *text)
{
    return text->failed ? command_fail("out of memory")
                        : view_write(STDOUT_FILENO, text->data, text->length);
}

int view_print_json(const struct sandglass_message *message, const char *path)
{
    CLEANUP_BUFFER struct buffer line = {0};
    size_t length;
    const char *json = sandglass_get_json(message, path, &length);

    if (!json)
        return command_fail("the daemon's answer has no \"%s\"", path);
    if (!isatty(STDOUT_FILENO)) {
        buffer_append(&line, json, length);
        length = 0;
    }
    /* JSON lets DEL and C1 controls stand bare in a string. Their escapes mean the same. */
    for (size_t at = 0, end; at < length; at = end + 1) {
        const char *delete = memchr(json + at, 0x7f, length - at);

        end = delete ? (size_t)(delete - json) : length;
        text_append_printable(&line, json + at, end - at);
        buffer_append_string(&line, delete ? "\\u007f" : "");
    }
    buffer_append_byte(&line, '\n');
    return view_print(&line);
}

bool view_terminal_size(int fd, unsigned *rows, unsigned *columns)
{
    struct winsize size;

    if (ioctl(fd, TIOCGWINSZ, &size) < 0 || size.ws_row == 0 || size.ws_col == 0)
        return false;
    *rows = size.ws_row;
    *columns = size.ws_col;
    return true;
}

struct units_text view_duration(int64_t ms)
{
    static const struct {
        int64_t large_ms;
        int64_t small_ms;
        char large;
        char small;
    } scales[] = {
        {24 * HOUR_MS, HOUR_MS, 'd', 'h'},
        {HOUR_MS, MINUTE_MS, 'h', 'm'},
        {MINUTE_MS, SECOND_MS, 'm', 's'},
    };
    struct units_text shown;

    for (size_t i = 0; i < ARRAY_LENGTH(scales); i++) {
        if (ms < scales[i].large_ms)
            continue;
        snprintf(shown.text, sizeof(shown.text), "%" PRId64 "%c%02d%c", ms / scales[i].large_ms,
                 scales[i].large, (int)(ms % scales[i].large_ms / scales[i].small_ms),
                 scales[i].small);
        return shown;
    }
    snprintf(shown.text, sizeof(shown.text), "%.*fs", ms < 10 * SECOND_MS,
             (double)ms / (double)SECOND_MS);
    return shown;
}

struct units_text view_size(int64_t bytes)
{
    static const char *const units[] = {"", "K", "M", "G", "T", "P", "E"};
    double amount = (double)bytes;
    struct units_text shown;
    size_t unit = 0;

    for (; amount >= 1000 && unit + 1 < ARRAY_LENGTH(units); unit++)
        amount /= (double)KIB;
    snprintf(shown.text, sizeof(shown.text), "%.*f%s", unit > 0 && amount < 10, amount,
             units[unit]);
    return shown;
}

const char *view_string(const json_t *object, const char *key)
{
    const char *value = json_string_value(json_object_get(object, key));

    return value ? value : "";
}

int64_t view_int(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

/* Two columns for East Asian scripts and emoji. wcwidth() would need a locale loaded. */
static size_t character_width(uint32_t code)
{
    return (code >= 0x1100 && code <= 0x115f) || (code >= 0x2e80 && code <= 0xd7a3) ||
                   (code >= 0xf900 && code <= 0xfaff) || (code >= 0xff01 && code <= 0xff60) ||
                   code >= 0x1f300
               ? 2
               : 1;
}

/* The bytes of `text` that fit in *width columns, which becomes the columns that they take. */
static size_t measure(const char *text, size_t *width)
{
    size_t length = strlen(text);
    size_t used = 0;
    size_t at = 0;

    while (at < length) {
        uint32_t code = 0;
        size_t step = utf8_decode(text + at, length - at, &code);

        if (character_width(code) > *width - used)
            break;
        used += character_width(code);
        at += MAX(step, 1);
    }
    *width = used;
    return at;
}

static bool table_grow(struct table *table)
{
    size_t capacity = MAX(2 * table->capacity, (size_t)TABLE_COLUMNS_MAX);
    struct table_cell *cells = arena_alloc(&table->arena, capacity, sizeof(*cells));

    if (!cells)
        return false;
    if (table->count > 0)
        memcpy(cells, table->cells, table->count * sizeof(*cells));
    table->cells = cells;
    table->capacity = capacity;
    return true;
}

void table_add(struct table *table, enum style style, const char *format, ...)
{
    CLEANUP_BUFFER struct buffer text = {0};
    CLEANUP_BUFFER struct buffer printable = {0};
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    text_append_printable(&printable, text.data, text.length);
    table->arena.failed |= text.failed || printable.failed;

    struct table_cell cell = {arena_string(&table->arena, buffer_string(&printable)), SIZE_MAX,
                              style};
    if (!cell.text || (table->count == table->capacity && !table_grow(table)))
        return;
    measure(cell.text, &cell.width);
    table->cells[table->count++] = cell;
}

void table_add_titles(struct table *table, const char *const titles[])
{
    for (table->columns = 0; titles[table->columns]; table->columns++) {
        const char *title = titles[table->columns];
        bool right = title[0] == '>';

        table->right_aligned |= (unsigned)right << table->columns;
        table_add(table, STYLE_BOLD, "%s", title + right);
    }
}

static void append_cell(struct buffer *out, const struct table_cell *cell, size_t room)
{
    size_t width = cell->width <= room ? room : room - strlen(ELLIPSIS);

    append_styled(out, cell->style, cell->text, measure(cell->text, &width));
    if (cell->width > room)
        view_append(out, STYLE_DIM, ELLIPSIS);
}

static void append_row(struct buffer *out, const struct table *table, const struct table_cell *row,
                       const size_t widths[])
{
    size_t spaces = 0;

    for (size_t i = 0; i < table->columns; i++) {
        size_t spare = widths[i] - MIN(row[i].width, widths[i]);
        bool right = table->right_aligned >> i & 1;

        if (widths[i] == 0)
            continue;
        /* Padding waits for the next text, so that no line ends in spaces. */
        spaces += right ? spare : 0;
        if (row[i].width > 0) {
            buffer_printf(out, "%*s", (int)spaces, "");
            append_cell(out, &row[i], widths[i]);
            spaces = 0;
        }
        spaces += (right ? 0 : spare) + COLUMN_GAP;
    }
    buffer_append_byte(out, '\n');
}

/* Cuts the last column, and leaves out those before it, from the right, while it is too narrow. */
static void fit_widths(size_t widths[], size_t last, size_t screen)
{
    size_t needed = MIN(widths[last], LAST_COLUMN_MIN_WIDTH);
    size_t before = 0;

    for (size_t i = 0; i < last; i++)
        before += widths[i] ? widths[i] + COLUMN_GAP : 0;
    for (size_t i = last; i-- > COLUMNS_ALWAYS_SHOWN && before + needed > screen;) {
        before -= widths[i] ? widths[i] + COLUMN_GAP : 0;
        widths[i] = 0;
    }
    widths[last] = MIN(widths[last], MAX(screen, before + strlen(ELLIPSIS)) - before);
}

void table_finish(struct table *table, bool fit, struct buffer *out)
{
    size_t widths[TABLE_COLUMNS_MAX] = {0};
    size_t last = table->columns - 1;
    unsigned rows;
    unsigned columns;

    for (size_t i = 0; i < table->count; i++)
        widths[i % table->columns] = MAX(widths[i % table->columns], table->cells[i].width);
    if (fit && view_terminal_size(STDOUT_FILENO, &rows, &columns))
        fit_widths(widths, last, columns);
    for (size_t i = 0; i + last < table->count; i += table->columns)
        append_row(out, table, &table->cells[i], widths);
    out->failed |= table->arena.failed;
    arena_free(&table->arena);
    *table = (struct table){0};
}
